"""No rule is missed by accident: files above the workspace, misnamed ones, and later changes."""

import json
import shutil
import subprocess

import pytest
from harness import TINY
from projects import commit_all, git
from service_harness import Service
from test_mcp import ask, run, text
from test_policy import dry, under_ceiling, user_file, values  # noqa: F401

# ruff: noqa: F811


def write(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(content)


def commit(root, files):
    write(root, files)
    git(root, "init", "-q")
    commit_all(root, "files")


def denied(cordon, directory):
    return set(values(cordon.json("policy", cwd=directory), "paths.deny"))


def test_patterns_from_above_start_at_the_workspace(dry, workspace):
    rules = "[/a/b/one, two, /other/three, '*/*/four', 'a/**/b/five', /six, /link]"
    commit(workspace, {"cordon.yaml": f"paths:\n  deny: {rules}\n", "a/b/target": ""})
    write(workspace, {"a/cordon.yaml": "paths: {deny: b/seven, protect: /b}"})
    (workspace / "link").symlink_to("a/b/target")
    report = dry.json("policy", cwd=workspace / "a/b")
    expected = {"/one", "two", "/four", "/**/b/five", "/five", "/target", "/seven"}
    assert set(values(report, "paths.deny")) == expected
    assert values(report, "paths.protect") == {"*": "project"}
    origins = {rule["value"]: rule.get("origin") for rule in report["rules"]}
    assert origins["/one"] == origins["/target"] == f"{workspace}/cordon.yaml:2"

    (workspace / "a/two/c").mkdir(parents=True)
    refusal = dry.refusal("create", cwd=workspace / "a/two/c")
    assert f"paths.deny two ({workspace}/cordon.yaml:2) denies all of it" in refusal


def test_files_above_only_tighten_even_if_trusted(dry, workspace):
    outer = "network: {allow: a.test, deny: b.test}\nresources: {memory: 128M, cpus: 2}\n"
    commit(workspace, {"cordon.yaml": outer, "a/cordon.yaml": "resources: {memory: 1G, disk: 9G}"})
    dry("trust")
    dry("trust", "a")
    report = dry.json("policy", cwd=workspace / "a")
    keys = ["network.allow", "network.deny", "resources.memory", "resources.cpus", "resources.disk"]
    assert [[*values(report, key)] for key in keys] == [[], ["b.test"], ["128M"], ["1"], ["9G"]]
    assert [rule["value"] for rule in report["out_of_reach"]] == ["a.test", "2"]


def test_where_the_search_for_files_ends(dry, workspace, tmp_path):
    write(tmp_path, {"cordon.yaml": "paths: {deny: outside}", "plain/a/file": ""})
    assert denied(dry, tmp_path / "plain/a") == {"outside"}
    commit(workspace, {"cordon.yaml": "paths: {deny: top}", "a/file": ""})
    assert denied(dry, workspace / "a") == {"top"}

    commit(tmp_path / "library", {"b/file": ""})
    git(workspace, "submodule", "add", tmp_path / "library")
    git(workspace / "a", "init")
    for inner in ("library", "library/b", "a"):
        assert denied(dry, workspace / inner) == {"top"}

    git(workspace, "worktree", "add", "trees/one")
    write(workspace, {"cordon.yaml": "paths: {deny: trees}"})
    assert denied(dry, workspace / "trees/one/a") == {"top"}
    write(workspace, {"trees/forged/.git": f"gitdir: {workspace}/.git/worktrees/one\n"})
    assert "denies all of it" in dry.refusal("policy", cwd=workspace / "trees/forged")


@pytest.mark.parametrize(
    "name",
    ["cordon.yml", ".cordon.yaml", "Cordon.yaml", "cordon.yaml.txt", "cordon.json", "codron.yaml"],
)
def test_near_miss_of_the_name_is_an_error(dry, workspace, name):
    commit(workspace, {name: "paths: {deny: a}", "b/file": ""})
    for directory in (workspace, workspace / "b"):
        refusal = dry.refusal("create", cwd=directory)
        assert f"{workspace / name} looks like a policy" in refusal
        assert "rename it to cordon.yaml" in refusal
    assert values(dry.json("policy", "--policy", name), "paths.deny") == {"a": "file"}
    write(workspace, {"cordon.yaml": ""})
    assert "move its rules into cordon.yaml" in dry.refusal("policy")


def test_near_miss_elsewhere_and_what_is_none(dry, workspace, user_file, tmp_path):
    names = "cordon cordon.service cordon.yaml~ cordon.yaml.bak .cordon.yaml.swp #cordon.yaml#"
    others = "._cordon.yaml cordon.yaml.example cordon-strict.yaml policy.yml cordon.json/file"
    write(workspace, dict.fromkeys([*names.split(), *others.split(), "cordon.yaml"], ""))
    (workspace / "Cordon.yml").symlink_to("cordon.yaml")
    dry("policy")
    write(workspace, dict.fromkeys([*map(str, range(3000)), "cordon.yml"], ""))
    assert "cordon.yml looks like" in dry.refusal("policy")

    for name in ("policy.yml", "cordon.yaml"):
        user_file.with_name(name).touch()
        assert "rename it to policy.yaml" in dry.refusal("policy", "--no-workspace")
        user_file.with_name(name).unlink()
    write(tmp_path, {"organisation/policy.yml": ""})
    refusal = under_ceiling(dry, tmp_path, "").refusal("policy", "--no-workspace")
    assert "/etc/cordon/policy.yml looks like" in refusal


def test_denials_name_the_line_of_their_rule(cordon, workspace, tmp_path):
    rules = "paths:\n  deny: /a/private\n  protect: kept\nnetwork:\n  deny: b.test\n  allow: c.test"
    commit(workspace, {"cordon.yaml": rules, "a/kept": ""})
    write(workspace, {"a/private": "hidden"})
    flags = ("--mode", "rw", "--allow", "*.test", "--deny-path", "flagged")
    created = cordon("create", *TINY, "--name", "ruled", *flags, cwd=workspace / "a")
    assert f"its grants are left out (network.allow, from {workspace}/cordon.yaml:6)" in created.err

    script = "cat private; echo >kept; cat flagged; wget -q http://b.test/"
    result_file = tmp_path / "result"
    result = cordon("exec", "--result", result_file, "ruled", "--", "sh", "-c", script, status=None)
    assert "hidden" not in result.out
    file = workspace / "cordon.yaml"
    assert f"by the rule paths.deny /private ({file}:2); to grant it, remove the" in result.err
    events = [json.loads(line) for line in cordon("audit", "ruled").out.splitlines()]
    logged = [event for event in events if event["event"] == "denial"]
    for denials in (json.loads(result_file.read_text())["denials"], logged):
        assert {each["rule"]: (each["origin"], each["remedy"][:15]) for each in denials} == {
            "paths.deny /private": (f"{file}:2", "remove the rule"),
            "paths.protect kept": (f"{file}:3", "start the sandb"),
            "network.deny b.test": (f"{file}:5", "remove the rule"),
            "--deny-path flagged": (None, "start the sandb"),
        }


@pytest.mark.parametrize("mode", ["branch", "copy", "rw"])
def test_tightened_policy_is_reported_and_its_remedy_works(cordon, workspace, mode):
    commit(workspace, dict.fromkeys(["a/private", "a/early/private", "a/open"], "hidden"))
    write(workspace, {"a/old/private/a": ""})
    write(workspace, {"a/.gitignore": "ignored\n", "a/ignored/private": "hidden"})
    sandbox = cordon.create(*TINY, "--mode", mode, cwd=workspace / "a")
    files = ["private", "inner/private", "ignored/private", "late/private", "later/private/a"]
    files.append("old/private/a")
    write(workspace / "a", dict.fromkeys(files, "hidden, and edited"))
    if mode != "rw":
        cordon("sync", sandbox)
    reading = f"cat {' '.join(files)} early/private; ls . inner early late; true"
    before = sandbox.exec("sh", "-c", f"{reading}; echo 2 >open")
    assert before.out.count("hidden") == 7 and before.err == ""
    earlier = sandbox.snapshot() if mode == "branch" else None

    def check_denied(box):
        after = box.exec("sh", "-c", reading)
        assert "hidden" not in after.out and "private" not in after.out, after
        assert "been tightened" not in after.err and "changed on the host" not in after.err

    write(workspace, {"cordon.yaml": "paths:\n  deny: private\n"})
    for _ in range(2):
        notice = sandbox.exec("true").err
        assert f"paths.deny private ({workspace}/cordon.yaml:2) is new" in notice
        assert f"run `cordon pause {sandbox} && cordon resume {sandbox}`" in notice
    if mode == "branch":
        write(workspace, {"newest/private": "hidden\n"})
        assert sandbox.shell("cat newest/private || true") == ""
        shutil.rmtree(workspace / "newest")
    sandbox.cycle()
    check_denied(sandbox)
    if mode == "branch":
        assert cordon.create("--from", earlier).shell("cat early/private || true") == ""
        cordon("rollback", sandbox, earlier)
        check_denied(sandbox)

    # Nothing counts as deleted, neither under the rule nor once it is gone.
    def check_changes():
        changes = cordon.json("diff", sandbox, "--ignored")["changes"]
        assert [change["path"] for change in changes] == ["open"]

    if mode != "rw":
        check_changes()
    write(workspace, {"cordon.yaml": "# looser\n"})
    assert "policy" not in sandbox.exec("true").err
    if mode != "rw":
        sandbox.cycle()
        check_changes()
        cordon("sync", sandbox)
        assert sandbox.shell(reading).count("hidden") == 7
    write(workspace, {"cordon.yaml": "resources: {disk: 1G}\n"})
    assert "so create another sandbox" in sandbox.exec("true").err
    write(workspace, {"cordon.yaml": "", "a/cordon.yml": ""})
    assert "cordon.yml looks like a policy" in sandbox.exec("true").err


def test_model_hears_of_rules_from_above_and_of_new_ones(cordon, workspace):
    commit(workspace, {"cordon.yaml": "paths:\n  deny: a/private\n", "a/private": "hidden"})
    with cordon.start("mcp", *TINY, stdin=subprocess.PIPE, cwd=workspace / "a") as server:
        answer = text(ask(server, run("cat private")))
        assert f"by the rule paths.deny /private ({workspace}/cordon.yaml:2)" in answer
        write(workspace, {"a/cordon.yaml": "paths: {protect: b}"})
        assert "has been tightened" in text(ask(server, run("true")))
        server.stdin.close()
        server.wait()


def test_service_keeps_to_rules_from_above_and_logs_new_ones(cordon, workspace):
    commit(workspace, {"cordon.yaml": "paths: {deny: a/private}", "a/private": "hidden"})
    pools = "pools: {base: {image: tiny, memory: 128M, minimum: 0}}"
    with Service(cordon, f"workspace_roots: [{workspace / 'a'}]\n{pools}\n") as service:
        service.wait_until_ready()
        sandbox = service.create(metadata={"cordon.workspace": str(workspace / "a")})
        write(workspace, {"a/open": "open\n", "a/cordon.yaml": "paths: {protect: b}"})
        assert service.shell(sandbox, "cat private open 2>/dev/null || true") == "open\n"
        assert any("has been tightened" in line["message"] for line in service.log("notice"))
