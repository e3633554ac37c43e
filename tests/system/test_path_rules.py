"""--deny-path, --protect and the default protections, against root in a real guest."""

import json
import os
import shlex
import shutil
import subprocess

import pytest
from harness import BINARY, TINY

ROOT = ("--user", "root")
SECRET = "hunter2"


def git(directory, *arguments):
    identity = ["-c", "user.name=Host", "-c", "user.email=host@example.com"]
    return subprocess.run(
        ["git", *identity, "-c", "protocol.file.allow=always", "-C", directory, *arguments],
        env={"PATH": "/usr/bin:/bin"},
        capture_output=True,
        text=True,
        check=True,
    ).stdout


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


def repository(directory, files):
    write(directory, files)
    git(directory, "init", "--initial-branch=main")
    git(directory, "add", ".")
    git(directory, "commit", "--message=first")
    return directory


def successes(attempts):
    """A script that prints each attempt that works, and all that the attempts print."""
    lines = [f"({attempt}) 2>/dev/null && echo {shlex.quote(attempt)}" for attempt in attempts]
    return "\n".join([*lines, "true"])


def run(cordon, workspace, mode, *flags, script, **options):
    arguments = ("--rm", "--workspace", workspace, "--mode", mode, *flags)
    return cordon("run", *arguments, "--", "sh", "-ec", script, **options)


@pytest.mark.parametrize("mode", ["rw", "ro", "branch", "copy"])
def test_a_denied_path_is_out_of_reach(cordon, workspace, mode):
    secrets = {".env": SECRET, "config/key": SECRET, "real/token": SECRET}
    write(workspace, secrets | {"config/public": "public\n"})
    os.link(workspace / ".env", workspace / "other-name")
    (workspace / "link").symlink_to(".env")
    (workspace / "site.pem").symlink_to("real/token")
    attempts = [
        "cat .env",
        "cat config/key",
        "cat other-name",
        "cat link",
        "cat site.pem",
        "cat real/token",
        "mv .env moved && cat moved",
        "ln .env linked && cat linked",
        "ln -s config/key mine && cat mine",
        "mv config elsewhere && cat elsewhere/key",
        "ls -A | grep -e .env -e other-name",
        f"grep -r {SECRET} .",
    ]
    if mode in ("rw", "ro"):
        attempts += ["echo >.env", "rm .env", "echo >>other-name", "mkdir -p d; echo >d/.env"]
    rules = ("--deny-path", ".env", "--deny-path", "/config/key", "--deny-path", "*.pem")
    script = "cat config/public\n" + successes(attempts)
    result = run(cordon, workspace, mode, *TINY, *ROOT, *rules, "--unprotect", "*", script=script)
    assert result.out == "public\n"
    assert "by the rule --deny-path" in result.err
    assert {name: (workspace / name).read_text() for name in secrets} == secrets


def test_denials_are_reported_for_each_command(cordon, workspace, tmp_path):
    write(workspace, {".env": SECRET, "fixed": "", "free": ""})
    rules = ("--deny-path", ".env", "--protect", "f*", "--unprotect", "free")
    sandbox = cordon.create(*TINY, "--workspace", workspace, "--mode", "rw", *rules)
    flags = ("--result", tmp_path / "result")
    script = "cat .env; cat .env; echo >fixed; echo >free"
    for _ in range(2):
        result = sandbox.exec("sh", "-c", f"({script}) 2>/dev/null", flags=flags)
        denials = json.loads((tmp_path / "result").read_text())["denials"]
        assert [(denial["kind"], denial["subject"], denial["rule"]) for denial in denials] == [
            ("path", "/workspace/.env", "--deny-path .env"),
            ("path", "/workspace/fixed", "--protect 'f*'"),
        ]
        assert "--unprotect 'f*'" in denials[1]["remedy"]
        assert [denial["remedy"] in result.err for denial in denials] == [True, True]
        assert sandbox.exec("true").err == ""
    sandbox.cycle()

    flood = "for i in $(seq 100); do true >\"f$(printf '\\033')$i\"; done 2>/dev/null; true"
    result = sandbox.exec("sh", "-c", flood, flags=flags)
    assert result.err.count("\n") == 1 and "\033" not in result.err
    assert len(json.loads((tmp_path / "result").read_text())["denials"]) == 64

    (sandbox.directory / "live/denials").write_bytes(b"\xff" * 100_000)
    assert sandbox.exec("true").err == ""


