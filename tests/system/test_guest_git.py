"""Git in a branch works as in a worktree of its own, and its commits come back."""

import os
import time

import pytest
from projects import changes, commit_all, git, make_repository, populate


@pytest.fixture
def project(workspace):
    return make_repository(workspace)


def touched_by(project, commit):
    return git(project, "show", "--format=", "--name-only", commit).split()


@pytest.mark.parametrize("mode", ["branch", "copy"])
def test_a_guests_commit_never_reverts_the_users(cordon, project, mode):
    sandbox = cordon.create("--workspace", project, "--mode", mode)
    sandbox.shell("git status")
    (project / "b").write_text("the user's\n")
    commit_all(project, "user")
    sandbox.shell("echo mine >>a; git add a; git commit -qm agent")
    cordon("apply", sandbox, "--git-branch", "t")
    assert touched_by(project, "t") == ["a"]
    git(project, "merge", "-q", "--no-edit", "t")
    assert (project / "b").read_text() == "the user's\n"


def test_git_follows_until_the_guest_has_work_of_its_own(cordon, project):
    sandbox = cordon.create("--workspace", project)
    git(project, "checkout", "-qb", "topic")
    populate(project, "new")
    commit_all(project, "topic")
    git(project, "gc", "-q", "--prune=now")
    assert (
        sandbox.shell("git status -sb; git fsck --strict; git log -1 --format=%s")
        == "## topic\ntopic\n"
    )
    assert cordon("diff", sandbox).data == b""

    sandbox.shell("echo mine >>a; git commit -qam agent")
    (project / "b").write_text("later\n")
    commit_all(project, "later")
    behind = sandbox.exec("cat", "b")
    assert behind.out == "b\n" and "commits or staged changes" in behind.err
    cordon("sync", sandbox)
    assert (
        sandbox.shell("cat b; git log -1 --format=%s; git log -1 --format=%s host/topic")
        == "later\nagent\nlater\n"
    )
    assert changes(cordon, sandbox).keys() == {"a"}

    cordon("apply", sandbox, "--git-branch", "t")
    git(project, "merge", "-q", "--no-edit", "t")
    followed = sandbox.exec("sh", "-ec", "git status --short; git rev-parse HEAD")
    assert followed.out == git(project, "rev-parse", "HEAD"), followed
    assert cordon("diff", sandbox).data == b""
    cordon("rm", sandbox)


def test_a_branch_is_brought_by_name_and_fast_forwarded(cordon, project):
    sandbox = cordon.create("--workspace", project)
    for count in (1, 2):
        sandbox.shell(
            "git switch -q feature || git switch -qc feature;"
            f"echo {count} >>a; git commit -qam {count}; git switch -q main"
        )
        assert "brought 1 commit " in cordon("apply", sandbox, "--git-branch", "feature").out
    assert git(project, "log", "--format=%s", "feature").split() == ["2", "1", "first"]

    sandbox.shell(
        "mkdir -p .github/workflows; touch .github/workflows/ci.yml; git add -A; git commit -qm ci"
    )
    assert "caution: .github/workflows/ci.yml" in cordon("apply", sandbox, "--git-branch", "ci").err
    sandbox.shell("echo x >cordon.yaml; git add -A; git commit -qm policy")
    assert "cordon.yaml" in cordon.refusal("apply", sandbox, "--git-branch", "ci", "--force")


def test_a_linked_worktree(cordon, project, tmp_path):
    linked = tmp_path / "linked"
    git(project, "worktree", "add", "-q", "-b", "side", linked)
    git(linked, "worktree", "add", "-q", "-b", "inner", linked / "inner")
    (linked / "b").write_text("staged\n")
    git(linked, "add", "b")
    created = cordon("create", "--workspace", linked, "--name", "box")
    assert created.err == ""

    def shell(script):
        return cordon("exec", "box", "--", "sh", "-ec", script).out

    assert shell("git status -sb -uno; git -C inner status -sb") == "## side\nM  b\n## inner\n"
    shell("git commit -qm agent; git branch -f main; git worktree prune")
    assert git(project, "log", "--format=%s", "main") == "first\n"
    cordon("apply", "box", "--git-branch", "t")
    assert touched_by(project, "t") == ["b"]


