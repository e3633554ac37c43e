"""Debian 13 under systemd, with the package installed. Users log in over SSH, on loopback."""

import shlex

import pytest
import systemd_root
from harness import LIMITS_NOTICE, Sandbox, wait_until
from host import Description, HostCordon
from manual import example
from roots import VECTORS
from test_short_set import *  # noqa: F403

# It needs the sanitizers' libraries, and the other hosts run it on the same kernel.
del test_monitors_jail_refuses_forbidden_acts  # noqa: F821

CGROUPS = "/sys/fs/cgroup"
SLICE = "/user.slice/user-1000.slice"
SCOPES = f"{SLICE}/user@1000.service/cordon.slice"
# For the two vCPUs and 128 MiB of host.py.
LIMITS = ["300000 100000", str(904 << 20), "34"]
RESOURCES = "/usr/lib/cordon"
PREPARE = f"""
    until systemctl is-system-running --wait 2>&1 | grep -qE 'running|degraded'; do sleep 1; done
    dpkg --install {systemd_root.PACKAGE}
    install -D -m 600 /etc/ssh/test_key /root/.ssh/id_ed25519
    printf '%s\\n' StrictHostKeyChecking=no LogLevel=error KexAlgorithms=curve25519-sha256 \\
        >/root/.ssh/config
    for program in {" ".join(map(str, systemd_root.TEST_PROGRAMS))}; do
        install -D /root/$(basename $program) $program
    done
    chmod a+x {" ".join(map(str, VECTORS.parents))}
    # Or the user's systemd would start again for nearly every command.
    loginctl enable-linger user
"""
CREATE = ("create", "--no-workspace", "--image", "tiny", "--cpus", "2", "--memory", "128M")


@pytest.fixture(scope="module")
def description():
    return Description(
        root=systemd_root.write_disk, init="/sbin/init", prepare=PREPARE, user="user"
    )


class Logins:
    """A host on which each of a user's scripts runs in a new login."""

    def __init__(self, host, user="user"):
        self.description, self.run, self.path = host.description, host.run, host.path
        self.user = user

    def run_as_user(self, script, **options):
        login = ["ssh", f"{self.user}@127.0.0.1", f"set -e\n{script}"]
        return self.run(shlex.join(login), **options)


@pytest.fixture(scope="module")
def logins(host):
    return Logins(host)


@pytest.fixture(scope="module")
def module_cordon(module_cordon, logins):
    return HostCordon(logins)


def cgroup_of(host, process):
    return host.run(f"cat /proc/{process}/cgroup").out.strip().removeprefix("0::")


def limits_of(host, cgroup):
    return host.run(f"cd {CGROUPS}{cgroup}; cat cpu.max memory.max pids.max").out.splitlines()


def await_cgroup(host, process, expected):
    wait_until(lambda: cgroup_of(host, process) == expected)


def cgroup_rule(cordon, sandbox):
    rules = cordon.json("policy", sandbox)["rules"]
    return next(rule for rule in rules if rule["key"] == "jail.cgroup")


def test_login_gets_a_scope_for_each_jail(cordon, host):
    sandbox = cordon.create("--no-workspace", "--allow", "unused.test")
    warden = sandbox.monitor()
    scope = f"{SCOPES}/cordon-vmm-{warden}.scope"
    await_cgroup(host, sandbox.jailed(), scope)
    assert limits_of(host, scope) == LIMITS
    assert cgroup_of(host, warden).startswith(f"{SLICE}/session-")
    assert cgroup_rule(cordon, sandbox)["value"] == "in force"
    proxy, carrier = (
        host.run(f"pgrep -x {which} cordon-proxy").out.strip() for which in ("-o", "-n")
    )
    await_cgroup(host, carrier, f"{SCOPES}/cordon-proxy-{proxy}.scope")
    assert limits_of(host, cgroup_of(host, carrier)) == ["200000 100000", str(768 << 20), "320"]

    host.run(f"echo 0 >{CGROUPS}{scope}/memory.max")
    wait_until(lambda: sandbox.state() == "stopped")
    assert "lack of memory" in cordon.refusal("exec", sandbox, "--", "true")
    listing = "systemctl --user list-units --all --no-legend 'cordon-*.scope'"
    wait_until(lambda: not cordon.host.run_as_user(listing).out)


