"""Credentials that git does not track stay out of a sandbox, unless they are revealed."""

import re

import pytest
from harness import TINY, Sandbox
from projects import changes, commit_all, git, make_repository
from released import released

SECRET = "dummy-hunter2"
KEY = "-----BEGIN PRIVATE KEY-----\n{}\n"
HIDDEN = {
    ".env": f"A={SECRET}\n",
    "a/b/c/.env.local": f"A={SECRET}\n",
    "a/site.pem": KEY.format(SECRET),
    "build/.npmrc": f"_authToken={SECRET}\n",
    ".git/git-crypt/keys/default": SECRET,
}
VISIBLE = {
    ".env.example": "A=\n",
    "ca.pem": "-----BEGIN CERTIFICATE-----\n",
    "node_modules/a/test/key.pem": KEY.format("test"),
}
# It lists each file that gives the secret away.
SEARCH = f"grep -rl {SECRET} /workspace /data 2>/dev/null || true"


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


@pytest.fixture
def project(workspace):
    write(workspace, {".gitignore": "build\nnode_modules\n", ".env.test": "A=committed\n"})
    make_repository(workspace)
    (workspace / "a").unlink()
    commit_all(workspace, "second")
    write(workspace, HIDDEN | VISIBLE | {".env.test": "A=edited\n"})
    git(workspace, "remote", "add", "origin", f"https://me:{SECRET}@git.test/a")
    git(workspace, "config", "http.extraHeader", f"Authorization: Bearer {SECRET}")
    return workspace


def stored(directory):
    return any(SECRET.encode() in pack.read_bytes() for pack in directory.glob("pack.*"))


@pytest.mark.parametrize("mode", ["branch", "copy", "rw", "ro"])
def test_they_are_hidden_and_named_in_every_mode_and_mount(cordon, project, tmp_path, mode):
    write(tmp_path / "data", {".aws/credentials": SECRET})
    flags = ("--workspace", project, "--mode", mode, "--mount", f"{tmp_path}/data:/data")
    created = cordon("create", *TINY, *flags)
    box = Sandbox(cordon, created.out.strip())
    [line] = [line for line in created.err.splitlines() if "--reveal GLOB" in line]
    named = re.split(", (?:the tokens in )?", line.split(": ")[2].split(";")[0])
    assert set(named) == {*HIDDEN, "/data/.aws/credentials", ".git/config"}

    assert box.shell(SEARCH) == ""
    assert (
        box.shell(f"cat {' '.join(VISIBLE)} .env.test") == "".join(VISIBLE.values()) + "A=edited\n"
    )
    assert "url = https://git.test/a" in box.shell("cat .git/config")

    write(project, {"a/later.env": SECRET, "build/id_rsa": SECRET, "a/later": ""})
    if mode == "copy":
        assert "a/later.env" in cordon("sync", box).err
    later = box.exec("sh", "-c", f"cat a/later a/later.env build/id_rsa; {SEARCH}")
    assert later.out == "" and (mode == "copy" or "--reveal" in later.err)
    assert not stored(box.directory)


def test_they_can_be_revealed_one_by_one(cordon, project):
    flags = (*TINY, "--workspace", project, "--reveal", ".env", "--reveal", "/.git/config")
    for mode in ("branch", "ro"):
        found = cordon("run", *flags, "--mode", mode, "--", "sh", "-c", SEARCH)
        assert sorted(found.out.split()) == ["/workspace/.env", "/workspace/.git/config"]
        assert "a/site.pem" in found.err
    # The project's latest pin has them now.
    assert cordon("run", *TINY, "--workspace", project, "--", "sh", "-c", SEARCH).out == ""
    report = cordon.json("policy", *flags)
    assert set(report["hidden_credentials"]) == HIDDEN.keys() - {".env"}
    assert report["secret_files"] == [".env", ".env.test", ".git/config"]


