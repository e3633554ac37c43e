"""Working beside an agent: following the host, `sync`, and `apply` as a three-way merge."""

import os
from subprocess import PIPE

import pytest
from harness import TINY, Result, read_until, wait_until
from projects import changes, commit_all, edit_line, git, make_repository, numbered, populate


@pytest.fixture
def project(workspace):
    return make_repository(workspace)


@pytest.fixture
def sandbox(cordon, project):
    return cordon.create(*TINY, "--workspace", project)


def line(path, number):
    return path.read_text().splitlines()[number - 1]


def test_edits_far_apart_are_both_kept(cordon, project, sandbox):
    sandbox.shell("sed -i 1s/^/x/ a")
    edit_line(project / "a", 900, "the user's")
    (project / "a").chmod(0o755)
    diff = cordon("diff", sandbox)
    assert "+xline 1\n" in diff.out and "900" not in diff.out and diff.err == ""

    # Following between the diff and the apply changes the file, but not the changes.
    assert sandbox.shell("sed -n '1p;900p' a; test -x a") == "xline 1\nthe user's\n"
    cordon("apply", sandbox)
    assert (line(project / "a", 1), line(project / "a", 900)) == ("xline 1", "the user's")
    assert os.access(project / "a", os.X_OK)
    assert cordon("diff", sandbox).data == b""


def test_a_stash_that_came_back_is_no_conflict(cordon, project):
    (project / "b").write_text("uncommitted\n")
    sandbox = cordon.create(*TINY, "--workspace", project)
    sandbox.shell("echo mine >>b")
    git(project, "stash", "-q")
    git(project, "stash", "pop", "-q")
    cordon("apply", sandbox)
    assert (project / "b").read_text() == "uncommitted\nmine\n"


def test_a_tenth_round_is_as_clean_as_the_first(cordon, project, sandbox):
    for number in range(1, 11):
        seen = sandbox.shell(
            f"sed -i '{number * 10}s/.*/guest/' a; echo {number} >b; grep -c host a || :"
        )
        assert seen == f"{number - 1}\n"
        edit_line(project / "a", 500 + number * 10, "host")
        if number % 2:
            assert changes(cordon, sandbox).keys() == {"a", "b"}
        assert "2 files changed, 2 insertions(+), 2 deletions(-)" in cordon("apply", sandbox).out
        if number % 3 == 0:
            commit_all(project, f"round {number}")
    assert (project / "a").read_text().count("guest") == 10
    assert sandbox.shell("cat a") == (project / "a").read_text()
    cordon("rm", sandbox)


def test_overlapping_edits_are_resolved_in_the_sandbox(cordon, project, sandbox):
    sandbox.shell("sed -i '5s/.*/mine/' a; echo mine >new")
    edit_line(project / "a", 5, "yours")
    edit_line(project / "a", 700, "far")
    refusal = cordon.refusal("apply", sandbox)
    assert (
        refusal.index("cordon sync")
        < refusal.index("--conflict-markers")
        < refusal.index("--force")
    )
    assert not (project / "new").exists()
    behind = sandbox.exec("sed", "-n", "700p", "a")
    assert behind.out == "line 700\n" and "is behind the host: both have changed a" in behind.err
    assert sandbox.exec("true").err == ""

    assert "a | modified, conflict" in cordon("sync", sandbox).out
    markers = "<<<<<<< sandbox\nmine\n=======\nyours\n>>>>>>> host\n"
    assert sandbox.shell("sed -n 5,9p a; grep -c far a") == markers + "1\n"
    for flags in ([], ["--force"]):
        assert "not resolved in: a;" in cordon.refusal("apply", sandbox, *flags)
    sandbox.shell("sed -i '5,9c ours' a")
    cordon("apply", sandbox)
    assert (line(project / "a", 5), line(project / "a", 700)) == ("ours", "far")


def test_markers_and_force_touch_only_what_overlaps(cordon, project, sandbox):
    (project / "image").write_bytes(b"\0host")
    sandbox.shell(r"sed -i '5s/.*/mine/;300s/.*/also/' a; printf '\0guest' >image")
    [fork] = sandbox.fork()
    edit_line(project / "a", 5, "yours")
    edit_line(project / "a", 700, "far")
    edited = (project / "a").read_text()
    (project / "image").write_bytes(b"\0again")

    assert "host: image; markers cannot" in cordon.refusal("apply", sandbox, "--conflict-markers")
    assert "conflict: a" in cordon("apply", sandbox, "a", "--conflict-markers").err
    assert "<<<<<<< host\nyours\n=======\nmine\n>>>>>>> sandbox\n" in (project / "a").read_text()

    (project / "a").write_text(edited)
    assert "image | modified, conflict: the sandbox keeps" in cordon("sync", sandbox).out
    assert changes(cordon, sandbox)["image"]["conflict"]
    cordon("apply", fork, "--force")
    assert [line(project / "a", number) for number in (5, 300, 700)] == ["mine", "also", "far"]
    assert (project / "image").read_bytes() == b"\0guest"


