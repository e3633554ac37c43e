"""`cordon undo`, after each command that it takes back."""

import json
from pathlib import Path

import pytest
from harness import TINY, Sandbox
from projects import changes, commit_all, edit_line, git, make_repository, numbered, tree


@pytest.fixture
def project(workspace):
    (workspace / ".gitignore").write_text("lib/\n")
    return make_repository(workspace)


@pytest.fixture
def here(cordon, project):
    """Cordon, typed in the project."""
    return cordon.variant(directory=project)


@pytest.fixture
def sandbox(here):
    return here.create(*TINY)


def files(project):
    return {path: what for path, what in tree(project).items() if path.parts[0] != ".git"}


def events(cordon, name):
    return [json.loads(line)["event"] for line in cordon("audit", name).out.splitlines()]


def test_applies_are_taken_back_one_by_one(here, project, sandbox):
    (project / "empty").mkdir()
    (project / "old/deep").mkdir(parents=True)
    (project / "old/deep/file").write_text("uncommitted\n")
    (project / "b").chmod(0o600)
    first = files(project)
    sandbox.shell("sed -i 1s/^/x/ a; rm -r b old; mkdir new; echo n >new/n; ln -s a empty/link")
    applied = here("apply", sandbox)
    assert "replaced or deleted a, b and old/deep/file; `cordon undo`" in applied.err
    second = files(project)
    sandbox.shell("sed -i 5s/^/y/ a; chmod +x new/n")
    here("apply", sandbox)
    third = files(project)

    assert [step["command"] for step in here.json("undo", "--list")] == ["apply", "apply"]
    assert here.json("undo")["sandboxes"] == [sandbox.name]
    assert files(project) == second
    assert changes(here, sandbox).keys() == {"a", "new/n"}
    here("undo", cwd=project / "new")
    assert files(project) == first
    assert (project / "b").stat().st_mode & 0o777 == 0o600
    assert "nothing to undo in this project" in here.refusal("undo")

    # The sandbox does not follow the undoing, and its work can be applied again.
    assert sandbox.shell("head -1 a") == "xline 1\n"
    here("diff", sandbox)
    here("apply", sandbox)
    assert files(project) == third
    assert [e for e in events(here, sandbox) if e in ("apply", "undo")] == [
        *("apply", "apply", "undo", "undo", "apply")
    ]


def test_a_forced_apply_is_taken_back_around_later_edits(here, project, sandbox):
    sandbox.shell("sed -i 1s/.*/guest/ a; echo guest >b; mkdir lib; echo guest >lib/x")
    edit_line(project / "a", 1, "mine")
    (project / "b").write_text("mine\n")
    (project / "lib").mkdir()
    (project / "lib/x").write_text("mine, and ignored\n")
    applied = here("apply", sandbox, "--force", "--ignored")
    assert "dropped your edits to a, b and lib/x" in applied.err

    edit_line(project / "a", 900, "later")
    (project / "b").write_text("later\n")
    undone = here("undo")
    lines = (project / "a").read_text().splitlines()
    assert (lines[0], lines[899]) == ("mine", "later")
    assert (project / "lib/x").read_text() == "mine, and ignored\n"
    assert (project / "b").read_text() == "later\n"
    assert "left b alone" in undone.err
    assert Path(undone.err.split(" is in ")[1].strip(), "b").read_text() == "mine\n"
    assert changes(here, sandbox, "--ignored").keys() == {"a", "lib/x"}


def test_work_that_the_user_reverted_by_hand_comes_back(here, project, sandbox):
    sandbox.shell("echo guest >b")
    here("apply", sandbox)
    git(project, "checkout", "-q", "b")
    assert sandbox.shell("cat b") == "b\n"
    aside = here.json("undo")["aside"]
    assert here.sandboxes()[aside]["state"] == "kept"
    here("apply", aside)
    assert (project / "b").read_text() == "guest\n"


def test_so_does_work_of_which_only_a_part_was_reverted(here, project, sandbox):
    sandbox.shell("sed -i '1s/.*/first/;900s/.*/second/' a")
    here("apply", sandbox)
    edit_line(project / "a", 1, "line 1")
    assert sandbox.shell("head -1 a") == "line 1\n"
    patch = here("diff", here.json("undo")["aside"]).out
    assert "+first\n" in patch and "+second\n" in patch
    assert (project / "a").read_text() == numbered()