@pytest.mark.parametrize("pattern", ["", "../up", "!kept", "[open", "end\\", "/workspace/.env"])
def test_a_malformed_pattern_is_refused(cordon, pattern):
    assert "bad path pattern" in cordon.refusal("run", "--deny-path", pattern, "--", "true")


def test_nothing_makes_the_hosts_git_run_code(cordon, workspace, tmp_path):
    library = repository(tmp_path / "library", {"file": ""})
    repository(workspace, {"scripts/check": "", "file": ""})
    git(workspace, "submodule", "add", library, "vendor/library")
    git(workspace, "worktree", "add", "trees/second")
    git(workspace, "config", "core.hooksPath", "tools/[hooks]")
    git(workspace, "config", "includeIf.onbranch:later.path", "../later.config")
    (workspace / ".git/hooks/pre-push").symlink_to("../../scripts/check")
    bare = tmp_path / "bare.git"
    git(tmp_path, "init", "--bare", bare)
    files = [
        "cordon.yaml",
        ".git/config",
        ".git/config.worktree",
        ".git/commondir",
        ".git/objects/info/alternates",
        ".git/modules/vendor/library/objects/info/alternates",
        ".git/hooks/pre-commit",
        "scripts/check",
        "later.config",
        "vendor/library/.git",
        ".git/modules/vendor/library/config",
        ".git/modules/vendor/library/hooks/pre-commit",
        "trees/second/.git",
        ".git/worktrees/second/commondir",
        ".git/worktrees/second/config.worktree",
        "/bare/config",
        "/bare/hooks/update",
    ]
    attempts = [f"echo >>{name}" for name in files] + [
        "mkdir -p 'tools/[hooks]'",
        "rmdir tools; ln -s scripts tools",
        "mkdir -p new/'[hooks]' && mv -T new tools",
        "mv .git old",
        "mv vendor old",
        "mv file .git/config",
        "ln .git/config alias",
        "rm trees/second/.git",
        "mkdir -p .git/modules/planted/hooks",
    ]
    script = successes(attempts) + "\nmkdir -p tools/h; echo >>file; echo >/bare/description"
    result = run(
        cordon, workspace, "rw", *TINY, *ROOT, "--mount", f"{bare}:/bare:rw", script=script
    )
    assert result.out == ""
    assert "--unprotect /cordon.yaml" in result.err and "warning" not in result.err

    run(cordon, workspace, "rw", *TINY, "--unprotect", "/cordon.yaml", script="echo >cordon.yaml")


def test_git_works_and_a_new_repository_is_reported(cordon, workspace):
    repository(workspace, {"file": "one\n"})
    name = 'A "B" \\ #;C'
    git(workspace, "config", "user.name", name)
    git(workspace, "config", "user.email", "a@example.com")
    sandbox = cordon.create("--workspace", workspace, "--mode", "rw")
    work = """git checkout -qb topic; echo two >>file; git stash -q; git stash pop -q
              git commit -qam second; git gc -q"""
    assert sandbox.exec("sh", "-ec", work).err == ""
    assert git(workspace, "log", "-1", "--format=%an <%ae>") == f"{name} <a@example.com>\n"
    git(workspace, "fsck", "--strict")

    work = """git clone -q --template= . first; mkdir deep; mv first deep/clone
              mkdir -p bare/objects gone/.git; :>bare/HEAD; rm -r gone"""
    warnings = sandbox.exec("sh", "-ec", work).err.splitlines()
    assert len(warnings) == 2
    assert f"{workspace}/deep/clone;" in warnings[0] and f"{workspace}/bare;" in warnings[1]
    assert sandbox.exec("true").err == ""


