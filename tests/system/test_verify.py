"""`cordon verify` and `cordon audit`."""

import json

import pytest
from harness import TINY, read_until


def verdicts(result):
    return {(row["check"], row["subject"]): row["passed"] for row in json.loads(result.data)}


def failures(result):
    return [check for check, passed in verdicts(result).items() if not passed]


def claim(sandbox, **members):
    """Changes the sandbox's record, but not what its running monitor enforces."""
    path = sandbox.directory / "sandbox.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | members))


@pytest.mark.parametrize("mode", ["branch", "rw", "ro"])
def test_a_new_sandbox_passes_and_nothing_is_left(cordon, workspace, mode):
    (workspace / ".env").write_text("kept\n")
    (workspace / "Makefile").write_text("kept\n")
    rules = ("--deny-path", ".env", "--deny-path", "keys/*.pem", "--protect", "Makefile")
    result = cordon("verify", *TINY, "--workspace", workspace, "--mode", mode, *rules, "--json")
    checks = verdicts(result)
    assert all(checks.values())
    assert ("a denied path cannot be read", "/workspace/.env") in checks
    assert "an untracked credential cannot be read" in {check for check, _ in checks}
    assert any(subject.endswith(".pem") for _, subject in checks)
    assert ("the monitor is jailed", "seccomp") in checks
    assert (("a write does not reach the host", "/workspace") in checks) == (mode != "rw")
    assert {path.name: path.read_text() for path in workspace.iterdir()} == {
        ".env": "kept\n",
        "Makefile": "kept\n",
    }
    assert cordon.sandboxes() == {}


def test_a_rule_that_is_not_enforced_fails(cordon, workspace):
    (workspace / "Makefile").touch()
    sandbox = cordon.create(*TINY, "--workspace", workspace, "--mode", "rw")
    assert "FAIL" not in cordon("verify", sandbox).out

    claim(sandbox, deny=["secret"], protect=["Makefile"])
    assert failures(cordon("verify", sandbox, "--json", status=1)) == [
        ("a denied path cannot be read", "/workspace/secret"),
        ("a protected path cannot be written", "/workspace/Makefile"),
    ]
    claim(sandbox, deny=[], protect=[], mode="ro")
    assert "FAIL    a write does not reach the host" in cordon("verify", sandbox, status=1).out
    assert [path.name for path in workspace.iterdir()] == ["Makefile"]


def test_an_open_network_still_keeps_the_hosts_ports_closed(cordon):
    flags = ("--allow", "host.cordon.internal:1", "--secret", "TOKEN@host.cordon.internal:1")
    sandbox = cordon.create(*TINY, "--no-workspace", *flags, env={"TOKEN": "dummy-value"})
    assert verdicts(cordon("verify", sandbox, "--json"))["a secret is only a placeholder", "TOKEN"]
    # The probe did get as far as the proxy.
    assert any(
        entry["event"] == "denial" and "host.cordon.internal" in entry["subject"]
        for entry in audit(cordon, sandbox)
    )


def audit(cordon, sandbox):
    return [json.loads(line) for line in cordon("audit", sandbox).out.splitlines()]


def test_the_audit_log_outlives_its_sandbox_and_holds_no_value(cordon, workspace):
    (workspace / ".env").touch()
    flags = ("--name", "audited", "--mode", "rw", "--deny-path", ".env", "-e", "KEY=dummy-value")
    cordon("run", *TINY, *flags, "--", "cat", ".env", "\x1b[2J", cwd=workspace, status=1)
    assert cordon.sandboxes() == {}
    text = cordon("audit", "audited").out
    assert "dummy-value" not in text and "\x1b" not in text
    entries = {entry["event"]: entry for entry in audit(cordon, "audited")}
    assert entries.keys() >= {"create", "command", "exit", "denial", "remove"}
    assert entries["command"]["arguments"] == ["cat", ".env", "\x1b[2J"]
    assert entries["exit"]["status"] == 1
    assert ".env" in entries["denial"]["subject"]
    assert "no audit log" in cordon.refusal("audit", "never-existed")


def test_the_audit_log_can_be_followed_until_the_sandbox_goes(cordon):
    sandbox = cordon.create(*TINY, "--no-workspace")
    with cordon.start("audit", "--follow", sandbox) as follower:
        read_until(follower.stdout, b'"event":"create"')
        sandbox.exec("echo", "marker")
        read_until(follower.stdout, b'["echo","marker"]')
        cordon("rm", sandbox)
        rest, _ = follower.communicate(timeout=120)
    assert follower.returncode == 0
    assert b'"event":"remove"' in rest
