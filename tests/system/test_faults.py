"""Kills and full disks at each step of an operation. With `-s`, every step is printed."""

import contextlib
import json
import os
import re
import uuid
from subprocess import PIPE

import fault_branches
import fault_operations
import fault_undo
import pytest
from fault_harness import (
    FULL,
    FULL_FOR_MONITOR,
    KILL,
    KILL_MONITOR,
    KILL_WARDEN,
    small_machine,
    sweep,
    trial,
)
from harness import TINY, Result, read_until, wait_until
from orphans import orphan_processes, settled

EVERY_FAULT = (KILL, FULL, KILL_MONITOR, FULL_FOR_MONITOR, KILL_WARDEN)
SWEEPS = {
    "Create": (KILL, FULL),
    "CreateFrom": (KILL_MONITOR, FULL_FOR_MONITOR, KILL_WARDEN),
    "FirstCreate": (KILL, FULL),
    "Run": (KILL,),
    "Snapshot": EVERY_FAULT,
    "CompactingSnapshot": (KILL, FULL),
    "Fork": EVERY_FAULT,
    "Checkpoint": (KILL, FULL, FULL_FOR_MONITOR),
    "CompactingCheckpoint": (KILL, FULL),
    "Pause": (KILL, FULL, KILL_MONITOR),
    "Resume": (KILL, FULL),
    "Flush": (KILL_MONITOR, FULL_FOR_MONITOR),
    "Apply": (KILL, FULL),
    "FirstPin": (KILL, FULL),
    "Sync": (KILL, FULL),
    "Delivery": (KILL_MONITOR, FULL_FOR_MONITOR),
    "Follow": (KILL, FULL),
    "MergingApply": (KILL, FULL),
    "ApplyCommits": (KILL, FULL),
    "Discard": (KILL, FULL),
    "Rollback": (KILL, FULL),
    "Remove": (KILL, FULL),
    "RemoveTree": (KILL, FULL),
    "Collect": (KILL, FULL),
    "UndoApply": (KILL, FULL),
    "UndoCommits": (KILL, FULL),
    "UndoSync": (KILL, FULL),
    "UndoDiscard": (KILL, FULL),
    "UndoRollback": (KILL, FULL),
    "UndoRemove": (KILL, FULL),
    "Pull": (KILL, FULL),
    "RepeatedPull": (KILL, FULL),
    "SnapshotPull": (KILL, FULL),
    "ServiceCreate": (KILL, FULL),
    "ServiceFork": (KILL, FULL),
}


@pytest.fixture(scope="module")
def machine(tmp_path_factory):
    with small_machine(tmp_path_factory.mktemp("faults")) as machine:
        yield machine


@contextlib.contextmanager
def operation(machine, name):
    cordon = machine.cordon
    machine.make_room()
    kind = (vars(fault_operations) | vars(fault_branches) | vars(fault_undo))[name]
    cordon("gc", "--purge")
    with cordon.tidying(), contextlib.closing(kind(machine)) as made:
        yield made
        made.finish()
        assert not settled(lambda: orphan_processes(cordon, *made.daemons))


# The last, and most delicate, steps of each operation.
SAMPLES = {
    "Snapshot": [(KILL, r"link .*/old/machine"), (FULL_FOR_MONITOR, r"write .*live/memory")],
    "Checkpoint": [(KILL, "rename state/history"), (FULL, r"link .*/old/machine")],
    "Create": [(KILL, "rename state/sandboxes")],
    "Resume": [(KILL, r"write socket:\S* #6")],
    "Apply": [(KILL, r"rename \S*/base #3"), (FULL, r"create \.cordon-")],
    "Sync": [(KILL, r"rename \S*/base #3"), (FULL, r"write .*/old/pack")],
    "Discard": [(KILL, "rename .*/old/sandbox.json")],
    "Rollback": [(KILL, r"rename state/undo/\S* #2")],
    "RemoveTree": [(KILL, r"rename state/undo/\S* #2")],
    "Collect": [(KILL, "rename state/staging/N #1")],
    "UndoApply": [(KILL, "rename guest"), (FULL, r"create \.cordon-")],
    "UndoSync": [(KILL, r"rename \S*/base #3")],
    "UndoDiscard": [(KILL, "unlink .*/step.json"), (FULL, r"write .*/old/base.new #2")],
    "UndoRollback": [(KILL, r"rename state/undo/N-N #2")],
    "UndoRemove": [(KILL, r"write state/undo/.*/sandbox.json")],
    "Pull": [(KILL, "rename state/images/roots")],
}


@pytest.mark.parametrize("name", SAMPLES)
def test_sample(machine, name):
    with operation(machine, name) as disturbed:
        for fault, pattern in SAMPLES[name]:
            assert trial(disturbed, fault, re.compile(pattern).search)


@pytest.mark.soak
@pytest.mark.timeout(3600)
@pytest.mark.parametrize(
    ("name", "fault"), [(name, fault) for name in SWEEPS for fault in SWEEPS[name]], ids=str
)
def test_every_step(machine, name, fault):
    with operation(machine, name) as disturbed:
        sweep(disturbed, fault)


WAITING = "waiting to write to the host's disk: No space left on device"
# It writes once it is given a line.
WRITE = "echo; read word; echo $word | dd of={0} conv=fsync 2>/dev/null; cat {0}"


def stall(machine, process):
    read_until(process.stdout)
    machine.fill()
    process.stdin.write(b"word\n")
    process.stdin.flush()
    read_until(process.stderr, f"{WAITING}; it carries on by itself once you make room".encode())


