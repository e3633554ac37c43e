"""The checks that every host runs. Each is chosen because it depends on the CPU or the kernel."""

import json
import random

import intruder
import pytest
from mock_servers import ALIAS
from roots import JAIL_TEST, VECTORS
from test_jail import test_monitor_has_no_privilege_and_sees_only_its_own  # noqa: F401

# Nothing else listens on a host, which has only its loopback.
ALLOWED_PORT, OTHER_PORT = 8001, 8002
AVX, AVX_512 = 16 * 32, 32 * 64


@pytest.fixture(scope="module")
def site(host):
    """Two web servers on the host's loopback. Returns the file in which they log requests."""
    host.run(f"""
        mkdir /tmp/site; echo hello >/tmp/site/hello
        for port in {ALLOWED_PORT} {OTHER_PORT}; do
            busybox httpd -f -vv -h /tmp/site -p 127.0.0.1:$port 2>>/tmp/site.log &
            until busybox wget -qO- http://127.0.0.1:$port/hello; do sleep 0.1; done
        done
        : >/tmp/site.log""")
    return host.path("/tmp/site.log")


@pytest.fixture(scope="module")
def widest(host):
    return AVX_512 if "avx512f" in host.run("grep -m 1 ^flags /proc/cpuinfo").out else AVX


def test_host_is_as_described(host):
    machine = host.description.emulator
    processors = host.run("cat /proc/cpuinfo").out
    assert processors.count(machine.vendor) == machine.cpus
    assert {"xsave", "avx2"} <= set(processors.split())
    assert host.run("uname -r").out == f"{host.kernel.release}\n"


def test_boot(cordon, host):
    script = "nproc; grep -m 1 vendor_id /proc/cpuinfo; sleep 0.05; exit 3"
    result = cordon("run", "--cold", "--no-workspace", "--", "sh", "-c", script, status=3)
    assert result.out.split() == ["2", "vendor_id", ":", host.description.emulator.vendor]


def test_restore(cordon):
    sandbox = cordon.create("--no-workspace")
    assert cordon.on_host(f"ls {cordon.home}/templates/*/machine.*")
    sandbox.shell("echo memory >/dev/shm/file; echo disk >/var/tmp/file")
    cordon("pause", sandbox)
    assert sandbox.state() == "paused"
    cordon("resume", sandbox)
    assert sandbox.state() == "running"
    script = """
        sync; echo 1 >/proc/sys/vm/drop_caches; cat /dev/shm/file /var/tmp/file
        for cpu in 0 1; do taskset -c $cpu sleep 0.05; done"""
    assert sandbox.shell(script, "--user", "root") == "memory\ndisk\n"


def assert_fork_keeps_vectors(cordon, workspace, baseline, size):
    """`size` is that of all the vector registers that the guest should have, in bytes."""
    pattern = random.Random(baseline).randbytes(size)
    (workspace / "pattern").write_bytes(pattern)
    cordon.host.run_as_user(f"cp {VECTORS} {workspace}")
    parent = cordon.create("--mode", "ro", "--workspace", workspace, "--cpu-baseline", baseline)
    flags = parent.shell("""
        mkfifo /tmp/found
        setsid ./vectors <pattern 1<>/tmp/found 2>/tmp/pid &
        until [ -s /tmp/pid ]; do sleep 0.05; done
        grep -m 1 ^flags /proc/cpuinfo""").split()
    assert ("avx512f" in flags) == (size == AVX_512)
    # Every host has RDTSCP, and no baseline does.
    assert ("rdtscp" in flags) == (baseline == "host")
    for sandbox in (*parent.fork(), parent):
        ask = "pid=$(cat /tmp/pid); kill -0 $pid; exec </tmp/found; kill -USR1 $pid; cat"
        assert sandbox.exec("sh", "-ec", ask).data == pattern


def test_fork_keeps_the_vector_registers(cordon, workspace, widest):
    assert_fork_keeps_vectors(cordon, workspace, "host", widest)


def test_fork_with_baseline_v3(cordon, workspace):
    assert_fork_keeps_vectors(cordon, workspace, "x86-64-v3", AVX)


def test_baseline_v4_runs_or_is_refused(cordon, workspace, widest):
    if widest == AVX_512:
        assert_fork_keeps_vectors(cordon, workspace, "x86-64-v4", AVX_512)
    else:
        refusal = cordon.refusal("create", "--no-workspace", "--cpu-baseline", "x86-64-v4")
        assert "below the baseline x86-64-v4" in refusal and "avx512f" in refusal


def test_branch_and_apply(cordon, host, workspace):
    host.run_as_user(f"cd {workspace}; for name in edited removed; do echo old >$name; done")
    listing = f"cd {workspace}; grep -r . * | sort"
    sandbox = cordon.create("--mode", "branch", "--workspace", workspace)
    sandbox.shell("echo new >edited; rm removed; mkdir folder; echo made >folder/file")
    assert cordon.on_host(listing) == "edited:old\nremoved:old\n"
    assert "-old\n+new\n" in cordon("diff", sandbox).out
    cordon("apply", sandbox)
    assert cordon.on_host(listing) == "edited:new\nfolder/file:made\n"
    assert cordon("diff", sandbox).out == ""


def test_egress(cordon, site):
    sandbox = cordon.create("--no-workspace", "--allow", f"{ALIAS}:{ALLOWED_PORT}")
    assert sandbox.shell(f"wget -qO- http://{ALIAS}:{ALLOWED_PORT}/hello") == "hello\n"
    refused = sandbox.exec("wget", "-qO-", f"http://{ALIAS}:{OTHER_PORT}/refused", status=1)
    assert f"blocked {ALIAS}" in refused.err
    requests = site.read_text()
    assert "/hello" in requests and "/refused" not in requests


def test_monitors_jail_refuses_forbidden_acts(host):
    assert "[  PASSED  ]" in host.run_as_user(f"ASAN_OPTIONS=detect_leaks=0 {JAIL_TEST} 2>&1").out


def test_proxys_jail_refuses_an_intruder(cordon, host, workspace, site):
    # With a secret's command, the proxy inherits every variable, and so the intruder.
    secret = {"variable": "TOKEN", "host": "web.test", "command": "echo value"}
    (workspace / "policy.yaml").write_text(json.dumps({"secrets": [secret]}))
    flags = ("--no-workspace", "--policy", workspace / "policy.yaml")
    bystander = cordon.create("--no-workspace")
    intruder.assert_confined_from(
        workspace,
        {"unix": bystander.directory / "control.sock", "tcp": OTHER_PORT},
        "cordon-proxy",
        lambda env: cordon("run", *flags, "--", "true", env=env, status=None),
        lambda env: cordon.variant(command=["/bin/true"])(env=env),
    )
