"""A branched workspace through a sandbox's life. What diff and apply make of it is elsewhere."""

import json
import shutil
import struct
from subprocess import PIPE

import pytest
import xxhash
from harness import TINY, wait_until

both_modes = pytest.mark.parametrize("mode", ["branch", "copy"])


@pytest.fixture
def project(workspace):
    (workspace / "src").mkdir()
    (workspace / "src/main.c").write_text("original\n")
    (workspace / "notes").write_text("notes\n")
    (workspace / ".gitignore").write_text("ignored\n")
    (workspace / "ignored").write_text("ignored\n")
    (workspace / "link").symlink_to("notes")
    (workspace / "tool").write_text("#!/bin/sh\necho tool\n")
    (workspace / "tool").chmod(0o755)
    return workspace


def everything_about(directory):
    """Changes if anything under `directory` is written, even with the same bytes."""
    return {
        path: (status.st_ino, status.st_mode, status.st_size, status.st_ctime_ns)
        for path in [directory, *directory.rglob("*")]
        for status in [path.lstat()]
    }


def branch_of(cordon, project, mode="branch", *flags):
    return cordon.create(*TINY, "--workspace", project, "--mode", mode, *flags)


def test_run_branches_by_default_and_keeps_its_changes(cordon, project):
    before = everything_about(project)
    script = "cat link ignored; ./tool; echo new >notes; rm -r src; mkdir out; exit 3"
    result = cordon("run", *TINY, "--", "sh", "-c", script, cwd=project, status=3)
    assert result.out == "notes\nignored\ntool\n"
    assert everything_about(project) == before

    [(name, kept)] = cordon.sandboxes().items()
    assert f"cordon diff {name}\n" in result.err and f"cordon apply {name}\n" in result.err
    assert kept["state"] == "stopped"
    assert kept["expires"] - kept["created"] == pytest.approx(7 * 86400, abs=600)
    assert not list((cordon.home / "sandboxes" / name).rglob("memory.*"))
    cordon("gc")
    assert "+new\n" in cordon("diff", name).out
    cordon("apply", name)
    assert (project / "notes").read_text() == "new\n"
    assert not (project / "src").exists()
    cordon("rm", name)


def test_run_keeps_nothing_without_changes_or_with_rm(cordon, project):
    assert cordon("run", *TINY, "--", "cat", "notes", cwd=project).err == ""
    assert cordon("run", *TINY, "--rm", "--", "rm", "notes", cwd=project).err == ""
    assert cordon.sandboxes() == {}
    assert (project / "notes").exists()


def test_a_runs_changes_go_when_discarded_but_not_when_expired(cordon, project):
    for name in ("discarded", "expired"):
        cordon("run", *TINY, "--name", name, "--", "touch", "new", cwd=project)
    cordon("discard", "discarded")
    record = cordon.home / "sandboxes/expired/sandbox.json"
    record.write_text(json.dumps(json.loads(record.read_text()) | {"expires": 1}))
    assert cordon.json("gc")["kept"] == ["expired"]
    assert cordon.sandboxes().keys() == {"expired"}


def test_run_keeps_what_was_synced_before_a_panic(cordon, project):
    script = "echo saved >notes; sync; echo c >/proc/sysrq-trigger"
    flags = ("--name", "crashed", "--user", "root")
    result = cordon("run", *TINY, *flags, "--", "sh", "-c", script, cwd=project, status=125)
    assert "panicked" in result.err and "cordon diff crashed" in result.err
    shown = cordon("diff", "crashed", "--doubtful")
    assert "+saved\n" in shown.out and "crashed" in shown.err


HOLDER = """
import mmap, os
appended = open("notes", "a", buffering=1)
deleted = open("src/main.c")
os.remove("src/main.c")
source = open("ignored", "r+b")
mapped = mmap.mmap(source.fileno(), 0)
os.mkfifo("/tmp/go")
with open("/tmp/go") as go:
    word = go.read().strip()
appended.write(word + "\\n")
mapped[:3] = word.encode()
with open("result.part", "w") as result:
    result.write(deleted.read())
os.rename("result.part", "result")
"""