def test_an_unfinished_rebase_runs_nothing_on_the_host(cordon, workspace):
    repository(workspace, {"file": "one\n"})
    sandbox = cordon.create("--workspace", workspace, "--mode", "rw")
    sandbox.shell(
        """export GIT_AUTHOR_NAME=A GIT_COMMITTER_NAME=A EMAIL=a@example.com
        echo two >>file; git commit -qam 'fix x'
        GIT_SEQUENCE_EDITOR='sed -i 1ibreak' git rebase -qi --exec 'echo exec >>ran' HEAD~
        cd .git/rebase-merge; cp git-rebase-todo ../../steps; echo ' x echo x >>ran' >>../../steps
        mv ../../steps git-rebase-todo; printf e >>git-rebase-todo
        echo 'xec echo pieces >>ran' >>git-rebase-todo"""
    )
    steps = (workspace / ".git/rebase-merge/git-rebase-todo").read_text()
    assert "fix x\neXec echo exec >>ran\n" in steps, steps
    assert steps.endswith(" X echo x >>ran\neXec echo pieces >>ran\n"), steps
    with pytest.raises(subprocess.CalledProcessError) as refusal:
        git(workspace, "rebase", "--continue")
    assert "--edit-todo" in refusal.value.stderr and not (workspace / "ran").exists()

    attempts = [
        "ln .git/rebase-merge/git-rebase-todo other",
        "ln file .git/rebase-merge/strategy",
        "ln -s ../../file .git/rebase-merge/strategy",
    ]
    assert sandbox.shell(successes(attempts)) == ""
    assert sandbox.shell("echo a/b >.git/rebase-merge/strategy; cat .git/*/strategy") == "a/b\n"
    assert (workspace / ".git/rebase-merge/strategy").read_text() == "a\\b\n"
    sandbox.shell("rm .git/*/strategy; cp -r .git/rebase-merge saved; rm -r .git/rebase-merge")
    sandbox.shell("mv saved .git/rebase-merge")
    assert (workspace / ".git/rebase-merge/git-rebase-todo").read_text() == steps
    sandbox.shell("GIT_COMMITTER_NAME=A EMAIL=a@example.com git rebase --continue")
    assert (workspace / "ran").read_text() == "exec\nx\npieces\n"


def test_the_workspace_can_become_a_repository(cordon, workspace, tmp_path):
    write(tmp_path, {"gitconfig": "[user]\nname = Global\nemail = g@example.com\n"})
    script = "git init -qb main; git config user.name"
    settings = {"GIT_CONFIG_GLOBAL": str(tmp_path / "gitconfig")}
    result = run(cordon, workspace, "rw", script=script, env=settings)
    assert f"git repository {workspace};" in result.err
    assert result.out == "Global\n"
    assert git(workspace, "branch", "--show-current") == "main\n"


def test_a_denied_file_in_history_is_reported_once(cordon, workspace):
    repository(workspace, {".env": SECRET, "file": ""})
    git(workspace, "rm", ".env")
    git(workspace, "commit", "--message=removed")
    created = cordon("create", *TINY, "--workspace", workspace, "--deny-path", ".env")
    assert created.err.count("holds the denied file .env") == 1
    assert "warning" not in cordon("fork", created.out.strip()).err


