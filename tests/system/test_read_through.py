"""Ignored files, which a branch reads from the live directory, change on the host."""

import shutil
import subprocess
from subprocess import PIPE

import pytest
from courier import ask
from harness import TINY, Result, read_until


@pytest.fixture
def build(workspace):
    subprocess.run(["git", "init", "-q", workspace], check=True)
    (workspace / ".gitignore").write_text("build\n")
    (workspace / "build/gone").mkdir(parents=True)
    for name in ("edited", "held", "removed", "gone/file"):
        (workspace / "build" / name).write_text("old\n")
    (workspace / "build/large").write_bytes(b"x" * (16 << 20))
    return workspace / "build"


def test_a_refresh_renews_what_it_names_and_keeps_other_caches(cordon, build):
    sandbox = cordon.create(*TINY, cwd=build.parent)
    script = """cd build; cat * gone/file added new/file >/dev/null 2>&1 || :; exec 3<held
        cached() { awk '/^Cached/ { print $2 }' /proc/meminfo; }
        before=$(cached); echo; read go; exec 3<&-
        test $((before - $(cached))) -lt 8000; cat edited added new/file
        for attempt in $(seq 100); do cat held && break; sleep 0.1; done; ls
        test ! -e removed; test ! -e gone/file"""
    with sandbox.start(script, stdin=PIPE) as process:
        read_until(process.stdout)
        (build / "new").mkdir()
        for name in ("edited", "held", "added", "new/file"):
            (build / name).write_text("new\n")
        (build / "removed").unlink()
        shutil.rmtree(build / "gone")
        names = ("edited", "held", "added", "new", "removed", "gone")
        ask(sandbox, "refresh", *(f"build/{name}" for name in names))
        result = Result.of(process, b"\n")
    assert result.out.split() == ["new"] * 4 + ["added", "edited", "held", "large", "new"], result
    assert result.status == 0, result


def test_a_change_during_a_command_leaves_no_lasting_error(cordon, build):
    sandbox = cordon.create(*TINY, cwd=build.parent)
    script = """ls -l build >/dev/null; echo; read go
        for attempt in $(seq 100); do cat build/edited && break; sleep 0.1; done"""
    with sandbox.start(script, stdin=PIPE) as process:
        read_until(process.stdout)
        (build / "edited").write_text("new and longer\n")
        assert Result.of(process, b"\n").out == "new and longer\n"


def test_writes_through_hard_links_outside_the_project_are_followed(cordon, build, tmp_path):
    (build.parent / "pinned").write_text("old\n")
    (tmp_path / "pinned").hardlink_to(build.parent / "pinned")
    (tmp_path / "through").hardlink_to(build / "edited")
    sandbox = cordon.create(*TINY, cwd=build.parent)
    script = "cat pinned build/edited"
    # Only the second finds nothing new to watch.
    assert [sandbox.shell(script) for _ in range(2)] == ["old\nold\n"] * 2
    (tmp_path / "through").write_text("newer\n")
    assert sandbox.shell(script) == "old\nnewer\n"
    (tmp_path / "pinned").write_text("newer\n")
    assert sandbox.shell(script) == "newer\nnewer\n"


def test_an_ignored_directory_shows_below_one_that_the_sandbox_made(cordon, build):
    project = build.parent
    (project / "old").mkdir()
    (project / "old/deleted").write_text("old\n")
    sandbox = cordon.create(*TINY, cwd=project)
    # A process that stays in the directory keeps the overlay from ever looking it up again.
    sandbox.shell("mkdir app; echo own >app/main; cd app; sleep 1000 >/dev/null 2>&1 &")
    cordon("diff", sandbox.name)
    cordon("apply", sandbox.name)
    for directory in ("app/build", "app/part/build"):
        (project / directory).mkdir(parents=True)
        (project / directory / "made").write_text("host\n")
    assert sandbox.shell("cat app/build/made app/part/build/made") == "host\nhost\n"
    assert cordon("diff", sandbox.name).out == ""

    (project / "app/build/later").write_text("later\n")
    assert sandbox.shell("cat app/build/later; echo own >app/build/own") == "later\n"
    cordon("pause", sandbox.name)
    patch = cordon("diff", sandbox.name).out
    assert "made" not in patch and "later" not in patch, patch
    cordon("resume", sandbox.name)

    sandbox.shell("rm -r app/part/build app/build/made")
    (project / "news").write_text("news\n")
    listed = sandbox.shell("cat news; find app -type f | sort").split()
    assert listed == ["news", "app/build/later", "app/build/own", "app/main"]
    assert sandbox.shell("rm -r old; mv app old; ls old").split() == ["build", "main", "part"]
    cordon("discard", sandbox.name)
    assert sandbox.shell("cat app/main app/build/made") == "own\nhost\n"
