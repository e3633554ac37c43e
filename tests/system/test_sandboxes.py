"""Long-lived sandboxes: their life, their templates, pausing, and crashes."""

import contextlib
import os
import random
import re
import signal
import socket
import time

from harness import PATIENCE, TINY, Result, Sandbox, read_until, wait_until

BARE = (*TINY, "--no-workspace")
NOBODY = 65534


def test_create_list_and_remove(cordon):
    assert cordon("create", *BARE, "--name", "w", "-n", 2, "--label", "a=1").out == "w-1\nw-2\n"
    cordon.create(*BARE, "--name", "other")
    assert "exists" in cordon.refusal("create", *BARE, "--name", "other")
    assert [found["name"] for found in cordon.json("ls", "--filter", "a=1")] == ["w-1", "w-2"]
    assert re.search(r"^other +running +tiny +1 +128", cordon("ls").out, re.MULTILINE)
    monitor = Sandbox(cordon, "other").monitor()
    cordon("rm", "other", "w-1")
    cordon("rm", "--force", "other")
    assert os.listdir(cordon.home / "sandboxes") == ["w-2"]
    wait_until(lambda: not cordon.on_host(f"cat /proc/{monitor}/cmdline || :"))


def test_removal_ends_an_attached_command_with_the_reason(cordon):
    sandbox = cordon.create(*BARE)
    with sandbox.start("echo; sleep 600") as process:
        read_until(process.stdout)
        cordon("rm", sandbox)
        result = Result.of(process)
    assert result.status == 125 and "was removed" in result.err


def test_expired_sandbox_stops_and_is_collected(cordon):
    kept, expiring = cordon.create(*BARE), cordon.create(*BARE)
    cordon("pause", kept)
    # A fork fails if its time runs out while it starts, so the time grows until it is enough.
    lifetimes = (2**step for step in range(1, 9))
    forks = (cordon("fork", expiring, "--ttl", seconds, status=None) for seconds in lifetimes)
    brief = Sandbox(cordon, next(fork for fork in forks if fork.status == 0).out.strip())
    wait_until(lambda: brief.state() == "paused")
    assert "time to live" in cordon.refusal("resume", brief)
    assert [box["name"] for box in cordon.json("ls", "--filter", "state=expired")] == [brief.name]
    cordon("gc")
    assert cordon.sandboxes().keys() == {kept.name, expiring.name}


def test_forward_carries_streams_on_loopback_and_outlasts_a_pause(cordon):
    sandbox = cordon.create(*BARE)
    sandbox.shell("nc -ll -p 7000 -e cat", "--detach")
    sandbox.shell("until netstat -ltn | grep -q :7000; do sleep 0.1; done")
    data = random.Random(1).randbytes(50_000)
    with cordon.start("forward", sandbox, "0:7000") as forwarder:
        address, port = read_until(forwarder.stdout).decode().split(":")
        assert address == "127.0.0.1"
        for _ in range(2):
            with socket.create_connection((address, int(port)), PATIENCE) as stream:
                stream.sendall(data)
                stream.shutdown(socket.SHUT_WR)
                assert stream.makefile("rb").read() == data
            sandbox.cycle()
        # Only root can act as another user.
        if os.getuid() == 0:
            with socket.socket() as stream:
                os.fchown(stream.fileno(), NOBODY, NOBODY)
                stream.settimeout(PATIENCE)
                stream.connect((address, int(port)))
                assert stream.recv(1) == b""
            read_until(forwarder.stderr, b"user 65534; only you can use this port\n")


def test_concurrent_first_uses_make_one_template_that_later_starts_restore(cordon):
    # Where a boot placed the first process's stack is chosen at random, and a restore keeps it.
    command = ["run", *BARE, "--disk", "2G", "--user", "root"]
    boot = ["--", "grep", "stack", "/proc/1/maps"]
    before = set(cordon.home.glob("templates/*"))
    with contextlib.ExitStack() as stack:
        processes = [stack.enter_context(cordon.start(*command, *boot)) for _ in range(4)]
        results = [Result.of(process) for process in processes]
    assert [result.status for result in results] == [0] * 4, results
    assert len({result.out for result in results}) == 1
    assert cordon(*command, "--cold", *boot).out != results[0].out

    [template] = set(cordon.home.glob("templates/*")) - before
    [machine] = template.glob("machine.*")
    os.truncate(machine, 100)
    assert cordon(*command, *boot).out != results[0].out


def test_pause_frees_the_monitor_and_resume_sets_the_clock(cordon):
    sandbox = cordon.create(*BARE)
    identity = sandbox.shell("hostname; cat /etc/machine-id")
    monitor = sandbox.monitor()
    cordon("pause", sandbox)
    assert sandbox.state() == "paused"
    assert "cordon resume" in cordon.refusal("exec", sandbox, "--", "true")
    wait_until(lambda: not cordon.on_host(f"cat /proc/{monitor}/cmdline || :"))
    time.sleep(5)
    cordon("resume", sandbox)
    before = int(time.time())
    assert before - 1 <= int(sandbox.shell("date +%s")) <= time.time() + 1
    assert sandbox.shell("hostname; cat /etc/machine-id") == identity


