"""A command sees one version of the project, and what that costs in files read and stored."""

import os
import shutil
import time
from subprocess import PIPE

import pytest
from harness import TINY, Result, Sandbox, read_until, wait_until
from projects import changes, commit_all, edit_line, git, make_repository, populate


@pytest.fixture
def project(workspace):
    return make_repository(workspace)


def stored(cordon):
    """The size of each pack in the state directory, less git's own that are only linked."""
    packs = [path for path in cordon.home.glob("*/*/pack.*") if path.name[5] < "8"]
    return {path.name: path.stat().st_size for path in packs}


def test_a_run_is_not_disturbed_by_a_save(cordon, project):
    script = "ls; read go; cat b; echo x >b; cat b; rm b"
    with cordon.start(
        "run", *TINY, "--rm", "--", "sh", "-ec", script, cwd=project, stdin=PIPE
    ) as run:
        read_until(run.stdout, b"a\nb\n")
        (project / "b.new").write_text("saved\n")
        (project / "b.new").replace(project / "b")
        result = Result.of(run, b"go\n")
    assert (result.status, result.out) == (0, "b\nx\n"), result


def test_a_command_outlasts_whatever_the_host_does(cordon, project):
    (project / "large").write_bytes(os.urandom(3 << 20))
    commit_all(project, "large")
    git(project, "gc", "-q")
    sandbox = cordon.create("--workspace", project)
    script = (
        "git status --short; echo ready; read go; git status --short; cat b; git fsck --strict;"
        "echo mine >>a; git commit -qam mine; git log --format=%s --name-only"
    )
    with sandbox.start(script, stdin=PIPE) as command:
        assert read_until(command.stdout) == b"ready\n"
        git(project, "checkout", "-q", "--orphan", "other")
        git(project, "rm", "-qf", "large")
        (project / "b").write_text("other\n")
        commit_all(project, "other")
        git(project, "branch", "-qD", "main")
        git(project, "reflog", "expire", "--expire=now", "--all")
        git(project, "gc", "-q", "--prune=now")
        shutil.rmtree(project)
        result = Result.of(command, b"go\n")
    assert result.out.split() == ["b", "mine", "a", "large", "large", "first", "a", "b"], result


def test_forks_snapshots_and_rollbacks_carry_the_base(cordon, project):
    parent = cordon.create(*TINY, "--workspace", project)
    (project / "b").write_text("followed\n")
    parent.shell("true")
    snapshot = parent.snapshot()
    [first, second] = parent.fork("-n", 2)
    first.shell("echo first >>a; rm b")
    second.shell("echo second >new")
    cordon("apply", first)

    assert changes(cordon, second).keys() == {"new"}
    clone = cordon.create("--from", snapshot)
    cordon("rollback", parent, snapshot)
    for sandbox in (second, clone):
        result = sandbox.exec("sh", "-c", "cat b; tail -n 1 a")
        assert (result.out, result.err) == ("followed\nline 1000\n", "")
    result = parent.exec("cat", "b")
    assert result.out == "followed\n" and "rolled back" in result.err

    cordon("sync", parent)
    (project / "later").write_text("later\n")
    assert parent.shell("test ! -e b; cat later") == "later\n"


def test_a_moved_project(cordon, project, tmp_path):
    (project / "cordon.yaml").write_text("paths:\n  protect: [b]\n")
    sandbox = cordon.create(*TINY, "--workspace", project)
    sandbox.shell("echo mine >new")
    elsewhere = project.rename(tmp_path / "elsewhere")

    result = sandbox.exec("cat", "b")
    assert result.out == "b\n" and "--workspace" in result.err
    assert sandbox.exec("true").err == ""
    sandbox.cycle()
    [fork] = sandbox.fork()
    assert fork.shell("cat b new") == "b\nmine\n"
    assert cordon.sandboxes()[fork.name]["protect"] == ["b"]
    assert changes(cordon, sandbox).keys() == {"new"}
    assert "--workspace" in cordon.refusal("apply", sandbox)

    cordon("apply", sandbox, "--workspace", elsewhere)
    assert (elsewhere / "new").read_text() == "mine\n"
    (elsewhere / "b").write_text("edited\n")
    assert sandbox.shell("cat b") == "edited\n"