def test_a_directory_that_cannot_be_put_back_is_saved(here, project, sandbox):
    (project / "d").mkdir()
    (project / "d/mine").write_text("uncommitted\n")
    sandbox.shell("rm -r d; echo guest >d")
    here("apply", sandbox)
    (project / "d").write_text("later\n")
    saved = Path(here("undo").err.split(" is in ")[1].strip())
    assert (saved / "d/mine").read_text() == "uncommitted\n"
    assert (project / "d").read_text() == "later\n"


def test_a_file_that_now_looks_like_a_credential_is_taken_back_too(here, project, sandbox):
    (project / ".npmrc").write_text("color=false\n")
    sandbox.shell("echo _authToken=dummy >.npmrc")
    here("apply", sandbox)
    here("undo")
    assert (project / ".npmrc").read_text() == "color=false\n"


@pytest.mark.parametrize("follows", [False, True])
def test_an_undo_follows_a_rename(here, project, sandbox, follows):
    sandbox.shell("sed -i 1s/^/x/ a")
    here("apply", sandbox)
    git(project, "mv", "a", "renamed")
    if follows:
        sandbox.shell("test -e renamed")
    [holder] = here.json("undo")["sandboxes"]
    assert (project / "renamed").read_text() == numbered() and not (project / "a").exists()
    here("diff", holder)
    here("apply", holder)
    assert (project / "renamed").read_text() == "x" + numbered()


def test_a_purge_leaves_only_what_was_applied(here, project, sandbox):
    sandbox.shell("echo applied >b; echo never-$((6*7))-applied >c")
    here("diff", sandbox)
    here("apply", sandbox, "b")
    here("rm", "--purge", sandbox)
    held = [path.read_bytes() for path in (here.home / "undo").rglob("pack.*")]
    assert held and not any(b"never-42-applied" in pack for pack in held)

    here("undo")
    assert (project / "b").read_text() == "b\n"
    assert changes(here, sandbox).keys() == {"b"}


def test_a_git_branch_is_taken_back(here, project):
    sandbox = here.create()
    sandbox.shell("echo 1 >b; git commit -qam one")
    here("apply", sandbox, "--git-branch", "t")
    one = git(project, "rev-parse", "t")
    sandbox.shell("echo 2 >b; git commit -qam two")
    assert "moved t from" in here("apply", sandbox, "--git-branch", "t").err
    two = git(project, "rev-parse", "t").strip()

    git(project, "checkout", "-q", "t")
    assert "switch to another" in here.refusal("undo")
    git(project, "checkout", "-q", "main")
    here("undo")
    assert git(project, "rev-parse", "t") == one
    here("undo")
    assert git(project, "branch", "--list", "t") == ""
    git(project, "gc", "-q", "--prune=now")
    assert git(project, "log", "-1", "--format=%s", two) == "two\n"


def test_a_sync_is_taken_back_and_later_work_stays(here, project):
    sandbox = here.create()
    head = sandbox.shell("sed -i 1s/.*/guest/ a; git rev-parse HEAD")
    edit_line(project / "a", 1, "mine")
    (project / "new").write_text("new\n")
    commit_all(project, "second")
    assert "replaced the version of a in" in here("sync", sandbox).err
    sandbox.shell("grep -q '<<<<' a; sed -i 's/^line 500$/later/' a; echo later >c")
    # This is followed, and is no step of its own.
    (project / "b").write_text("followed\n")
    assert sandbox.shell("cat b") == "followed\n"

    assert here.json("undo")["aside"] is None
    seen = sandbox.exec("sh", "-c", "git rev-parse HEAD; git status --short; sed -n '1p;500p' a")
    assert seen.out == f"{head} M a\n?? c\nguest\nlater\n"
    assert "a sync was undone" in seen.err
    assert changes(here, sandbox).keys() == {"a", "c"}
    here("sync", sandbox)
    assert sandbox.shell("git fsck --no-dangling; git log -1 --format=%s; cat b") == (
        "second\nfollowed\n"
    )
    assert "sync" in events(here, sandbox)