def test_a_guest_waits_for_room_and_then_carries_on(machine):
    with machine.cordon.tidying() as cordon:
        sandbox = cordon.create(*TINY, "--no-workspace")
        with sandbox.start(WRITE.format("/var/tmp/file"), stdin=PIPE) as writer:
            stall(machine, writer)
            assert WAITING in cordon("logs", sandbox).out
            assert WAITING in cordon.refusal("pause", sandbox)
            machine.make_room()
            result = Result.of(writer)
        assert (result.status, result.out) == (0, "word\n")
        log = cordon("logs", sandbox).out
        assert "had to wait" in log and WAITING not in log and "I/O error" not in log

        with sandbox.start(WRITE.format("/var/tmp/other"), stdin=PIPE) as writer:
            stall(machine, writer)
            cordon("rm", "--purge", sandbox)
        machine.make_room()


@pytest.mark.soak
def test_a_run_that_ends_on_a_full_disk_keeps_its_changes(machine):
    (machine.view / "ran").mkdir()
    options = *TINY, "--workspace", machine.disk / "ran", "--name", "ran"
    script = "ls; echo; read word; echo $word >file"
    with machine.cordon.tidying() as cordon:
        with cordon.start("run", *options, "--", "sh", "-c", script, stdin=PIPE) as run:
            stall(machine, run)
            machine.make_room()
            assert Result.of(run).status == 0
        assert "+word" in cordon("diff", "ran").out


@pytest.mark.soak
def test_a_guest_that_waits_for_room_is_stopped_all_the_same(machine):
    with machine.cordon.tidying() as cordon:
        sandbox = cordon.create(*TINY, "--no-workspace")
        sandbox.shell("echo earlier >/var/tmp/kept; sync")
        with sandbox.start(WRITE.format("/var/tmp/file"), stdin=PIPE) as writer:
            stall(machine, writer)
            cordon.on_host(f"kill -TERM {sandbox.monitor()}")
            wait_until(lambda: sandbox.state() == "stopped")
        machine.make_room()
        assert WAITING not in cordon("logs", sandbox).out
        cordon("resume", sandbox)
        assert not machine.holds_a_write()
        assert sandbox.shell("cat /var/tmp/kept") == "earlier\n"


def after_restart(cordon, tmp_path):
    """A Cordon to which the host seems to have restarted."""
    (tmp_path / "boot").write_text(f"{uuid.uuid4()}\n")
    pretend = f'mount --bind {tmp_path}/boot /proc/sys/kernel/random/boot_id; exec "$@"'
    *enter, program = cordon.command
    return cordon.variant(command=[*enter, "unshare", "-m", "sh", "-ec", pretend, "-", program])


def test_a_fork_that_a_power_cut_overtook_is_not_restored(machine, tmp_path):
    with machine.cordon.tidying() as cordon:
        parent = cordon.create(*TINY, "--no-workspace")
        parent.shell("echo saved >/dev/shm/word")
        [child] = parent.fork()
        parent.kill_monitor()
        child.kill_monitor()
        restarted = after_restart(cordon, tmp_path)

        # The child's copy keeps its header and index, but its pages never reach the disk.
        layer = max(child.directory.glob("memory.*"))
        with open(layer, "rb") as whole:
            header = whole.read(4096)
            index_offset = whole.seek(65536 + (128 << 20))
            index = whole.read()
        layer.unlink()
        with open(layer, "wb") as holed:
            holed.write(header)
            holed.seek(index_offset)
            holed.write(index)
        line = restarted.refusal("resume", "--last-saved", child)
        assert "went down" in line and "without --last-saved" in line

        restarted("resume", "--last-saved", parent)
        assert parent.shell("cat /dev/shm/word") == "saved\n"


def test_a_pause_outranks_the_record_of_an_earlier_fork(machine, tmp_path):
    with machine.cordon.tidying() as cordon:
        sandbox = cordon.create(*TINY, "--no-workspace")
        sandbox.fork()
        record = sandbox.directory / "unflushed.json"
        of_the_fork = record.read_bytes()
        sandbox.shell("echo paused >/dev/shm/word")
        cordon("pause", sandbox)
        assert not record.exists()

        # As a monitor that paused by itself leaves it, if the command that tidies up is killed.
        record.write_bytes(of_the_fork)
        after_restart(cordon, tmp_path)("resume", sandbox)
        assert sandbox.shell("cat /dev/shm/word") == "paused\n"


def test_checkpoints_outlast_a_restart_and_give_way_to_a_full_disk(machine, tmp_path):
    with machine.cordon.with_history().tidying() as cordon:
        sandbox = cordon.create(*TINY, "--no-workspace")
        for word in ("first", "second"):
            sandbox.shell(f"echo {word} >/dev/shm/word")
        assert not settled(lambda: orphan_processes(cordon))
        sandbox.kill_monitor()
        after_restart(cordon, tmp_path)("resume", "--last-saved", sandbox)

        space = os.statvfs(machine.view)
        assert machine.resize(f"size={(space.f_blocks - space.f_bfree + 64) * space.f_frsize}")
        assert sandbox.shell("cat /dev/shm/word") == "second\n"
        assert not settled(lambda: orphan_processes(cordon))
        listing = cordon("history", sandbox, "--json")
        machine.make_room()
        assert "the disk is nearly full" in listing.err
        left = [each["checkpoint"] for each in json.loads(listing.out)]
        assert "@2" in left and "@3" not in left
        sandbox.shell("true")
        assert cordon.json("history", sandbox)[-1]["checkpoint"] == "@4"
