"""`cordon run`: real work in a workspace, what the guest can see, and the machine's shapes."""

import os
import re
import signal
import socket
import subprocess
import time

import pytest
from harness import PATIENCE, TINY, read_until, wait_until

GIT = "git -c user.name=Test -c user.email=test@example.com"
UNIT_TEST = """
import unittest, adder
class Test(unittest.TestCase):
    def test_add(self):
        self.assertEqual(adder.add(2, 3), 5)
"""


def host_shell(script, directory):
    return subprocess.check_output(script, shell=True, cwd=directory, text=True, timeout=PATIENCE)


def run(cordon, script, *flags, **options):
    return cordon("run", *flags, "--", "sh", "-ec", script, **options)


def test_the_cpu_has_every_feature_that_it_claims(cordon):
    # cksum picks its vector code from CPUID alone, and dies if the kernel has turned that off.
    script = "seq 100000 | cksum"
    assert run(cordon, script, "--no-workspace").out == host_shell(script, "/")


def test_clone_edit_commit_and_unit_test_leave_their_results_on_the_host(cordon, workspace):
    origin = workspace / "origin"
    origin.mkdir()
    (origin / "adder.py").write_text("def add(a, b):\n    return a - b\n")
    (origin / "test_adder.py").write_text(UNIT_TEST)
    host_shell(f"git init -q && git add . && {GIT} commit -qm Start", origin)
    script = f"""
        pwd; git clone -q origin clone; cd clone
        sed -i 's/a - b/a + b/' adder.py; {GIT} commit -qam Fix
        python3 -B -m unittest 2>../report
        python3 -c 'import mmap; f = open("../mapped", "r+b"); mmap.mmap(f.fileno(), 0)[:2] = b"ok"'
        sudo id -u
    """
    (workspace / "mapped").write_text("no\n")
    result = run(cordon, script, "--mode", "rw", cwd=workspace)
    assert result.out == "/workspace\n0\n"
    [warning] = result.err.splitlines()
    assert f"made or reconfigured the git repository {workspace}/clone;" in warning
    check = "git fsck --strict && git status --short && git log --format=%s"
    assert host_shell(check, workspace / "clone") == "Fix\nStart\n"
    assert (workspace / "report").read_text().endswith("OK\n")
    assert (workspace / "mapped").read_text() == "ok\n"


def test_files_are_the_users_on_both_sides_and_keep_their_modes(cordon, workspace):
    (workspace / "given").touch(0o600)
    script = "stat -c '%U %a' given; echo true >made; chmod 751 made"
    assert run(cordon, script, *TINY, "--mode", "rw", cwd=workspace).out == "user 600\n"
    made = (workspace / "made").stat()
    assert (made.st_uid, made.st_mode & 0o7777) == (os.getuid(), 0o751)


def test_root_cannot_write_to_read_only_shares(cordon, workspace, tmp_path):
    for name in ("data", "out"):
        (tmp_path / name).mkdir()
    for directory in (workspace, tmp_path / "data"):
        (directory / "file").write_text("kept\n")
    script = """
        for share in /workspace /data; do
            mount -o remount,rw $share || :
            (echo lost >$share/file || rm $share/file || touch $share/new) && exit 1
            cat $share/file
        done >/out/seen
    """
    mounts = ["--mount", f"{tmp_path}/data:/data", "--mount", f"{tmp_path}/out:/out:rw"]
    run(cordon, script, *TINY, "--mode", "ro", "--user", "root", *mounts, cwd=workspace)
    assert (tmp_path / "out/seen").read_text() == "kept\nkept\n"
    assert os.listdir(workspace) == os.listdir(tmp_path / "data") == ["file"]


def test_nothing_of_the_host_shows_outside_the_workspace(cordon, workspace, tmp_path):
    secret = tmp_path / "host-secret"
    secret.write_text("hidden")
    (workspace / "absolute").symlink_to(secret)
    (workspace / "relative").symlink_to("../host-secret")
    script = f"""
        for tag in $(cat /sys/fs/virtiofs/*/tag); do
            mkdir -p /tmp/servers/$tag; mount -t virtiofs $tag /tmp/servers/$tag
        done
        ls /tmp/servers/*/*
        cat absolute relative ../host-secret {secret} /tmp/servers/*/*/relative || :
        find / -name proc -prune -o -name sys -prune -o -name host-secret -print
        grep -l -e hidden -e {tmp_path} /proc/1/environ /proc/$$/environ /proc/cmdline || :
        grep {tmp_path} /proc/mounts | grep -v " {workspace} " || :
    """
    flags = [*TINY, "--mode", "rw", "--user", "root"]
    result = run(cordon, script, *flags, cwd=workspace, env={"SECRET": "hidden"})
    assert result.out == "absolute\nrelative\n"