def test_commits_in_a_submodule_come_too(cordon, project, tmp_path):
    git(project, "submodule", "add", "-q", make_repository(tmp_path / "library"), "lib")
    commit_all(project, "library")
    sandbox = cordon.create("--workspace", project)
    assert sandbox.shell("git status --short; git submodule status | wc -l") == "1\n"
    sandbox.shell("cd lib; echo mine >>a; git commit -qam inner; cd ..; git commit -qam outer")
    cordon("apply", sandbox, "--git-branch", "t")
    git(project, "merge", "-q", "t")
    git(project / "lib", "gc", "-q", "--prune=now")
    git(project, "submodule", "update", "-q", "--no-fetch")
    assert git(project / "lib", "log", "-1", "--format=%s") == "inner\n"


def test_large_files(cordon, project):
    git(project, "lfs", "install", "--local")
    git(project, "lfs", "track", "*.bin")
    old, new = os.urandom(5000), b"new" * 2000
    (project / "old.bin").write_bytes(old)
    commit_all(project, "large")
    sandbox = cordon.create("--workspace", project)
    assert (
        sandbox.exec("sh", "-ec", "git status -s; rm old.bin; git checkout -q .; cat old.bin").data
        == old
    )
    sandbox.exec("sh", "-ec", "cat >new.bin; git add new.bin; git commit -qm more", input=new)
    assert cordon.json("apply", sandbox, "--git-branch", "t")["lfs_objects"] == 1

    sandbox.shell("git show HEAD:old.bin >pointer; mv pointer old.bin")
    cordon("apply", sandbox, "old.bin")
    assert (project / "old.bin").read_bytes() == old
    cordon("sync", sandbox)
    sandbox.shell("git show HEAD:old.bin | sed 's/sha256:..../sha256:0000/' >old.bin")
    assert "LFS pointer" in cordon.refusal("apply", sandbox, "old.bin")
    # A patch would show the pointer, and not what it stands for.
    sandbox.shell("git show HEAD:new.bin | tee a >hidden.sh")
    assert "LFS pointer" in cordon.refusal("apply", sandbox, "a")
    cordon("apply", sandbox, "hidden.sh")
    assert (project / "hidden.sh").read_text().startswith("version https://git-lfs")
    git(project, "merge", "-q", "t")
    assert (project / "new.bin").read_bytes() == new


@pytest.mark.parametrize("options", [[], ["--object-format=sha256"]], ids=["sha1", "sha256"])
def test_the_first_status_hashes_nothing_and_ignoring_is_gits(cordon, workspace, options):
    populate(workspace, "node_modules/module")
    (workspace / ".gitignore").write_text("node_modules/\n")
    project = make_repository(workspace, *options)
    # Git itself hashes a file that is as new as its index.
    time.sleep(1.1)
    git(project, "update-index", "--refresh", "--force-write-index")
    sandbox = cordon.create("--workspace", project)
    # `diff-files` trusts the index's attributes alone, and names whatever does not match them.
    assert sandbox.shell("git diff-files --name-only") == ""

    sandbox.shell("echo new >node_modules/new; echo mine >>a; git commit -qam agent")
    assert changes(cordon, sandbox).keys() == {"a"}
    cordon("apply", sandbox, "--git-branch", "t")
    assert touched_by(project, "t") == ["a"]


def test_a_discard_leaves_a_whole_repository(cordon, project):
    sandbox = cordon.create("--workspace", project)
    sandbox.shell(
        "git switch -qc feature; echo mine >>a; git commit -qam agent; git switch -q main"
    )
    assert "such as feature" in cordon.refusal("apply", sandbox, "--git-branch", "faeture")
    cordon("apply", sandbox, "--git-branch", "feature")
    assert sandbox.exec("true").err == ""
    git(project, "merge", "-q", "feature")
    assert sandbox.shell("git log -1 --format=%s") == "agent\n"
    cordon("discard", sandbox)
    assert (
        sandbox.shell("git fsck --no-progress && git status -s && git log -1 --format=%s")
        == "agent\n"
    )