def test_a_guest_that_writes_cannot_replace_one_or_have_it_tracked(cordon, project):
    box = cordon.create("--workspace", project, "--mode", "rw")
    denied = box.exec("sh", "-c", "echo >.env || mv b .env || mv a moved || rm -r a", status=1)
    assert "start the sandbox with --reveal /.env" in denied.err
    box.shell(
        """blob=$(echo A=forged | git hash-object -w --stdin)
           git update-index --add --cacheinfo 100644,$blob,.env
           git commit -qm forged
           echo A=own >own.env"""
    )
    box.cycle()
    assert box.shell("cat own.env; git remote get-url origin") == "A=own\nhttps://git.test/a\n"
    box.kill_monitor()
    cordon("resume", box)
    assert box.shell("cat own.env") == "A=own\n"
    assert all((project / name).read_text() == text for name, text in HIDDEN.items())
    cordon("rm", "--force", "--purge", box)

    moved = project.rename(project.with_name("moved"))
    script = f"{SEARCH}; cat .env.test; git status --short -uno"
    for mode in ("rw", "branch"):
        result = cordon(
            "run", "--rm", "--workspace", moved, "--mode", mode, "--", "sh", "-c", script
        )
        assert result.out == "A=edited\n M .env.test\n"


def test_apply_never_replaces_or_removes_one(cordon, project):
    box = cordon.create("--workspace", project)
    box.shell(
        """echo A=own | tee .env build/.npmrc new.env >.env.test; rm -r a
           git add .env; git commit -qm own"""
    )
    assert changes(cordon, box, "--ignored").keys() == {"new.env", ".env.test", "a/b/c"}
    assert SECRET not in cordon("diff", box, "--ignored").out
    assert "hidden credential" in cordon("apply", box, "--git-branch", "own", status=1).err
    applied = cordon("apply", box, "--force", "--ignored")
    assert re.search(r"left out.* \.env\b.*hidden credential", applied.err)
    assert all((project / name).read_text() == text for name, text in HIDDEN.items())

    cordon("sync", box)
    assert box.shell(f"cat .env new.env .env.test; {SEARCH}") == "A=own\n" * 3
    assert (project / "new.env").read_text() == "A=own\n" and not stored(box.directory)


def test_a_clone_does_not_inherit_what_the_last_release_pinned(cordon, project):
    old = released(cordon).create(*TINY, "--workspace", project)
    assert old.shell("cat .env") == HIDDEN[".env"]
    old.cordon("pause", old)
    box = Sandbox(cordon, old.name)
    cordon("resume", box)
    [fork] = box.fork()
    assert fork.shell(SEARCH) == "" and not stored(fork.directory)
    assert changes(cordon, fork) == changes(cordon, box) == {}


def test_a_grant_that_is_taken_back_is_gone_at_the_next_start(cordon, project, tmp_path):
    settings = tmp_path / "settings"
    write(settings, {"cordon/policy.yaml": "paths: {reveal: '*'}"})
    cordon = cordon.variant(environment=cordon.environment | {"XDG_CONFIG_HOME": str(settings)})
    box = cordon.create(*TINY, "--workspace", project)
    write(project, {"synced.env": SECRET})
    assert {"/workspace/.env", "/workspace/synced.env"} <= set(box.shell(SEARCH).split())
    write(settings, {"cordon/policy.yaml": "paths: {reveal: []}"})
    box.cycle()
    assert box.shell(SEARCH) == "" and changes(cordon, box) == {}


def test_a_credential_that_is_unstaged_again_leaves_the_sandbox(cordon, workspace):
    make_repository(workspace)
    (workspace / ".env").write_text("A=dummy\n")
    git(workspace, "add", ".env")
    box = cordon.create(*TINY, "--workspace", workspace)
    box.shell("test -e .env")
    git(workspace, "reset", "-q")
    box.shell("test ! -e .env")
    assert cordon("diff", box).data == b"" and (workspace / ".env").exists()
