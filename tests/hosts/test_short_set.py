"""The checks that every host runs. Each is chosen because it depends on the CPU or the kernel."""

import json
import random

import intruder
import pytest
from mock_servers import ALIAS
from roots import VECTORS
from test_jail import test_monitor_has_no_privilege_and_sees_only_its_own  # noqa: F401

# Nothing else listens on a host, which has only its loopback.
ALLOWED_PORT, OTHER_PORT = 8001, 8002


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


@pytest.mark.parametrize("baseline", ["host", "x86-64-v3"])
def test_fork_keeps_the_vector_registers(cordon, host, workspace, baseline):
    pattern = random.Random(baseline).randbytes(16 * 32)
    (workspace / "pattern").write_bytes(pattern)
    host.run_as_user(f"cp {VECTORS} {workspace}")
    parent = cordon.create("--mode", "ro", "--workspace", workspace, "--cpu-baseline", baseline)
    flags = parent.shell("""
        mkfifo /tmp/found
        setsid ./vectors <pattern 1<>/tmp/found 2>/tmp/pid &
        until [ -s /tmp/pid ]; do sleep 0.05; done
        grep -m 1 ^flags /proc/cpuinfo""").split()
    # Every host has RDTSCP, and no baseline does.
    assert "avx2" in flags and ("rdtscp" in flags) == (baseline == "host")
    for sandbox in (*parent.fork(), parent):
        ask = "exec </tmp/found; kill -USR1 $(cat /tmp/pid); cat"
        assert sandbox.exec("sh", "-ec", ask).data == pattern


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


def test_jail_refuses_an_intruder(cordon, host, workspace, site):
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