def test_a_discard_is_taken_back_with_its_commits(here, project):
    sandbox = here.create()
    sandbox.shell("echo one >b; git commit -qam one; rm a; mkdir lib; echo i >lib/new.py")
    dropped = here("discard", sandbox).err
    assert "its commits, and its changes to a, b and lib/new.py; `cordon undo" in dropped
    sandbox.shell("git status -s; echo later >c")
    here("pause", sandbox)
    assert here.json("undo")["aside"] is None
    assert sandbox.state() == "paused"
    here("resume", sandbox)
    state = "git fsck --no-dangling; git log -1 --format=%s; git status -s; cat lib/new.py"
    assert sandbox.shell(state) == "one\n D a\n?? c\ni\n"

    # Later work that is in the way is kept too.
    here("discard", sandbox)
    sandbox.shell("echo two >b; git commit -qam two")
    aside = here.json("undo")["aside"]
    assert sandbox.shell(state) == "one\n D a\n?? c\ni\n"
    here("apply", aside, "--git-branch", "later")
    assert git(project, "show", "later:b") == "two\n"

    here("discard", "--purge", sandbox)
    assert [step["command"] for step in here.json("undo", "--list", sandbox)] == []


def test_a_rollback_is_taken_back_with_its_processes(here, sandbox):
    sandbox.shell("echo early >early")
    snapshot = sandbox.snapshot()
    process = sandbox.shell("echo late >b; sleep 1000 >/dev/null 2>&1 & echo $!").strip()
    assert f"{snapshot} lacks, with its changes to b; " in here("rollback", sandbox, snapshot).err
    sandbox.shell("echo after >after")

    here("diff", sandbox)

    aside = here.json("undo")["aside"]
    assert "changed since its last diff" in here.refusal("apply", sandbox)
    assert sandbox.shell(f"kill -0 {process}; cat b; test ! -e after") == "late\n"
    assert "nothing to undo" in here.refusal("undo")
    here("undo", aside)
    assert Sandbox(here, aside).shell("cat after b") == "after\nb\n"


def test_a_removal_names_ignored_files_and_is_taken_back(here, sandbox):
    process = sandbox.shell("mkdir lib; echo x >lib/new.py; sleep 1000 >/dev/null 2>&1 & echo $!")
    here("allow", sandbox, "localhost:9")
    assert f"removed {sandbox} with its changes to lib/new.py; " in here("rm", sandbox).err
    here("gc")
    other = here.create(*TINY, "--name", sandbox)
    assert here.json("undo")["sandboxes"] == [f"{sandbox}-undone"]
    back = Sandbox(here, f"{sandbox}-undone")
    assert back.shell(f"kill -0 {process.strip()}; cat lib/new.py") == "x\n"
    assert "localhost:9" in here("policy", back).out

    here("rm", other)
    here("rm", "--purge", other)
    assert "nothing to undo" in here.refusal("undo", other)


def test_a_tree_is_removed_whole_or_not_at_all(here, sandbox):
    first, second = sandbox.fork("-n", 2)
    second.shell("echo work >b")
    here("pause", first)
    assert "nothing was removed" in here.refusal("rm", "--tree", sandbox)
    states = {name: described["state"] for name, described in here.sandboxes().items()}
    assert states.keys() >= {sandbox.name, first.name, second.name}

    here("rm", "-f", "--tree", sandbox)
    assert not here.sandboxes().keys() & {sandbox.name, first.name, second.name}
    said = here("undo", sandbox)
    assert all(each.name in said.out + said.err for each in (sandbox, first, second))
    assert {name: described["state"] for name, described in here.sandboxes().items()} == states
    assert second.shell("cat b") == "work\n"


def test_the_budget_takes_memory_first_and_work_last(here, project):
    here("gc", "--purge")
    here = here.variant(environment=here.environment | {"CORDON_UNDO_LIMIT": "2M"})
    worker, idler, last = (here.create(*TINY) for _ in range(3))
    worker.shell("echo work >b")
    for sandbox in (idler, last):
        sandbox.shell("head -c 3000000 /dev/urandom >~/ballast")
    for sandbox in (worker, idler, last):
        here("rm", "-f", sandbox)
    assert [step["sandbox"] for step in here.json("undo", "--list")] == [last.name, worker.name]
    assert not list((here.home / "undo").rglob("memory.*"))
    assert "without its processes" in here("undo", worker).err
    assert worker.shell("cat b a") == "work\n" + numbered()

    [step] = (here.home / "undo").iterdir()
    time, owner = step.name.split("-")
    step.rename(step.with_name(f"{int(time) - 8 * 24 * 3600 * 10**9}-{owner}"))
    assert here.json("gc")["steps"] == 1
    assert here.json("undo", "--list") == []