@pytest.mark.parametrize("how", ["apply", "sync"])
def test_edits_follow_a_rename(cordon, project, how):
    (project / "c").write_text(numbered(name="other"))
    sandbox = cordon.create(*TINY, "--workspace", project, "--mode", "copy")
    sandbox.shell("mkdir d; mv a d/guests; sed -i '1s/.*/guest/' d/guests c")
    (project / "c").rename(project / "hosts")
    for name in ("a", "hosts"):
        edit_line(project / name, 900, "host")
    if how == "sync":
        cordon("sync", sandbox)
        assert sandbox.shell("ls; sed -n '1p;900p' hosts") == "b\nd\nhosts\nguest\nhost\n"
    else:
        assert "renamed: c (on the host it is now hosts," in cordon("diff", sandbox).err
    cordon("apply", sandbox)
    assert sorted(os.listdir(project)) == [".git", "b", "d", "hosts"]
    for name in ("d/guests", "hosts"):
        assert (line(project / name, 1), line(project / name, 900)) == ("guest", "host")


def test_deleting_what_the_other_side_edited_conflicts(cordon, project, sandbox):
    sandbox.shell("rm b; echo mine >>a")
    (project / "b").write_text("edited\n")
    (project / "a").unlink()
    assert "host: a, b;" in cordon.refusal("apply", sandbox)
    cordon("sync", sandbox)
    assert "host: a, b;" in cordon.refusal("apply", sandbox)
    assert sandbox.shell("ls; tail -n 1 a") == "a\nmine\n"


def test_hunks_are_picked(cordon, project, sandbox):
    sandbox.shell("sed -i '1s/.*/one/;100d;200s/$/\\nadded/' a; rm b; mkdir d; echo new >d/new")
    edit_line(project / "a", 900, "host")
    asked = cordon("apply", sandbox, "-p", input=b"y\nwhat\nn\ny\nn\n")
    assert "(2/3) Apply this to a" in asked.err and "-line 100\n" in asked.err
    assert sorted(os.listdir(project)) == [".git", "a", "b"]
    assert [line(project / "a", number) for number in (1, 100, 201, 901)] == [
        "one",
        "line 100",
        "added",
        "host",
    ]

    left = changes(cordon, sandbox)
    assert left.keys() == {"a", "b", "d/new"}
    assert (left["a"]["insertions"], left["a"]["deletions"]) == (0, 1)
    cordon("apply", sandbox)
    assert sandbox.shell("cat a") == (project / "a").read_text()


def test_a_diff_of_some_paths_shows_and_applies_only_those(cordon, project, sandbox):
    sandbox.shell("echo mine >>a; echo mine >>b; mkdir d; echo new >d/new")
    assert changes(cordon, sandbox, "--", "d", "./b").keys() == {"b", "d/new"}
    assert "after `--`" in cordon.refusal("diff", sandbox, "b")
    assert "left out 1 change that no diff has shown" in cordon("apply", sandbox).err
    assert line(project / "a", 1000) == (project / "a").read_text().splitlines()[-1]

    sandbox.shell("echo more >>b")
    cordon("diff", sandbox)
    cordon("diff", sandbox, "--", "b")
    assert "2 files changed" in cordon("apply", sandbox).out


def test_following_waits_for_commands_and_sync_does_not(cordon, project, sandbox):
    with sandbox.start(
        "exec 3<b; echo ready; read go; cat b; read go; cat b - <&3", stdin=PIPE
    ) as command:
        read_until(command.stdout)
        (project / "b").write_text("edited\n")
        other = sandbox.exec("cat", "b")
        assert other.out == "b\n" and "a command is running" in other.err
        command.stdin.write(b"go\n")
        command.stdin.flush()
        assert read_until(command.stdout) == b"b\n"
        cordon("sync", sandbox)
        assert Result.of(command, b"go\n").out == "edited\nb\n"

    sandbox.shell("until [ -e /tmp/stop ]; do sleep 0.1; done", "--detach")
    (project / "b").write_text("again\n")
    assert sandbox.shell("cat b; touch /tmp/stop") == "edited\n"
    wait_until(lambda: sandbox.shell("cat b") == "again\n")


