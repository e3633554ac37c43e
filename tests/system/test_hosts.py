"""Other hosts than the usual: Cordon beside its monitors, overlayfs, a full disk, an ordinary user.

Where KVM is emulated, `native` runs the front end on the emulated host too. That is the only way
to reach the code that a machine with KVM runs.
"""

import contextlib
import os
import shutil
import tempfile
import time
from pathlib import Path
from subprocess import PIPE

import pytest
from harness import BINARY, PATIENCE, TINY, Cordon, accelerator, read_until, wait_until

BARE = (*TINY, "--no-workspace")
NOBODY = 65534


@contextlib.contextmanager
def natively(cordon, home, mounting):
    """A Cordon on KVM, whose state directory the script `mounting` makes in a namespace."""
    hold = f"unshare -Urm sh -ec '{mounting}; echo $$; cat'"
    with cordon.start_on_host(hold, stdin=PIPE) as holder:
        process = read_until(holder.stdout).decode().strip()
        enter = ["nsenter", "-t", process, "-U", "-m", "--preserve-credentials"]
        settings = ["env", f"CORDON_HOME={home}", "CORDON_ACCEL=kvm"]
        prefix = [*cordon.host_prefix(), *enter, *settings]
        inside = cordon.variant(command=[*prefix, BINARY], home=home)
        shell = cordon.variant(command=[*prefix, "sh", "-ec"])
        inside.shell = lambda script: shell(f"cd {home}; {script}").out
        with inside.tidying():
            yield inside
        holder.stdin.close()


@pytest.fixture(scope="module")
def native(module_cordon, tmp_path_factory):
    """Its state directory is a small filesystem."""
    home = tmp_path_factory.mktemp("native")
    mounting = f"mount -t tmpfs -o size=192M,mode=700 state {home}"
    with natively(module_cordon, home, mounting) as inside:
        yield inside


@pytest.fixture(scope="module")
def overlaid(module_cordon, tmp_path_factory):
    """Its state directory is on overlayfs, as in a container."""
    root = tmp_path_factory.mktemp("overlaid")
    mounting = f"""mount -t tmpfs layers {root}; cd {root}; mkdir lower upper work state
        mount -t overlay -o lowerdir=lower,upperdir=upper,workdir=work,userxattr state state"""
    with natively(module_cordon, root / "state", mounting) as inside:
        assert inside.shell("stat -f -c %T .") == "overlayfs\n"
        yield inside


def test_state_on_overlayfs(overlaid):
    sandbox = overlaid.create(*BARE)
    assert sandbox.state() == "running"
    assert overlaid.shell(f"flock -ns sandboxes/{sandbox}/monitor.lock true || echo held")
    sandbox.shell("echo old >/dev/shm/word")
    sandbox.snapshot("old")
    sandbox.shell("echo new >/dev/shm/word")
    overlaid("rollback", sandbox, "old")
    overlaid("pause", sandbox)
    assert sandbox.state() == "paused"
    overlaid("resume", sandbox)
    assert sandbox.shell("cat /dev/shm/word; echo kept >/var/tmp/file; sync") == "old\n"

    overlaid.shell(f"kill -KILL $(cat sandboxes/{sandbox}/monitor.lock)")
    wait_until(lambda: sandbox.state() == "stopped")
    overlaid("resume", sandbox)
    assert sandbox.shell("cat /var/tmp/file") == "kept\n"


def test_snapshot_in_a_containers_image(overlaid):
    sandbox = overlaid.create(*BARE)
    sandbox.shell("echo kept >/dev/shm/word")
    sandbox.snapshot("baked")
    overlaid.shell("""cd ..; mkdir image top scratch container; cp -a state/snapshots image
        mount -t overlay -o lowerdir=image,upperdir=top,workdir=scratch,userxattr x container""")
    home = overlaid.home.parent / "container"
    container = overlaid.variant(command=[*overlaid.command[:-1], f"CORDON_HOME={home}", BINARY])
    with container.tidying():
        assert container.create("--from", "baked").shell("cat /dev/shm/word") == "kept\n"
        assert "container's image" in container.refusal("snapshot", "rm", "baked")


def test_monitor_without_its_locks_still_counts(overlaid):
    sandbox = overlaid.create(*BARE)
    sandbox.shell("echo kept >/dev/shm/word")
    warden = int(
        overlaid.shell(f"cd sandboxes/{sandbox}; cat monitor.lock; rm *.lock live/running")
    )
    assert sandbox.state() == "running"
    overlaid("resume", sandbox)
    assert sandbox.shell("cat /dev/shm/word") == "kept\n"
    overlaid("rm", "--purge", sandbox)
    wait_until(lambda: not overlaid.shell(f"cat /proc/{warden}/cmdline || :"))


def test_deleting_the_lock_file_starts_no_second_monitor(cordon):
    sandbox = cordon.create(*BARE)
    sandbox.shell("echo kept >/dev/shm/word")
    jailed = sandbox.jailed()
    held = cordon.on_host(f"readlink /proc/{jailed}/fd/*")
    assert "live/running" in held and "monitor.lock" not in held
    (sandbox.directory / "monitor.lock").unlink()
    assert sandbox.state() == "running"
    cordon("resume", sandbox)
    assert not (sandbox.directory / "monitor.lock").exists()
    sandbox.cycle()
    assert sandbox.jailed() != jailed and sandbox.shell("cat /dev/shm/word") == "kept\n"