def test_a_diff_does_not_change_where_apply_writes(cordon, project, tmp_path):
    sandbox = cordon.create(*TINY, "--workspace", project)
    sandbox.shell("echo new >new")
    clone = shutil.copytree(project, tmp_path / "clone")
    assert "is still at" in cordon.refusal("diff", sandbox, "--workspace", clone)
    assert f"is {clone}, not {project}" in cordon("apply", sandbox, "--workspace", clone).err
    assert (clone / "new").exists() and not (project / "new").exists()


def test_nothing_is_stored_twice_and_all_is_collected(cordon, project):
    cordon("gc", "--purge")
    contents = os.urandom(1 << 20)
    for name in ("data", "twin"):
        (project / name).write_bytes(contents)
    links = {path: path.stat().st_nlink for path in project.iterdir()}
    first = cordon.create(*TINY, "--workspace", project)
    assert 1 << 20 < sum(stored(cordon).values()) < 3 << 19

    (project / "data").rename(project / "renamed")
    (project / "twin").touch()
    second = cordon.create(*TINY, "--workspace", project)
    assert sum(stored(cordon).values()) < 3 << 19
    (project / "renamed").rename(project / "data")
    assert links == {path: path.stat().st_nlink for path in project.iterdir()}

    cordon("rm", "--purge", first)
    cordon("gc")
    assert second.exec("cat", "twin").data == contents
    cordon("rm", "--purge", second)
    cordon("gc")
    assert stored(cordon) == {}


def test_one_file_that_stays_does_not_keep_all_that_came_with_it(cordon, project):
    sandbox = cordon.create("--workspace", project)
    before = sum(stored(cordon).values())
    sandbox.shell("echo stays >kept; for n in $(seq 8); do yes $n | head -c 3000000 >gone$n; done")
    time.sleep(1.1)
    assert len(changes(cordon, sandbox)) == 9
    assert sum(stored(cordon).values()) > before + (20 << 20)
    sandbox.shell("rm gone*")
    for _ in range(2):
        assert "+stays" in cordon("diff", sandbox).out
    assert sum(stored(cordon).values()) < before + (1 << 20)


@pytest.mark.parametrize("mode", ["branch", "copy"])
def test_no_pack_holds_a_denied_file(cordon, project, mode):
    (project / ".env").write_text("the first secret\n")
    (project / "later").write_text("the second secret\n")
    os.link(project / ".env", project / "alias")
    cordon.create(*TINY, "--workspace", project, "--mode", mode)
    sandbox = cordon.create(*TINY, "--workspace", project, "--mode", mode, "--deny-path", ".env")
    sandbox.shell("echo mine >new")

    def within_reach(sandbox):
        return b"".join(path.read_bytes() for path in sandbox.directory.glob("pack.*"))

    assert b"first secret" not in within_reach(sandbox)
    assert b"second secret" in within_reach(sandbox)
    [fork] = sandbox.fork("--deny-path", "later")
    clone = cordon.create("--from", sandbox.snapshot(), "--deny-path", "later")
    for tightened in (fork, clone):
        assert b"secret" not in within_reach(tightened)
        assert tightened.shell("cat b new") == "b\nmine\n"
        assert changes(cordon, tightened).keys() == {"new"}