@both_modes
def test_forks_and_rollbacks_carry_open_deleted_and_mapped_files(cordon, project, mode):
    before = everything_about(project)
    parent = cordon.create("--workspace", project, "--mode", mode)
    parent.exec("python3", "-c", HOLDER, flags=["--detach"])
    parent.shell("until [ -p /tmp/go ]; do sleep 0.1; done")
    snapshot = parent.snapshot()

    def finish(sandbox, word):
        wait = "until [ -e result ]; do sleep 0.1; done"
        seen = sandbox.shell(f"echo {word} >/tmp/go; {wait}; cat result notes ignored; ls src")
        assert seen == f"original\nnotes\n{word}\n{word}ored\n"

    for sandbox, word in zip([*parent.fork("-n", 2), parent], ["one", "two", "old"], strict=True):
        finish(sandbox, word)
    cordon("rollback", parent, snapshot)
    finish(parent, "new")
    assert everything_about(project) == before


def test_a_base_that_moves_is_named_once_and_seen_whole(cordon, project):
    (project / "large").write_bytes(b"a" * 300_000)
    sandbox = branch_of(cordon, project)
    sandbox.shell("head -c 10 large; cat notes tool; ls src; test ! -e late; echo mine >ignored")
    (project / "large").write_bytes(b"b" * 500_000)
    (project / "notes").unlink()
    (project / "late").write_text("late\n")
    (project / "src/added.c").touch()
    (project / "tool.new").write_text("replaced\n")
    (project / "tool.new").replace(project / "tool")

    script = "tr -d b <large; wc -c <large; ls src; cat late tool ignored; test ! -e notes"
    result = sandbox.exec("sh", "-ec", script)
    assert result.out == "500000\nadded.c\nmain.c\nlate\nreplaced\nmine\n"
    assert "large, late, notes, src/added.c, tool;" in result.err
    assert sandbox.exec("true").err == ""

    (project / "late").unlink()
    sandbox.shell("test ! -e late")


def test_a_walk_has_the_directories_ahead_of_it_listed(cordon, project):
    for number in range(640):
        path = project / ("a" if number < 40 else "b") / f"{number:03}"
        path.parent.mkdir(exist_ok=True)
        path.write_text("x" * number)
    sandbox = branch_of(cordon, project)

    def inodes():
        return int(sandbox.shell("cat /proc/sys/fs/inode-nr").split()[0])

    before = inodes()
    sandbox.exec("stat", *(f"a/{number:03}" for number in range(40)))
    wait_until(lambda: inodes() > before + 600)
    assert sandbox.shell("stat -c %s b/*").split() == [str(size) for size in range(40, 640)]


def forged_record(path, mode=0):
    entry = struct.pack("<IBI40xI", 0xB500E1, 1, mode, len(path) + 1) + path.encode() + b"\0"
    return entry + struct.pack("<Q", xxhash.xxh3_64_intdigest(entry)) + b"\n"


def test_a_forged_baseline_learns_nothing_of_denied_paths(cordon, project):
    (project / ".gitignore").write_text("secrets/\nsrc/\n")
    (project / "secrets").mkdir()
    (project / "secrets/key").touch()
    (project / "src/secret.pem").touch()
    sandbox = branch_of(
        cordon, project, "branch", "--deny-path", "/secrets", "--deny-path", "*.pem"
    )
    with open(sandbox.directory / "baseline", "ab") as baseline:
        for missing in "src/main.c", "src/secret.pem", "secrets/key", "src/../secrets/key":
            baseline.write(forged_record(missing))
        for directory in "secrets", "src", "src/.":
            baseline.write(forged_record(directory, (project / directory).stat().st_mode))

    sandbox.shell("true")
    # The guest is told of nothing that is not in this list.
    told = (sandbox.directory / "moved").read_bytes()
    assert b"src/main.c" in told and b"secret" not in told


def test_a_resumed_sandbox_follows_the_host(cordon, project):
    sandbox = branch_of(cordon, project)
    sandbox.shell("cat notes")
    cordon("pause", sandbox)
    (project / "notes").write_text("edited while paused\n")
    cordon("resume", sandbox)
    assert sandbox.shell("cat notes") == "edited while paused\n"