def test_life_of_a_sandbox(native):
    result = native("run", *BARE, "--", "sh", "-c", "cat; exit 3", input=b"hello", status=3)
    assert result.out == "hello"
    parent = native.create(*BARE)
    parent.shell("echo kept >/dev/shm/file")
    parent.cycle()
    [clone] = parent.fork()
    assert clone.shell("cat /dev/shm/file") == "kept\n"
    assert native.sandboxes()[clone.name]["accel"] == "kvm"
    native("rm", "--tree", parent)


def test_killed_run_leaves_no_process_or_file(native):
    command = f"echo $$; exec {BINARY} run {' '.join(BARE)} -- sh -c 'echo; sleep 600'"
    with native.variant(command=[*native.command[:-1], "sh", "-c"]).start(command) as process:
        caller = int(read_until(process.stdout))
        read_until(process.stdout)
        [monitor] = native.shell("cat sandboxes/*/monitor.lock").split()
        native.shell(f"kill -KILL {caller}")
        wait_until(lambda: not native.shell("find sandboxes staging -mindepth 1"))
    wait_until(lambda: not native.shell(f"cat /proc/{monitor}/cmdline || :"))


def test_monitor_that_does_not_answer_is_killed_by_rm(native):
    sandbox = native.create(*BARE)
    monitor = int(native.shell(f"cat sandboxes/{sandbox}/monitor.lock"))
    native.shell(f"kill -STOP {monitor}")
    native("rm", sandbox)
    wait_until(lambda: not native.shell(f"cat /proc/{monitor}/cmdline || :"))


def test_full_disk_in_mid_save_loses_nothing(native):
    sandbox = native.create(*BARE)
    sandbox.shell("echo old >/dev/shm/word")
    sandbox.snapshot("old")
    fill = "dd if=/dev/urandom of=/dev/shm/file bs=1M count=8; echo new >/dev/shm/word"
    check = "cat /dev/shm/word; md5sum </dev/shm/file"
    expected = sandbox.shell(f"{fill}; {check}")

    native.shell("fallocate -l $(($(df -k --output=avail . | tail -n 1) - 2048))K filler")
    for command in (["snapshot", "create", sandbox, "new"], ["pause", sandbox], ["fork", sandbox]):
        line = native.refusal(*command)
        assert "No space left" in line and "still running" in line
    assert sandbox.shell(check) == expected
    assert list(native.snapshots()) == ["old"]

    native.shell("rm filler")
    assert native.create("--from", "old").shell("cat /dev/shm/word") == "old\n"
    assert native.create("--from", sandbox.snapshot()).shell(check) == expected


@pytest.fixture
def ordinary():
    """A Cordon that is not run by root, with a copy of the installation that it can read."""
    with tempfile.TemporaryDirectory() as directory:
        root = Path(directory)
        unneeded = shutil.ignore_patterns("base.erofs")
        shutil.copytree(BINARY.parent / "lib", root / "lib", ignore=unneeded)
        other = Cordon(root)
        other.command = [shutil.copy(BINARY, root)]
        if os.getuid() == 0:
            for path in (root, *root.rglob("*")):
                os.chown(path, NOBODY, NOBODY)
            kvm = accelerator() == "kvm"
            groups = f"--groups={os.stat('/dev/kvm').st_gid}" if kvm else "--clear-groups"
            other.command[:0] = ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", groups]
        try:
            with other.tidying():
                yield other
        finally:
            other("emulate", "--stop", "--force")


def test_ordinary_user_needs_no_privilege(ordinary):
    parent = ordinary.create(*TINY, "--mode", "rw")
    parent.shell("echo kept >/dev/shm/file")
    parent.cycle()
    clone = ordinary.create("--from", parent.snapshot(), "--share-workspace")
    clone.shell("cp /dev/shm/file made", "--user", "root")
    made = ordinary.directory / "made"
    assert (made.read_text(), made.stat().st_uid) == ("kept\n", os.getuid() or NOBODY)


def test_guest_follows_a_jump_of_the_hosts_clock(tmp_path):
    """As after a sleep. The clock that jumps is that of an emulated host of this test's own."""
    cordon = Cordon(tmp_path)
    cordon.environment["CORDON_ACCEL"] = "emulated"
    later = int(time.time()) + 86400
    try:
        sandbox = cordon.create(*BARE)
        with sandbox.start(
            f"echo; until [ $(date +%s) -ge {later} ]; do sleep 0.1; done"
        ) as waiter:
            read_until(waiter.stdout)
            # Again and again, because that host puts its own clock right from time to time.
            jump = f"while date -s @{later} >/dev/null; do sleep 2; done"
            with cordon.start("emulate", "--", "sh", "-c", jump):
                assert waiter.wait(PATIENCE) == 0
    finally:
        cordon("emulate", "--stop", "--force")
