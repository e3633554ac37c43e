"""The project is also at its host path, and git there has the user's preferences."""

import shutil
import subprocess

import pytest
from harness import TINY, Sandbox
from oci_images import Image, directory, file, layout, tar, write_out


@pytest.mark.parametrize("mode", ["branch", "copy", "rw", "ro"])
def test_both_paths_lead_to_one_workspace(cordon, workspace, mode):
    (workspace / "a").write_text("a\n")
    script = f"pwd; cat {workspace}/a; touch {workspace}/b 2>/dev/null; ls"
    result = cordon("run", *TINY, "--mode", mode, "--", "sh", "-c", script, cwd=workspace)
    assert result.out.split() == ["/workspace", "a", "a"] + ["b"] * (mode != "ro")
    assert "only at /workspace" not in result.err


def test_it_follows_the_workspace(cordon, workspace, tmp_path):
    (workspace / "a").write_text("a\n")
    sandbox = cordon.create(*TINY, cwd=workspace)
    sandbox.shell("touch b")
    [fork] = sandbox.fork()
    snapshot = sandbox.snapshot()
    cordon("discard", sandbox)
    assert [each.shell(f"ls {workspace}") for each in (sandbox, fork)] == ["a\n", "a\nb\n"]
    other = shutil.copytree(workspace, tmp_path / "other")
    [name] = cordon("create", "--from", snapshot, "--workspace", other).out.split()
    assert Sandbox(cordon, name).shell(f"ls {other}; test ! -e {workspace}") == "a\nb\n"


def test_it_never_covers_anything(cordon, workspace, tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/mounted").touch()
    mount = f"{tmp_path}/data:{workspace}/data"
    created = cordon("create", *TINY, "--mount", mount, cwd=workspace)
    assert created.err.count("overlaps a mount") == 1
    sandbox = Sandbox(cordon, created.out.strip())
    assert sandbox.shell(f"ls {workspace}/data") == "mounted\n"
    assert "only at" not in cordon("fork", sandbox).err

    taken, private = tmp_path / "taken", tmp_path / "private/project"
    private.mkdir(parents=True)
    taken.mkdir()
    plain = cordon.create(*TINY, "--user", "12345", cwd=workspace)
    plain.shell(f"mkdir -m700 {private.parent} {taken}; touch {taken}/file", "--user", "root")
    snapshot = plain.snapshot()
    for path, reason in ((taken, "has files there"), (private, "may not enter")):
        assert reason in cordon("create", "--from", snapshot, "--workspace", path).err


def test_the_agent_cannot_steer_it_with_a_link(cordon, tmp_path):
    project = tmp_path / "own/project"
    project.mkdir(parents=True)
    sandbox = cordon.create(*TINY, "--user", "12345", cwd=project)
    sandbox.shell(f"mkdir /trusted; chown 12345 {tmp_path} {project.parent}", "--user", "root")
    sandbox.shell(f"cd {tmp_path}; mv own old; mkdir own; ln -s /trusted own/project")
    cordon("discard", sandbox)
    assert sandbox.shell("touch planted; ls /trusted") == ""


def test_a_virtual_environment_works_or_says_why_not(cordon, workspace):
    subprocess.run(
        ["/usr/bin/python3", "-m", "venv", "--without-pip", workspace / ".venv"], check=True
    )
    scripts = {
        ".venv/bin/tool": f"#!{workspace}/.venv/bin/python3\nimport sys\nprint(sys.prefix)\n",
        "windows": "#!/bin/sh\r\n",
    }
    for name, text in scripts.items():
        (workspace / name).write_text(text)
        (workspace / name).chmod(0o755)
    assert cordon("run", "--", ".venv/bin/tool", cwd=workspace).out == f"{workspace}/.venv\n"
    shutil.copy("/bin/true", workspace / "linked")
    tiny = cordon.create(*TINY, cwd=workspace)
    for program, complaint in [
        (".venv/bin/tool", "needs the interpreter /usr/bin/python3,"),
        (".venv/bin/python", "is a link to /usr/bin/python3,"),
        ("./windows", "carriage return"),
        ("./linked", "needs the interpreter /lib"),
    ]:
        assert complaint in tiny.exec(program, status=127).err


def test_git_has_the_users_preferences_and_nothing_else(cordon, workspace, tmp_path):
    home = tmp_path / "home"
    (home / ".config/git").mkdir(parents=True)
    (home / ".config/git/attributes").write_text("*.bat eol=crlf\n")
    (home / "ignores").write_text("*.swp\n")
    (home / "secret").write_text("hunter2\n")
    (home / "work").write_text(
        "[user]\nemail = work@example.com\n[core]\nexcludesFile = ~/ignores\n"
    )
    (home / ".gitconfig").write_text(
        "[user]\nname = A\n[core]\nautocrlf = input\n[http]\nextraHeader = hunter2\n"
        f'[includeIf "gitdir:{workspace}/"]\npath = work\n'
    )
    subprocess.run(["git", "init", "-q", workspace], check=True)
    with (workspace / ".git/config").open("a") as config:
        config.write(f"[core]\nattributesFile = {home}/secret\n")
    script = """! grep -rs hunter2 /run/cordon || exit; git init -q /tmp/r; cd /tmp/r
        for key in user.name user.email core.autocrlf; do git config --system --includes $key; done
        git check-ignore a.swp; git check-attr eol a.bat"""
    result = cordon("run", "--", "sh", "-ec", script, cwd=workspace, env={"HOME": str(home)})
    assert result.out == "A\nwork@example.com\ninput\na.swp\na.bat: eol: crlf\n"


def test_any_image_includes_them_after_its_own(cordon, tmp_path):
    layer = tar(directory("etc"), file("etc/gitconfig", b"[alias]\n\tst = status"))
    cordon("image", "import", write_out(tmp_path / "layout", layout(one=Image(layer))), "with-git")
    with cordon.tidying():
        sandbox = cordon.create("--image", "with-git", "--memory", "128M", "--no-workspace")
        cordon("cp", f"{sandbox}:/etc/gitconfig", tmp_path / "gitconfig")
    cordon("image", "rm", "with-git")
    listed = subprocess.check_output(["git", "config", "-lf", tmp_path / "gitconfig"], text=True)
    assert listed == "alias.st=status\nsafe.directory=*\ninclude.path=/run/cordon/gitconfig\n"