def test_what_both_sides_build_does_not_stop_the_following(cordon, project):
    (project / ".gitignore").write_text("*.o\n")
    sandbox = cordon.create(*TINY, "--workspace", project)
    sandbox.shell(r"printf '\0guest' >main.o")
    (project / "main.o").write_bytes(b"\0host")
    (project / "b").write_text("edited\n")
    assert sandbox.exec("cat", "b", "main.o").data == b"edited\n\0guest"
    assert "main.o" in cordon.refusal("apply", sandbox, "main.o")
    assert (project / "main.o").read_bytes() == b"\0host"


def test_a_rollback_does_not_slip_past_a_diff(cordon, project, sandbox):
    sandbox.shell("echo unseen >b")
    cordon("snapshot", "create", sandbox, "unseen")
    sandbox.shell("echo seen >b")
    cordon("diff", sandbox)
    cordon("rollback", sandbox, "unseen")
    assert "has changed since its last diff (b)" in cordon.refusal("apply", sandbox)
    cordon("diff", sandbox)
    cordon("apply", sandbox)
    assert (project / "b").read_text() == "unseen\n"


def test_trying_the_patch_out_and_undoing_it_loses_nothing(cordon, project, sandbox):
    sandbox.shell("sed -i 20s/.*/work/ a; mkdir d; echo new >d/new; rm b")
    patch = cordon("diff", sandbox).data
    git(project, "apply", input=patch)
    assert sandbox.exec("true").err == ""
    sandbox.shell("sed -i 900s/.*/more/ a")
    (project / "other").write_text("other\n")
    assert ": other; the sandbox now has" in sandbox.exec("true").err
    git(project, "apply", "-R", input=patch)
    assert sandbox.shell("grep -c -e work -e more a; cat d/new; ls") == "2\nnew\na\nd\nother\n"
    assert changes(cordon, sandbox).keys() == {"a", "b", "d/new"}

    # Mixed with the user's own edits, it cannot be told apart later.
    git(project, "apply", input=patch)
    edit_line(project / "a", 500, "mine")
    assert "is behind the host: both have changed a" in sandbox.exec("true").err
    commit_all(project, "kept")
    assert sandbox.shell("grep -c -e work -e more -e mine a") == "3\n"
    assert changes(cordon, sandbox).keys() == {"a"}


@pytest.mark.parametrize("state", ["running", "paused"])
def test_a_discard_keeps_what_was_synced_and_applied(cordon, project, state):
    populate(project, "old/file", "becomes-directory")
    sandbox = cordon.create(*TINY, "--workspace", project, "--mode", "copy")
    sandbox.shell("echo applied >applied")
    cordon("apply", sandbox)
    (project / "old/file").unlink()
    (project / "old").rmdir()
    (project / "becomes-directory").unlink()
    populate(project, "becomes-directory/file")
    if state == "paused":
        cordon("pause", sandbox)
    cordon("sync", sandbox)
    assert sandbox.state() == state

    cordon("discard", sandbox)
    assert cordon("diff", sandbox).data == b""
    cordon("resume", sandbox)
    assert sandbox.shell("ls; cat applied becomes-directory/file").split() == [
        "a",
        "applied",
        "b",
        "becomes-directory",
        "applied",
        "becomes-directory/file",
    ]
    assert cordon("diff", sandbox).data == b""


def test_a_host_edit_costs_the_guest_no_other_cache(cordon, project):
    (project / "data").write_bytes(os.urandom(16 << 20))
    sandbox = cordon.create(*TINY, "--workspace", project)

    def cached(script):
        return int(sandbox.shell(f"{script}; awk '/^Cached:/ {{ print $2 }}' /proc/meminfo"))

    warm = cached("cat data >/dev/null")
    populate(project, "b", "new/directory/file")
    (project / "b").write_text("edited\n")
    assert cached("grep -q edited b; echo mine >>a") > warm - 4096
    cordon("apply", sandbox)
    assert cached("true") > warm - 4096


def test_a_kept_run_can_be_synced(cordon, project):
    cordon("run", *TINY, "--name", "kept", "--", "sed", "-i", "5s/.*/mine/", "a", cwd=project)
    edit_line(project / "a", 5, "yours")
    assert cordon.json("sync", "kept")["changes"] == [
        {"path": "a", "status": "modified", "conflict": True, "markers": True}
    ]
    cordon("exec", "kept", "--", "sed", "-i", "5,9c ours", "a")
    cordon("apply", "kept")
    assert line(project / "a", 5) == "ours"
