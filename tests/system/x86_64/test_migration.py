"""Branches that the last release made are pinned, with their work and their real processes."""

import pytest
from harness import TINY, Sandbox
from projects import changes, edit_line, make_repository, numbered, populate
from released import released

COUNTER = "exec 3<b; while read word </tmp/go; do cat - <&3 >/tmp/answer; done"


@pytest.fixture
def project(workspace):
    populate(workspace, "seen", "gone/file", "both")
    (workspace / "both").write_text(numbered())
    return make_repository(workspace)


def old_sandbox(cordon, project, *flags):
    old = released(cordon).create(*TINY, "--workspace", project, *flags)
    old.shell("mkfifo /tmp/go /tmp/answer; cat seen")
    old.shell(COUNTER, "--detach")
    old.shell("sed -i '1s/.*/mine/' a both; rm -r gone; echo new >new")
    return old


def conflicts(cordon, sandbox):
    return {path: change["conflict"] for path, change in changes(cordon, sandbox).items()}


@pytest.mark.parametrize("state", ["running", "paused", "snapshot"])
def test_a_branch_keeps_its_work_and_knows_what_it_never_saw(cordon, project, tmp_path, state):
    old = old_sandbox(cordon, project)
    sandbox = Sandbox(cordon, old.name)
    if state == "paused":
        old.cordon("pause", old)
    elif state == "snapshot":
        old.cordon("snapshot", "export", old.snapshot(), tmp_path / "archive")
        cordon("snapshot", "import", tmp_path / "archive", "imported")
    edit_line(project / "both", 900, "the user's")
    (project / "seen").write_text("edited on the host\n")
    populate(project, "gone/later")
    if state == "snapshot":
        sandbox = cordon.create("--from", "imported", "--workspace", project)

    assert conflicts(cordon, sandbox) == {
        "a": False,
        "both": True,
        "gone/file": False,
        "new": False,
    }
    cordon("resume", sandbox)
    assert sandbox.shell("cat seen; echo >/tmp/go; cat /tmp/answer") == "edited on the host\nb\n"
    assert "host: both;" in cordon.refusal("apply", sandbox)

    edit_line(project / "a", 900, "later")
    cordon("sync", sandbox)
    assert sandbox.shell("sed -n '1p;900p' a; ls gone; grep -c '^<<<' both").split() == [
        "mine",
        "later",
        "later",
        "2",
    ]
    cordon("apply", sandbox, "a", "gone", "new")
    assert [path.name for path in (project / "gone").iterdir()] == ["later"]
    assert (project / "a").read_text().startswith("mine\n")


def test_a_copy_keeps_its_frozen_project_and_what_it_applied(cordon, project):
    old = old_sandbox(cordon, project, "--mode", "copy")
    old.cordon("apply", old, "new")
    snapshot = old.snapshot()
    old.cordon("pause", old)
    edit_line(project / "both", 900, "the user's")
    sandbox = Sandbox(cordon, old.name)

    cordon("resume", sandbox)
    for each in (sandbox, cordon.create("--from", snapshot)):
        assert each.shell("sed -n 900p both; echo >/tmp/go; cat /tmp/answer") == "line 900\nb\n"
        assert conflicts(cordon, each) == {"a": False, "both": False, "gone/file": False}
    cordon("apply", sandbox)
    assert {"mine", "the user's"} < set((project / "both").read_text().splitlines())
    cordon("rollback", sandbox, snapshot)
    assert sandbox.shell("cat seen new") == "seen\nnew\n"


def test_a_kept_run(cordon, project):
    released(cordon)(
        "run", *TINY, "--name", "kept", "--", "sed", "-i", "1s/.*/mine/", "a", cwd=project
    )
    cordon("apply", "kept")
    assert (project / "a").read_text().startswith("mine\n")


def test_a_file_that_a_stop_emptied_is_not_applied(cordon, project):
    """That release's monitor stopped its guest at the end of a lifetime as a kill does."""
    old = released(cordon).create(*TINY, "--workspace", project)
    old.shell(": >b; sync; echo new >b")
    old.kill_monitor()
    assert "crashed" in cordon("apply", old).err
    assert (project / "b").read_text() in ("b\n", "new\n")
