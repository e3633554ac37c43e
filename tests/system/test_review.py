"""`cordon diff` and `cordon apply` on real guests. Hostile changesets are in tests/unit/review."""

import os
import pty
import signal
import subprocess

import pytest
from harness import PATIENCE, TINY, read_until
from projects import changes, git, populate, tree

# The same script runs in the guest and on a copy of the workspace, which gives the expected tree.
EDITS = r"""
echo more >>edited; rm deleted; chmod +x script; touch touched; : >empty
printf 'a\0b' >binary; printf 'x\0y\377' >"$(printf 'odd\n\033 \377')"
mv renamed moved; echo new >moved/deep/extra; rm moved/dropped; mv parent/child lifted
rm -r removed replaced; mkdir replaced; echo new >replaced/other
rm becomes-directory; mkdir becomes-directory; echo new >becomes-directory/file
rm -r becomes-file; echo new >becomes-file; rm becomes-link; ln -s edited becomes-link
ln linked alias; echo more >>alias
dd if=edited of=sparse bs=1k seek=5000 2>/dev/null
"""
FILES = (
    "edited deleted script touched binary renamed/file renamed/dropped renamed/deep/file "
    "parent/file parent/child/file removed/deep/file replaced/file becomes-directory "
    "becomes-file/file becomes-link linked twin"
)


@pytest.mark.parametrize("mode", ["branch", "copy"])
def test_patch_and_apply_reproduce_the_guests_tree(cordon, workspace, tmp_path, mode):
    expected, patched = tmp_path / "expected", tmp_path / "patched"
    for directory in (workspace, expected, patched):
        populate(directory, *FILES.split())
        (directory / "twin").write_text("linked\n")
    # A guest sees the host's hard links as separate files, so they must come apart in an apply.
    (workspace / "twin").unlink()
    os.link(workspace / "linked", workspace / "twin")
    subprocess.run(["sh", "-ec", EDITS], cwd=expected, timeout=PATIENCE, check=True)
    sandbox = cordon.create(*TINY, "--workspace", workspace, "--mode", mode)
    sandbox.shell(EDITS + "mkdir hollow; mkfifo pipe")
    assert sandbox.shell("cat twin") == "linked\n"

    diff = cordon("diff", sandbox)
    assert tree(workspace) == tree(patched)
    assert b"touched" not in diff.data
    assert "added: hollow (an empty directory" in diff.err
    git(patched, "apply", input=diff.data)
    assert tree(patched) == tree(expected)
    assert "not applied" in cordon.refusal("rm", sandbox)

    assert " moved/deep/extra " in cordon("apply", sandbox).out
    (expected / "hollow").mkdir()
    assert tree(workspace) == tree(expected)
    assert cordon("diff", sandbox).data == b""

    # The branch goes on from there, though the renamed directory's source is gone.
    sandbox.shell("cat moved/deep/file >>edited; rm replaced/other empty")
    assert {path: change["conflict"] for path, change in changes(cordon, sandbox).items()} == {
        "edited": False,
        "empty": False,
        "replaced/other": False,
    }
    cordon("apply", sandbox)
    assert (workspace / "edited").read_text() == "edited\nmore\nrenamed/deep/file\n"
    cordon("rm", sandbox)


def test_apply_writes_only_what_was_shown(cordon, workspace):
    populate(workspace, "one", "two", "both", "old/file")
    sandbox = cordon.create(*TINY, "--workspace", workspace)
    sandbox.shell("for f in one two both x.log; do echo shown >$f; done; echo '*.log' >.gitignore")
    sandbox.shell("rm -r old")
    assert "6 files changed" in cordon("diff", sandbox, "--stat").out

    sandbox.shell("echo swapped >two")
    before = tree(workspace)
    assert "changed since its last diff (two)" in cordon.refusal("apply", sandbox)
    assert tree(workspace) == before
    cordon("apply", sandbox, "one", "./.gitignore")
    assert (workspace / "one").read_text() == "shown\n"
    assert "no changes to apply at typo" in cordon.refusal("apply", sandbox, "typo")

    sandbox.shell("echo shown >two")
    (workspace / "both").write_text("mine\n")
    populate(workspace, "old/mine")
    refused = cordon("apply", sandbox, status=1)
    assert "conflict with changes on the host: both;" in refused.err, refused
    assert (workspace / "two").read_text() == "two\n"
    cordon("apply", sandbox, "--force")
    assert {(workspace / name).read_text() for name in ("two", "both", "x.log")} == {"shown\n"}
    assert os.listdir(workspace / "old") == ["mine"]