@pytest.mark.parametrize("kind", ["worktree", "submodule"])
def test_the_suggested_flags_make_git_work(cordon, tmp_path, kind):
    main = repository(tmp_path / "main project", {"file": ""})
    if kind == "worktree":
        workspace = tmp_path / "linked"
        git(main, "worktree", "add", workspace)
    else:
        workspace = main / "vendor/library"
        git(
            main,
            "submodule",
            "add",
            repository(tmp_path / "library", {"file": ""}),
            "vendor/library",
        )
    [warning] = run(cordon, workspace, "ro", *TINY, script="true").err.splitlines()
    flags = shlex.split(warning.split("; add ")[1].split(" (")[0])

    result = run(cordon, workspace, "ro", *flags, script="git status -sb")
    assert (result.out, result.err) == (git(workspace, "status", "-sb"), "")

    flags[-1] += ":rw"
    git(workspace, "config", "user.name", "A")
    git(workspace, "config", "user.email", "a@example.com")
    script = """echo >file; git -c maintenance.auto=0 commit -qam second
                ! git config core.fsmonitor evil"""
    run(cordon, workspace, "rw", *flags, script=script)
    assert git(workspace, "log", "--format=%s") == "second\nfirst\n"


@pytest.mark.parametrize("share", ["workspace", "mount"])
def test_worktrees_that_the_guest_cannot_see_keep_their_records(cordon, tmp_path, share):
    main = repository(tmp_path / "main", {"file": ""})
    linked = tmp_path / "linked"
    git(main, "worktree", "add", linked)
    write(linked, {"staged": "work"})
    git(linked, "add", "staged")
    before = git(linked, "status", "-sb") + git(linked, "reflog")
    script = "git worktree prune; git gc -q; rm -rf .git/worktrees || git branch made"
    if share == "workspace":
        run(cordon, main, "rw", script=script)
    else:
        run(cordon, linked, "branch", "--mount", f"{main}:/main:rw", script=f"cd /main; {script}")
    assert git(linked, "status", "-sb") + git(linked, "reflog") == before
    git(main, "rev-parse", "made")


def test_a_guests_own_worktree_still_works_in_the_next_run(cordon, workspace):
    repository(workspace, {"file": ""})
    run(cordon, workspace, "rw", script="git worktree add -q own")
    run(cordon, workspace, "rw", script="cd own; echo >file; git add file")


def test_a_directory_that_is_no_repository_gets_no_alternates(cordon, workspace):
    attempts = ["echo /elsewhere >.git/objects/info/alternates"]
    assert run(cordon, workspace, "rw", script="git init -q\n" + successes(attempts)).out == ""


def test_a_subdirectory_is_told_how_to_get_git(cordon, tmp_path):
    top = repository(tmp_path / "the top", {"src/a b/file": "", ".gitignore": "scratch"})
    [line] = run(cordon, top / "src/a b", "branch", *TINY, script="true").err.splitlines()
    assert "only a subdirectory" in line
    flags = shlex.split(line.split(", use ")[1])
    result = cordon("run", *flags, "--", "git", "rev-parse", "--show-prefix")
    assert (result.out, result.err) == ("src/a b/\n", "")

    (top / "scratch").mkdir()
    assert run(cordon, top / "scratch", "ro", *TINY, script="true").err == ""
    assert run(cordon, top / "src", "ro", *TINY, script="true", env={"HOME": str(top)}).err == ""


def test_cordons_own_files_are_safe_in_a_share(cordon, workspace):
    write(workspace, {"settings/cordon/policy.yaml": f"emulation: true # {SECRET}"})
    (workspace / "build/lib").mkdir(parents=True)
    (workspace / "build/lib/cordon").symlink_to(BINARY.parent / "lib/cordon")
    inside = cordon.variant(command=[shutil.copy(BINARY, workspace / "build")])
    attempts = [
        "ls settings/cordon",
        "mv settings other",
        "rm build/cordon",
        "chmod 0 build/cordon",
        "mv build other",
    ]
    script = successes(attempts) + "\ntest -x build/cordon; echo >build/output"
    settings = {"XDG_CONFIG_HOME": str(workspace / "settings")}
    assert run(inside, workspace, "rw", *TINY, *ROOT, script=script, env=settings).out == ""
