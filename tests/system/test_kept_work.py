"""Nothing automatic deletes unapplied work."""

import json
import os

import pytest
from harness import TINY, read_until, wait_until
from projects import changes, commit_all, edit_line, git, make_repository


@pytest.fixture
def project(workspace):
    (workspace / ".gitignore").write_text("lib/\n")
    (workspace / "ballast").write_bytes(os.urandom(3 << 20))
    return make_repository(workspace)


@pytest.fixture
def here(cordon, project):
    return cordon.variant(directory=project)


def expire(cordon, name, days=0):
    """Stops it, and has it look as if its time had run out so long ago."""
    if cordon.sandboxes()[str(name)]["state"] == "running":
        cordon("pause", name)
    path = cordon.home / "sandboxes" / str(name) / "sandbox.json"
    record = json.loads(path.read_text())
    path.write_text(json.dumps(record | {"expires": record["created"] - days * 24 * 3600}))


def test_gc_keeps_only_the_changes_and_they_can_be_applied(here, project):
    sandbox = here.create()
    sandbox.shell("echo one >b; git commit -qam one; sed -i 1s/^/x/ a; mkdir lib; echo i >lib/i")
    patch = here("diff", sandbox).data
    expire(here, sandbox)
    assert "were not applied" in here.refusal("rm", sandbox)
    assert f"kept {sandbox}, " in here("gc").out
    assert sandbox.state() == "kept"
    assert sum(path.stat().st_blocks * 512 for path in sandbox.directory.rglob("*")) < 256 << 10
    assert here.json("gc")["kept"] == [sandbox.name]
    for command in ("resume", "sync", "fork", "pause"):
        assert "only its changes were kept" in here.refusal(command, sandbox)
    assert "only its changes were kept" in here.refusal("exec", sandbox, "--", "true")

    assert here("diff", sandbox).data == patch
    git(project, "mv", "a", "renamed")
    edit_line(project / "renamed", 900, "mine")
    commit_all(project, "second")
    git(project, "gc", "-q", "--prune=now")
    here("apply", sandbox, "--git-branch", "agent")
    assert git(project, "log", "--format=%s", "agent") == "one\nfirst\n"
    here("apply", sandbox, "--ignored")
    lines = (project / "renamed").read_text().splitlines()
    assert (lines[0], lines[899], (project / "lib/i").read_text()) == ("xline 1", "mine", "i\n")

    # With nothing left to apply it goes, and yet the apply can be undone.
    assert here.json("gc")["sandboxes"] == [sandbox.name]
    here("undo")
    assert (project / "b").read_text() == "b\n"
    assert changes(here, sandbox).keys() == {"a", "b"}


def test_gc_removes_what_holds_no_work(here):
    idle, ignored = here.create(*TINY), here.create(*TINY)
    ignored.shell("mkdir lib; echo i >lib/i")
    for sandbox in (idle, ignored):
        expire(here, sandbox)
    report = here("gc").out
    assert f"removed {idle}\n" in report and f"`cordon undo {ignored}`" in report
    assert not here.sandboxes().keys() & {idle.name, ignored.name}
    here("undo", ignored)
    assert changes(here, ignored, "--ignored").keys() == {"lib/i"}


def test_deleting_what_was_applied_is_work_too(here, project):
    sandbox = here.create(*TINY)
    sandbox.shell("echo new >new")
    here("apply", sandbox)
    sandbox.shell("rm new")
    assert "were not applied" in here.refusal("rm", sandbox)


def test_a_later_run_takes_only_machines_that_expired_long_ago(cordon, here):
    recent = here.create(*TINY)
    recent.shell("echo recent >b")
    expire(here, recent, days=1)
    here("run", *TINY, "--name", "old", "--", "sh", "-c", "echo old >b")
    expire(here, "old", days=1)
    (here.home / "collected").unlink(missing_ok=True)
    cordon("run", *TINY, "--", "true")
    wait_until(lambda: here.sandboxes()["old"]["state"] == "kept")
    assert "+old\n" in here("diff", "old").out
    assert recent.state() == "paused"


@pytest.mark.parametrize("flags", [(), ("--rm",)])
def test_a_killed_run_keeps_its_changes_unless_told_not_to(here, flags):
    script = "echo work >b; echo ready; exec sleep 1000"
    with here.start("run", *TINY, *flags, "--name", "shot", "--", "sh", "-c", script) as process:
        read_until(process.stdout)
    if flags:
        wait_until(lambda: "shot" not in here.sandboxes())
    else:
        wait_until(lambda: here.sandboxes()["shot"]["state"] == "kept")
        assert "+work\n" in here("diff", "shot").out