def test_ignored_trees_are_read_through(cordon, project):
    (project / ".gitignore").write_text("build/\ncache/\n")
    populate(project, "build/one", "build/deep/two")
    (project / "build/heavy").write_bytes(os.urandom(1 << 20))
    before = sum(stored(cordon).values())
    sandbox = cordon.create(*TINY, "--workspace", project)
    assert sum(stored(cordon).values()) - before < 1 << 20
    copy = cordon.create(*TINY, "--workspace", project, "--mode", "copy")
    [fork] = sandbox.fork()
    for each in (sandbox, fork):
        each.shell("ls -R; cat build/one; test ! -e build/three; test ! -e cache")

    (project / "build/one").write_text("rebuilt, and longer\n")
    populate(project, "build/three", "cache/file", "src/main.c")
    for each in (sandbox, fork):
        assert each.shell("cat build/one build/three") == "rebuilt, and longer\nbuild/three\n"
    assert copy.shell("cat build/one; ls build") == "build/one\ndeep\nheavy\none\n"
    assert sandbox.shell("cat cache/file; ls") == "cache/file\na\nb\nbuild\ncache\nsrc\n"

    populate(project, "src/build/object")
    shutil.rmtree(project / "build")
    assert sandbox.shell("cat src/build/object; ls") == "src/build/object\na\nb\ncache\nsrc\n"
    populate(project, "build/again")
    assert sandbox.shell("ls . build") == ".:\na\nb\nbuild\ncache\nsrc\n\nbuild:\nagain\n"
    assert cordon.json("diff", sandbox, "--ignored")["changes"] == []


def test_changes_to_what_is_read_through_are_applied(cordon, project):
    (project / ".gitignore").write_text("build/\n")
    populate(project, "build/edited", "build/both", "build/gone/file")
    sandbox = cordon.create(*TINY, "--workspace", project)
    sandbox.shell("cd build; echo mine >>edited; echo mine >>both; rm -r gone; echo new >new")
    populate(project, "build/gone/later")
    (project / "build/both").write_text("the user's\n")

    assert {
        path: change["conflict"] for path, change in changes(cordon, sandbox, "--ignored").items()
    } == {"build/both": True, "build/edited": False, "build/gone/file": False, "build/new": False}
    cordon("apply", sandbox, "--ignored", "build/edited", "build/gone", "build/new")
    assert os.listdir(project / "build/gone") == ["later"]
    assert changes(cordon, sandbox, "--ignored").keys() == {"build/both"}
    (project / "build/edited").write_text("again\n")
    cordon("sync", sandbox)
    assert sandbox.shell("cat build/edited build/new") == "again\nnew\n"


def test_one_byte_of_a_large_file(cordon, project):
    with open(project / "large", "wb") as large:
        large.write(b"start")
        large.truncate(1 << 30)
    sandbox = cordon.create(*TINY, "--workspace", project)
    sandbox.shell("printf x | dd of=large bs=1 seek=100000 conv=notrunc 2>/dev/null; sleep 0.1")
    assert changes(cordon, sandbox, "--stat").keys() == {"large"}
    cordon("apply", sandbox)
    with open(project / "large", "rb") as large:
        assert large.read(100001).replace(b"\0", b"") == b"startx"

    # Neither side's file is read again: the guest would send it, and this one cannot be opened.
    packs = stored(cordon)
    (project / "large").chmod(0)
    assert cordon("diff", sandbox).data == b""
    assert stored(cordon) == packs


def test_resuming_the_last_save_takes_the_base_back_too(cordon, project):
    sandbox = cordon.create(*TINY, "--workspace", project)
    [fork] = sandbox.fork()
    fork.snapshot()
    edit_line(project / "a", 5, "the user's")
    cordon("sync", fork)
    fork.kill_monitor()
    cordon("resume", fork, "--last-saved")
    assert cordon("diff", fork).data == b""
    assert fork.shell("sed -n 5p a") == "line 5\n"


def test_another_command_waits_for_a_runs_pin(cordon, project):
    script = "echo mine >new; echo ready; read go"
    with cordon.start(
        "run", *TINY, "--name", "busy", "--", "sh", "-c", script, cwd=project, stdin=PIPE
    ) as run:
        read_until(run.stdout)
        assert changes(cordon, "busy").keys() == {"new"}
        [fork] = Sandbox(cordon, "busy").fork()
        assert Result.of(run, b"go\n").status == 0
    wait_until(lambda: cordon.sandboxes()["busy"]["state"] == "stopped")
    assert changes(cordon, "busy").keys() == {"new"}
    cordon("rm", "-f", fork)