def test_a_file_that_is_read_through_is_never_a_mixture(cordon, project):
    size = 65 << 20
    (project / "large").write_bytes(b"a" * size)
    sandbox = branch_of(cordon, project)
    script = "exec 3<large; head -c 4096 <&3 | tail -c 1; echo; read go; cat <&3"
    with sandbox.start(script, stdin=PIPE) as reader:
        assert reader.stdout.readline() == b"a\n"
        with open(project / "large", "r+b") as large:
            large.write(b"b" * size)
        rest, _ = reader.communicate(b"go\n", timeout=120)
    assert reader.returncode != 0
    assert b"b" not in rest
    assert sandbox.shell("head -c 3 large") == "bbb"


@both_modes
@pytest.mark.parametrize("state", ["running", "paused", "killed"])
def test_discard_and_rm_in_every_state(cordon, project, mode, state):
    sandbox = branch_of(cordon, project, mode)
    sandbox.shell("echo changed >notes; rm tool; echo kept >/tmp/outside")
    if state == "paused":
        cordon("pause", sandbox)
    elif state == "killed":
        sandbox.shell("sync")
        sandbox.kill_monitor()
    assert "pass -f" in cordon.refusal("rm", sandbox)
    cordon("discard", sandbox)
    cordon("resume", sandbox)
    assert sandbox.shell("cat notes /tmp/outside; ./tool") == "notes\nkept\ntool\n"
    cordon("rm", sandbox)


def test_the_helper_reads_a_paused_branch_without_running_the_agent(cordon, project, tmp_path):
    witness = tmp_path / "witness"
    witness.mkdir()
    sandbox = branch_of(cordon, project, "branch", "--mount", f"{witness}:/witness:rw")
    sandbox.shell("echo unsynced >notes")
    sandbox.shell("while :; do echo >>/witness/ticks; sleep 0.05; done", "--detach")
    wait_until((witness / "ticks").exists)
    cordon("pause", sandbox)
    ticks = (witness / "ticks").stat().st_size
    assert "+unsynced\n" in cordon("diff", sandbox).out
    assert (witness / "ticks").stat().st_size == ticks
    assert sandbox.state() == "paused"
    cordon("resume", sandbox)
    sandbox.shell("echo later >notes")
    assert "+later\n" in cordon("diff", sandbox).out


def test_only_a_branch_can_be_discarded(cordon, project):
    assert "has no branch" in cordon.refusal("discard", branch_of(cordon, project, "ro"))


def test_a_copy_does_not_follow_the_host(cordon, project):
    sandbox = branch_of(cordon, project, "copy")
    (project / "notes").write_text("edited\n")
    result = sandbox.exec("sh", "-ec", "cat link; ./tool")
    assert (result.out, result.err) == ("notes\ntool\n", "")
    assert branch_of(cordon, project, "copy").shell("cat notes") == "edited\n"


def test_an_export_carries_the_base(cordon, project, tmp_path):
    sandbox = branch_of(cordon, project, "copy")
    sandbox.shell("cat notes; echo mine >new")
    cordon("snapshot", "export", sandbox.snapshot("experiment"), tmp_path / "archive")
    cordon("snapshot", "rm", "experiment")
    cordon("rm", "--purge", sandbox)
    cordon("gc")
    shutil.rmtree(project)

    cordon("snapshot", "import", tmp_path / "archive")
    cordon("gc")
    clone = cordon.create("--from", "experiment")
    assert clone.shell("cat link src/main.c new; ./tool") == "notes\noriginal\nmine\ntool\n"


def test_an_imported_branch_is_granted_no_directory(cordon, project, tmp_path):
    sandbox = branch_of(cordon, project)
    sandbox.shell("cat notes; echo mine >new")
    cordon("snapshot", "export", sandbox.snapshot(), tmp_path / "archive")
    cordon("snapshot", "import", tmp_path / "archive", "foreign")
    assert "--workspace" in cordon.refusal("create", "--from", "foreign")

    elsewhere = shutil.copytree(project, tmp_path / "elsewhere", symlinks=True)
    (elsewhere / "notes").write_text("another checkout\n")
    clone = cordon.create("--from", "foreign", "--workspace", elsewhere)
    assert clone.shell("cat notes new") == "notes\nmine\n"
    cordon("sync", clone)
    assert clone.shell("cat notes new") == "another checkout\nmine\n"