def test_sandbox_outlives_its_login(cordon, host):
    host.run("loginctl disable-linger user")
    try:
        sandbox = cordon.create("--no-workspace")
        # logind would stop the user's systemd ten seconds after the last session has gone.
        host.run("sleep 15")
        assert sandbox.shell("echo alive") == "alive\n"
        assert cgroup_of(host, sandbox.jailed()).startswith(SCOPES)
    finally:
        host.run("loginctl enable-linger user")


def test_login_without_systemd_is_told_once(cordon, host, workspace):
    (workspace / "policy.yaml").write_text("jail: {require: [cgroup]}")
    required = ("run", "--no-workspace", "--policy", workspace / "policy.yaml", "--", "true")
    assert cordon(*required).all_err == ""
    socket = "/run/user/1000/systemd/private"
    host.run(f"mv {socket} {socket}.hidden")
    try:
        first, second = (cordon("run", "--no-workspace", "--", "true") for _ in range(2))
        assert LIMITS_NOTICE.match(first.all_err) and "enable-linger" in first.all_err
        assert second.all_err == ""
        assert "requires the jail's cgroup layer" in cordon.refusal(*required)
    finally:
        host.run(f"mv {socket}.hidden {socket}")


def test_scope_that_systemd_refuses_is_reported(cordon, logins):
    logins.run_as_user("systemctl --user mask --now --runtime cordon.slice")
    try:
        created = cordon("create", "--no-workspace")
        sandbox = Sandbox(cordon, created.out.strip())
        wait_until(lambda: cgroup_rule(cordon, sandbox)["value"] == "missing")
        notices = LIMITS_NOTICE.findall(created.all_err + sandbox.exec("true").all_err)
        assert len(notices) == 1 and "cordon.slice is masked" in notices[0]
    finally:
        logins.run_as_user("systemctl --user unmask --runtime cordon.slice")


def test_monitor_stays_within_its_callers_limits(cordon, host):
    prefix = ["XDG_RUNTIME_DIR=/run/user/1000", "systemd-run", "--user", "--quiet", "--scope"]
    prefix += ["--unit=limited", "--property=MemoryMax=1G"]
    sandbox = cordon.variant(command=[*prefix, "cordon"]).create("--no-workspace")
    assert "limited.scope" in cgroup_rule(cordon, sandbox)["reason"]
    assert cgroup_of(host, sandbox.jailed()).endswith("/limited.scope")


@pytest.fixture
def roots_cordon(host):
    cordon = HostCordon(Logins(host, "root"))
    cordon.directory = host.path("/root")
    cordon.environment["HOME"] = "/root"
    with cordon.tidying():
        yield cordon


def find_roots_monitor(host, name):
    """Its warden, and the jailed process."""
    warden = int(host.run(f"cat /root/.local/state/cordon/sandboxes/{name}/monitor.lock").out)
    return warden, int(host.run(f"pgrep -P {warden}").out)


def start_as_service(host, unit, *properties):
    command = ["systemd-run", f"--unit={unit}", "--service-type=oneshot", "--remain-after-exit"]
    command += ["--setenv=HOME=/root", *(f"--property={setting}" for setting in properties)]
    host.run(shlex.join([*command, "cordon", *CREATE, "--cold", "--name", unit]))
    return find_roots_monitor(host, unit)


def test_roots_login_gets_a_scope_in_its_own_slice(roots_cordon, host):
    roots_cordon(*CREATE, "--cold", "--name", "login")
    warden, jailed = find_roots_monitor(host, "login")
    scope = f"/user.slice/user-0.slice/cordon-vmm-{warden}.scope"
    await_cgroup(host, jailed, scope)
    assert limits_of(host, scope) == LIMITS