def test_timers_and_open_files_on_a_share_carry_on_after_a_pause(cordon, workspace):
    sandbox = cordon.create(*TINY, "--mode", "rw", "--workspace", workspace)
    script = """
        exec 3>log; echo deleted >gone; exec 4<gone; rm gone
        n=0; until [ -e /tmp/stop ]; do echo $((n += 1)) >&3; sleep 0.1; done
        cat <&4
    """
    log = workspace / "log"
    with sandbox.start(script) as process:
        wait_until(lambda: log.exists() and log.read_text())
        cordon("pause", sandbox)
        paused = log.read_text()
        cordon("resume", sandbox)
        wait_until(lambda: len(log.read_text()) > len(paused) + 6)
        sandbox.shell("touch /tmp/stop")
        assert Result.of(process).out == "deleted\n"
    numbers = [int(line) for line in log.read_text().split()]
    assert numbers == list(range(1, len(numbers) + 1))


def test_host_appends_show_while_the_host_holds_the_file_open(cordon, workspace):
    sandbox = cordon.create(*TINY, "--mode", "ro", "--workspace", workspace)
    with open(workspace / "log", "ab", buffering=0) as log:
        for expected in ("a\n", "a\na\n"):
            log.write(b"a\n")
            assert sandbox.shell("cat log") == expected


def test_killed_monitor_is_reported_and_resume_boots_on_the_flushed_disk(cordon):
    sandbox = cordon.create(*BARE)
    sandbox.shell("echo flushed >/var/tmp/file; echo lost >/dev/shm/file; sync")
    with sandbox.start("echo; sleep 600") as process:
        read_until(process.stdout)
        sandbox.kill_monitor()
        result = Result.of(process)
    assert result.status == 125 and "was killed" in result.err
    assert "cordon resume" in cordon.refusal("fork", sandbox)
    assert "boots again" in cordon("resume", sandbox).err
    assert sandbox.shell("cat /var/tmp/file; ls /dev/shm") == "flushed\n"


def test_killed_sandbox_can_return_to_its_last_save(cordon):
    sandbox = cordon.create(*BARE)
    sandbox.shell("echo saved | tee /var/tmp/file >/dev/shm/file")
    sandbox.cycle()
    sandbox.shell("echo later | tee /var/tmp/file >/dev/shm/file; sync")
    sandbox.kill_monitor()
    cordon("resume", "--last-saved", sandbox)
    assert sandbox.shell("cat /var/tmp/file /dev/shm/file") == "saved\nsaved\n"


def test_guest_that_powers_off_is_reported_as_stopped(cordon):
    sandbox = cordon.create(*BARE)
    result = sandbox.exec("poweroff", "-f", flags=["--user", "root"], status=125)
    assert "shut itself down" in result.err and sandbox.state() == "stopped"


def test_gc_removes_what_a_killed_create_left(cordon):
    with cordon.start("create", *BARE, "--cold") as process:
        wait_until(lambda: list(cordon.home.glob("staging/*/monitor.lock")))
        process.send_signal(signal.SIGKILL)
    cordon("gc")
    assert not list(cordon.home.glob("staging/*"))


def test_freed_memory_goes_back_to_the_host_in_clones_too(cordon):
    def private_mebibytes(sandbox):
        line = cordon.on_host(f"grep RssAnon /proc/{sandbox.jailed()}/status")
        return int(line.split()[1]) >> 10

    def fill_and_free(sandbox):
        sandbox.shell("dd if=/dev/zero of=/dev/shm/file bs=1M count=48")
        full = private_mebibytes(sandbox)
        sandbox.shell("rm /dev/shm/file")
        wait_until(lambda: private_mebibytes(sandbox) < full - 24)

    parent = cordon.create(*BARE)
    fill_and_free(parent)
    fill_and_free(*parent.fork())


def test_full_guest_disk_is_an_ordinary_error_and_discard_frees_the_hosts(cordon):
    sandbox = cordon.create(*BARE, "--disk", "64M", "--cold")
    result = sandbox.exec("dd", "if=/dev/urandom", "of=/var/tmp/file", "bs=1M", status=1)
    assert "No space left" in result.err

    def stored_mebibytes():
        return sum(path.stat().st_blocks for path in sandbox.directory.rglob("disk.*")) >> 11

    sandbox.shell("sync")
    full = stored_mebibytes()
    sandbox.shell("rm /var/tmp/file; sync")
    wait_until(lambda: stored_mebibytes() < full - 24)