def test_there_is_no_network_but_the_guests_own_loopback(cordon):
    sandbox = cordon.create(*TINY, "--no-workspace")
    assert sandbox.shell("ls -d /sys/class/net/*/device || :; ip route; ip -6 route list 0/0") == ""
    addresses = sandbox.shell("ip -o address | awk '{print $2, $4}'")
    assert addresses == "lo 127.0.0.1/8\nlo ::1/128\n"
    with socket.create_server(("127.0.0.1", 0)) as listener:
        result = sandbox.exec("nc", "127.0.0.1", listener.getsockname()[1], status=1)
        assert "refused" in result.err
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


def test_two_vcpus_both_run(cordon):
    script = "nproc; for mask in 1 2; do taskset $mask cut -d' ' -f39 /proc/self/stat; done"
    assert run(cordon, script, *TINY, "--cpus", 2, "--no-workspace").out == "2\n0\n1\n"


def test_5_gibibytes_of_memory_work_and_survive_a_pause(cordon):
    sandbox = cordon.create("--image", "tiny", "--memory", "5G", "--no-workspace")
    assert 4.8 < int(sandbox.shell("grep MemTotal /proc/meminfo").split()[1]) / (1 << 20) <= 5

    # Not the free pages, whose count dips while they are being reported to the host.
    def used_pages_beyond_4_gibibytes():
        zone = sandbox.shell("cat /proc/zoneinfo").split("Normal")[1].split("Node")[0]
        return sum(map(int, re.findall(r"nr_zone_(?:in)?active_anon (\d+)", zone)))

    before = used_pages_beyond_4_gibibytes()
    digest = sandbox.shell(
        "dd if=/dev/urandom of=/dev/shm/file bs=1M count=16; md5sum </dev/shm/file"
    )
    assert used_pages_beyond_4_gibibytes() - before > (8 << 20) / 4096
    sandbox.cycle()
    assert sandbox.shell("md5sum </dev/shm/file") == digest


def test_each_run_starts_afresh_as_a_new_machine(cordon):
    script = "test ! -e /tmp/mark; touch /tmp/mark; od -N16 -An /dev/urandom"
    script += "; cat /etc/machine-id /proc/sys/kernel/random/boot_id"
    first, second = (run(cordon, script, *TINY, "--no-workspace").out for _ in range(2))
    assert set(first.splitlines()).isdisjoint(second.splitlines())
    before = int(time.time())
    now = int(run(cordon, "date +%s", *TINY, "--no-workspace").out)
    assert before - 1 <= now <= time.time() + 1


@pytest.mark.parametrize("count", [3, pytest.param(50, marks=pytest.mark.soak)])
def test_cold_boots_in_a_row(cordon, count):
    script = "cat /proc/sys/kernel/random/boot_id"
    boots = {run(cordon, script, *TINY, "--cold", "--no-workspace").out for _ in range(count)}
    assert len(boots) == count


def test_detached_run_keeps_its_sandbox(cordon):
    name = run(cordon, "sleep 600", *TINY, "--no-workspace", "--detach").out.strip()
    assert cordon("exec", name, "--", "pidof", "sleep").out


def leftovers(cordon):
    files = [*cordon.home.glob("sandboxes/*"), *cordon.home.glob("staging/*")]
    return files or cordon.on_host(f"ls -l /proc/[0-9]*/cwd 2>&1 | grep -F '{cordon.home}' || :")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
@pytest.mark.parametrize("moment", ["booting", "running"])
def test_interrupted_run_leaves_nothing(cordon, number, moment):
    flags = [*TINY, "--no-workspace", *(["--cold"] if moment == "booting" else [])]
    with cordon.start("run", *flags, "--", "sh", "-c", "echo; exec sleep 600") as process:
        if moment == "booting":
            wait_until(lambda: list(cordon.home.glob("s*/*/monitor.lock")))
        else:
            read_until(process.stdout)
        assert leftovers(cordon)
        process.send_signal(number)
        assert process.wait(PATIENCE) in (-number, 128 + number)
    wait_until(lambda: not leftovers(cordon))


@pytest.mark.soak
def test_a_person_at_a_terminal_is_told_why_the_first_start_is_slow(cordon):
    ours, theirs = os.openpty()
    # A shape that no other test has, and so no template.
    arguments = ("run", "--image", "tiny", "--memory", "136M", "--no-workspace", "--", "true")
    with (
        open(ours, "rb", 0) as terminal,
        open(theirs, "wb") as line,
        cordon.start(*arguments, stderr=line) as process,
    ):
        read_until(terminal, b"booting tiny, to save a template")
        assert process.wait(PATIENCE) == 0