def test_root_does_not_leave_a_service(roots_cordon, host):
    # Then its slice has every controller, and root could make a cgroup there.
    host.run("systemd-run --property=CPUWeight=50 sleep infinity")
    _, jailed = start_as_service(host, "plain")
    assert "Delegate=yes" in cgroup_rule(roots_cordon, "plain")["remedy"]
    assert cgroup_of(host, jailed) == "/system.slice/plain.service"
    wait_until(lambda: LIMITS_NOTICE.search(host.run("journalctl --output=cat --unit plain").out))


def test_service_with_delegation_has_limits_inside_it(roots_cordon, host):
    warden, jailed = start_as_service(host, "delegated", "Delegate=yes", "DelegateSubgroup=main")
    own = f"/system.slice/delegated.service/cordon-vmm-{warden}"
    assert cgroup_of(host, jailed) == own and limits_of(host, own) == LIMITS
    host.run("systemctl stop delegated")
    assert roots_cordon.sandboxes()["delegated"]["state"] == "paused"


def test_the_unit(cordon, host, logins):
    key = cordon("key", "add", "app").out.strip()
    for line in example("installing.md", "systemd").splitlines():
        if line.startswith("sudo "):
            host.run(f"USER=user; {line.removeprefix('sudo ')}")
        else:
            logins.run_as_user(line)

    def ask(path, *options, **settings):
        headers = ["--header", f"X-API-Key: {key}", "--header", "Content-Type: application/json"]
        command = ["busybox", "wget", "-qO-", *headers, *options, f"http://127.0.0.1:7700/{path}"]
        return host.run(shlex.join(command), **settings)

    def await_service():
        wait_until(lambda: ask("sandboxes", status=None).status == 0)

    try:
        await_service()
        ask("sandboxes", "--post-data", '{"templateID": "base", "timeout": 900}')
        [name] = cordon.sandboxes()
        sandbox = Sandbox(cordon, name)
        jailed = sandbox.jailed()
        await_cgroup(host, jailed, f"{SCOPES}/cordon-vmm-{sandbox.monitor()}.scope")
        logins.run_as_user("systemctl --user reload cordon; systemctl --user restart cordon")
        await_service()
        assert name in ask("sandboxes").out
        assert sandbox.shell("echo alive") == "alive\n" and sandbox.jailed() == jailed
    finally:
        logins.run_as_user("systemctl --user disable --now cordon")


def test_self_test(cordon):
    report = cordon.json("doctor", "--self-test")
    assert report["ok"] and all(
        check["ok"] for check in report["checks"] if "jail" in check["name"]
    )


def profile_of(host, program):
    """While it waits for its first request."""
    script = f"""rm -f /tmp/requests; mkfifo /tmp/requests
        {shlex.quote(program)} $([ {program[-4:]} = -vmm ] || echo --survey-jail) <>/tmp/requests &
        until [ "$(readlink /proc/$!/exe)" = {shlex.quote(program)} ]; do sleep 0.05; done
        cat /proc/$!/attr/apparmor/current; kill $!"""
    return host.run(script).out.split()[0]


def test_apparmor_profile(host):
    jailed = host.run(f"grep -l apparmor_restrict {RESOURCES}/cordon-*").out.split()
    assert f"{RESOURCES}/cordon-vmm" in jailed
    assert {profile_of(host, program) for program in jailed} == {"cordon"}

    moved = "/opt/my programs/lib/cordon"
    host.run(
        f"""mkdir -p '{moved}'; cp {RESOURCES}/cordon-vmm {RESOURCES}/cordon-apparmor '{moved}'"""
    )
    assert profile_of(host, f"{moved}/cordon-vmm") == "unconfined"
    host.run(f"'{moved}/cordon-apparmor' install")
    assert profile_of(host, f"{moved}/cordon-vmm").startswith("cordon-")
    host.run(f"'{moved}/cordon-apparmor' remove; dpkg --remove cordon")
    left = host.run("ls /etc/apparmor.d; cat /sys/kernel/security/apparmor/profiles").out
    host.run(f"dpkg --install {systemd_root.PACKAGE}")
    assert "cordon" not in left
