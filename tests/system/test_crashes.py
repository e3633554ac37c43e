"""What a branch holds after its monitor is killed, and what diff and apply say of it."""

import os
import random
import time
from subprocess import PIPE

import pytest
from harness import TINY, read_until, wait_until
from projects import git, make_repository, populate


def disk_holds(sandbox, text):
    """Whether the open layer of the branch's disk has these bytes. Holes are passed over."""
    for path in sandbox.directory.glob("live/branch.*"):
        with path.open("rb", buffering=0) as layer:
            try:
                while True:
                    start = layer.seek(layer.tell(), os.SEEK_DATA)
                    end = layer.seek(start, os.SEEK_HOLE)
                    if text in os.pread(layer.fileno(), end - start, start):
                        return True
            except OSError:
                continue
    return False


def await_flush(sandbox):
    """Flushes follow one another, so the second word proves that the first one's has ended."""
    for _ in range(2):
        word = os.urandom(8).hex()
        sandbox.shell(f"echo {word} >.flushed")
        wait_until(lambda word=word: disk_holds(sandbox, word.encode()))


def review(cordon, sandbox, *flags):
    report = cordon.json("diff", sandbox, *flags)
    changed = {change["path"] for change in report["changes"]} - {".flushed"}
    return changed, set(report["doubtful"]["paths"]) - {".flushed"}, report["crashed"]


def test_finished_work_survives_and_unfinished_work_is_left_out(cordon, workspace):
    populate(workspace, "done", "emptied", "gone", "half")
    sandbox = cordon.create(*TINY, "--workspace", workspace)
    sandbox.shell("echo new >done; rm gone")
    with sandbox.start("exec 3>emptied 4>half; echo part >&4; echo; sleep 600") as writer:
        read_until(writer.stdout)
        await_flush(sandbox)
        sandbox.kill_monitor()

    assert review(cordon, sandbox) == ({"done", "gone"}, {"emptied", "half"}, True)
    applied = cordon("apply", sandbox)
    assert "crashed" in applied.err and "doubtful: emptied" in applied.err
    assert "--doubtful" in cordon.refusal("apply", sandbox, "half")
    texts = {name: (workspace / name).read_text() for name in ("done", "emptied", "half")}
    assert texts == {"done": "new\n", "emptied": "emptied\n", "half": "half\n"}

    cordon("resume", sandbox)
    sandbox.shell("chmod +x emptied; chmod -x emptied")
    await_flush(sandbox)
    assert review(cordon, sandbox) == (set(), {"emptied", "half"}, True)
    (workspace / "half").write_text("the user's\n")
    assert "half written" in cordon.refusal("sync", sandbox)
    (workspace / "half").write_text("half\n")

    sandbox.shell("echo again >emptied")
    assert review(cordon, sandbox) == ({"emptied"}, {"half"}, True)
    assert f"`cordon diff {sandbox} --doubtful` again" in cordon.refusal(
        "apply", sandbox, "--doubtful"
    )
    assert review(cordon, sandbox, "--doubtful") == ({"emptied", "half"}, set(), True)
    cordon("apply", sandbox, "--doubtful")
    assert (workspace / "half").read_text() == "part\n"
    assert review(cordon, sandbox) == (set(), set(), False)


def test_a_long_command_is_flushed_as_it_goes(cordon, workspace):
    sandbox = cordon.create(*TINY, "--workspace", workspace)
    # Or Linux would get round to it by itself.
    sandbox.shell("echo 0 >/proc/sys/vm/dirty_writeback_centisecs", "--user", "root")
    script = "exec 3>log; while read word; do echo $word >&3; done"
    with sandbox.start(script, stdin=PIPE) as writer:
        for _ in range(2):
            word = os.urandom(8).hex().encode()
            writer.stdin.write(word + b"\n")
            writer.stdin.flush()
            wait_until(lambda word=word: disk_holds(sandbox, word))


# Each version of a file has one number in all its lines, and a last line.
CHURN = """
    write() { yes $1 | head -n 3000; echo end; }
    n=0; echo
    while :; do
        n=$((n + 1))
        write $n >truncated
        write $n >new$((n % 5)).tmp; mv new$((n % 5)).tmp renamed
        (printf '%08d\\n' $n; sleep 0.1; printf '%08d\\n' $n) 1<>in-place
        (echo $n; sleep 0.2; echo end) >slow
        sh -c 'sleep 0 &'
    done
"""
KILLS = 10 if os.environ.get("CORDON_LONG_TESTS") else 1


@pytest.mark.parametrize("seed", range(KILLS))
def test_no_torn_file_is_applied_whenever_the_monitor_is_killed(cordon, workspace, seed):
    names = ("truncated", "renamed", "slow")
    for name in names:
        (workspace / name).write_text("0\nend\n")
    (workspace / "in-place").write_text("00000000\n" * 2)
    sandbox = cordon.create(*TINY, "--workspace", workspace)
    with sandbox.start(CHURN) as writer:
        read_until(writer.stdout)
        time.sleep(random.Random(seed).uniform(0.5, 4))
        sandbox.kill_monitor()
    assert "crashed" in cordon("apply", sandbox).err
    for path in (*(workspace / name for name in names), *workspace.glob("*.tmp")):
        lines = path.read_text().splitlines()
        assert lines[-1:] == ["end"] and len(set(lines)) == 2, path
    first, second = (workspace / "in-place").read_text().splitlines()
    assert first == second


def test_commits_survive_a_crash_during_later_ones(cordon, workspace):
    make_repository(workspace)
    sandbox = cordon.create("--workspace", workspace)
    sandbox.shell("echo safe >b; git commit -qam safe")
    await_flush(sandbox)
    # Syncing the directory commits the journal, and so leaves git's newest files empty.
    script = "while :; do echo more >>a; git commit -qam more; sync .; echo; done"
    with sandbox.start(script) as writer:
        read_until(writer.stdout)
        sandbox.kill_monitor()
    assert "crashed" in cordon("apply", sandbox, "--git-branch", "kept").err
    assert "safe" in git(workspace, "log", "--format=%s", "kept").split()