def test_risky_and_hidden_changes(cordon, workspace):
    populate(workspace, "secret", "data/secret", "data/file")
    (workspace / ".gitignore").write_text("build/\n")
    git(workspace, "init", "-q")
    sandbox = cordon.create(*TINY, "--workspace", workspace, "--deny-path", "/data/secret")
    sandbox.shell("mkdir build; echo x >build/out; echo x >.git/note")
    assert cordon("diff", sandbox).data == b""
    sandbox.shell(
        r"echo x >cordon.yaml; echo x >.git/hooks/pre-commit; ln -s /etc out; rm data/file;"
        r"printf '\033]0;title\007\n' >tool; chmod +x tool"
    )
    notes = cordon("diff", sandbox).err
    for note in (
        "protected: cordon.yaml",
        "caution: .git/hooks/pre-commit (git hook)",
        "caution: out (symbolic link that leads out",
        "caution: tool (new executable)",
        "1 change to git-ignored files (build)",
        "2 changes inside .git",
    ):
        assert note in notes

    master, terminal = pty.openpty()
    with (
        open(master, "rb") as screen,
        open(terminal, "wb") as stdout,
        cordon.start("diff", sandbox, stdout=stdout),
    ):
        shown = read_until(screen, b"title\\x07")
    assert b"\033[32m+\\x1b]0;title" in shown

    assert "protected: cordon.yaml;" in cordon.refusal("apply", sandbox, "--force")
    assert "--ignored" in cordon.refusal("apply", sandbox, "build")
    assert "protected" in cordon.refusal("apply", sandbox, "--git-dir", ".git")
    cordon("apply", sandbox, "--ignored", "--git-dir", "build", "data", ".git/note")
    assert (workspace / "build/out").exists() and (workspace / ".git/note").exists()
    assert os.listdir(workspace / "data") == ["secret"]
    assert not (workspace / ".git/hooks/pre-commit").exists()


def test_siblings_are_compared_and_conflict(cordon, workspace):
    populate(workspace, "shared", "left")
    first = cordon.create(*TINY, "--workspace", workspace)
    first.shell("echo same >common")
    [second] = first.fork()
    first.shell("echo first >shared; rm left")
    second.shell("echo second >shared")
    between = changes(cordon, first, second)
    assert between.keys() == {"left", "shared"}
    assert between["left"]["status"] == "added"
    assert between["shared"]["patch"].endswith("-first\n+second\n")

    cordon("pause", second)
    assert "3 files changed" in cordon("apply", first).out
    assert {path: change["conflict"] for path, change in changes(cordon, second).items()} == {
        "common": False,
        "shared": True,
    }
    cordon("apply", second, "--force")
    assert (workspace / "shared").read_text() == "second\n"
    assert second.state() == "paused"


def test_the_next_command_finishes_an_interrupted_apply(cordon, workspace):
    sandbox = cordon.create(*TINY, "--workspace", workspace)
    sandbox.shell("for name in $(seq 150); do echo new >$name; done")
    journal = cordon.home / "applying/journal"
    # The apply is not slowed down for the test, so it may get to its end before it is stopped.
    for _ in range(20):
        with cordon.start("apply", sandbox, "--force") as process:
            while process.poll() is None and not (workspace / "1").exists():
                os.sched_yield()
            process.send_signal(signal.SIGKILL)
        if journal.exists():
            break
        for name in os.listdir(workspace):
            (workspace / name).unlink()
    assert "finished an interrupted apply" in cordon("ls").err
    assert set(os.listdir(workspace)) == {str(number) for number in range(1, 151)}
    assert not journal.exists()


def test_commits_are_brought_over(cordon, workspace, tmp_path):
    populate(workspace, "file")
    git(workspace, "init", "-qb", "main")
    git(workspace, "config", "user.name", "Ada")
    git(workspace, "config", "user.email", "ada@example.com")
    git(workspace, "add", ".")
    git(workspace, "commit", "-qm", "first")
    marker = tmp_path / "ran"
    sandbox = cordon.create("--workspace", workspace)
    sandbox.shell("git commit -qm second --allow-empty")
    assert "--git-branch" in cordon("diff", sandbox).err
    assert "not applied" in cordon.refusal("rm", sandbox)

    sandbox.shell(
        "echo new >file; git commit -qam third; git gc -q;"
        f"git config core.fsmonitor 'touch {marker}'"
    )
    assert "changed since" in cordon.refusal("apply", sandbox, "--git-branch", "agent")
    cordon("diff", sandbox)
    assert "checked out" in cordon.refusal("apply", sandbox, "--git-branch", "main", "--force")
    assert cordon.json("apply", sandbox, "--git-branch", "agent")["commits"] == 2
    assert git(workspace, "log", "--format=%s %ae", "main..agent").splitlines() == [
        "third ada@example.com",
        "second ada@example.com",
    ]
    git(workspace, "fsck", "--strict")
    assert git(workspace, "status", "--short") == ""
    git(workspace, "merge", "-q", "agent")
    assert not marker.exists()
    cordon("rm", sandbox)
