"""`cordon emulate` and `cordon doctor`. A boot takes seconds, so most tests share one host."""

import contextlib
import fcntl
import json
import os
import pty
import shutil
import signal
import subprocess
import termios
import time
from pathlib import Path
from subprocess import DEVNULL, PIPE

import pytest
from harness import PLATFORM, TINY

CORDON = Path(
    os.environ.get("CORDON_BINARY") or Path(__file__).parents[2] / "build/cordon"
).resolve()
NOTICE = b"cordon: using an emulated host, which is slow and is no security boundary\n"
PATIENCE = 180
QEMU, QEMU_PACKAGE = {
    "amd64": ("qemu-system-x86_64", "qemu-system-x86"),
    "arm64": ("qemu-system-aarch64", "qemu-system-arm"),
}[PLATFORM]


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.05)


def is_locked(path):
    with open(path) as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def read_process_file(process, name):
    try:
        return (process / name).read_bytes()
    except OSError:
        return b""


class Host:
    def __init__(self, home, **settings):
        self.home = home
        self.environment = {"PATH": "/usr/bin:/bin", "CORDON_HOME": str(home), **settings}

    def cordon(self, *arguments, env=None, input=b"", **options):
        return subprocess.run(
            [CORDON, *arguments],
            env=self.environment | (env or {}),
            input=input,
            capture_output=True,
            timeout=PATIENCE,
            check=False,
            **options,
        )

    def shell(self, script, **options):
        return self.cordon("emulate", "--", "sh", "-c", script, **options)

    @contextlib.contextmanager
    def start(self, script, **options):
        options = {"stdin": DEVNULL, "stdout": PIPE, "stderr": PIPE} | options
        command = [CORDON, "emulate", "--", "sh", "-c", script]
        with subprocess.Popen(command, env=self.environment, **options) as process:
            try:
                yield process
            finally:
                process.kill()

    def processes(self):
        """The supervisor, QEMU and the file servers all inherit the variable."""
        mark = f"CORDON_HOME={self.home}".encode()
        return [
            process
            for process in Path("/proc").glob("[0-9]*")
            if mark in read_process_file(process, "environ").split(b"\0")
        ]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        assert self.cordon("emulate", "--stop", "--force").returncode == 0


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    # Too long for a socket address, and with the separator of QEMU's options.
    with Host(tmp_path_factory.mktemp("emulated") / ("long, " * 20)) as shared:
        yield shared


def test_concurrent_first_uses_share_one_host_with_kvm(host):
    script = "test -c /dev/kvm && cat /proc/sys/kernel/random/boot_id"
    with contextlib.ExitStack() as stack:
        clients = [stack.enter_context(host.start(script)) for _ in range(8)]
        results = {(*client.communicate(timeout=PATIENCE), client.wait()) for client in clients}
    [(boot, errors, status)] = results
    assert (len(boot), errors, status) == (37, NOTICE, 0)


def test_a_silent_host_is_nudged_and_carries_on(host):
    script = "cat /proc/sys/kernel/random/boot_id"
    boot = host.shell(script).stdout
    [qemu] = [
        int(process.name)
        for process in host.processes()
        if read_process_file(process, "comm").startswith(b"qemu-system")
    ]
    os.kill(qemu, signal.SIGSTOP)
    try:
        time.sleep(5)
    finally:
        os.kill(qemu, signal.SIGCONT)
    assert host.shell(script).stdout == boot != b""


# Runs each function of a copy of itself from a freshly read page, all at the same address.
PAGE_RUNNER = """
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
extern char __executable_start[];
int main(void) {
    int fd = open("copy", O_RDONLY);
    for (unsigned index = 0; index < sizeof functions / sizeof *functions; index++) {
        void *page = mmap((void *)0x10000000, 4096, PROT_READ | PROT_EXEC, MAP_PRIVATE | MAP_FIXED,
                          fd, (char *)functions[index] - __executable_start);
        madvise(page, 4096, MADV_RANDOM);
        printf("%d ", ((int (*)(void))page)());
        munmap(page, 4096);
        posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED);
    }
}
"""


def test_a_reused_page_runs_its_new_code(host, tmp_path):
    numbers = range(50)
    source = "".join(f"static int f{number}(void) {{ return {number}; }}\n" for number in numbers)
    source += f"int (*functions[])(void) = {{{', '.join(f'f{number}' for number in numbers)}}};"
    compiler = ["gcc", "-O2", "-falign-functions=4096", "-xc", "-", "-o", tmp_path / "runner"]
    subprocess.run(compiler, input=(source + PAGE_RUNNER).encode(), check=True, timeout=PATIENCE)
    shutil.copy(tmp_path / "runner", tmp_path / "copy")
    assert list(map(int, host.shell("./runner", cwd=tmp_path).stdout.split())) == list(numbers)


def test_command_has_the_callers_directory_environment_and_umask(host, tmp_path):
    result = host.shell(
        'pwd; echo "$WORDS ${CORDON_ACCEL-unset}"; umask; echo problem >/dev/stderr; exit 7',
        cwd=tmp_path,
        env={"WORDS": "two  words", "CORDON_ACCEL": "emulated"},
        umask=0o027,
    )
    assert result.stdout.decode() == f"{tmp_path}\ntwo  words unset\n0027\n"
    assert (result.stderr, result.returncode) == (NOTICE + b"problem\n", 7)


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        (["--", "no-such-command"], 127),
        (["--", "/etc/passwd"], 126),
        (["--", "sh", "-c", "kill -9 $$"], 137),
        ([], 125),
        (["--force", "--", "true"], 125),
        (["--stop", "--", "true"], 2),
    ],
)
def test_exit_statuses(host, arguments, status):
    assert host.cordon("emulate", *arguments).returncode == status


def test_50_megabytes_pass_intact_beside_a_stalled_command(host):
    data = os.urandom(50 << 20)
    with host.start("yes") as stalled:
        assert stalled.stdout.readline() == b"y\n"
        intact = host.cordon("emulate", "--", "cat", input=data).stdout == data
        assert intact
        stalled.stdout.close()
        assert stalled.wait(PATIENCE) == 128 + signal.SIGPIPE


def test_closed_stdin_is_empty(host):
    assert host.shell("wc -c", preexec_fn=lambda: os.close(0)).stdout == b"0\n"


def test_background_process_does_not_hold_the_command_open(host):
    assert host.shell("sleep 1000 & echo done").stdout == b"done\n"


@pytest.mark.parametrize("cached", [False, True], ids=["elsewhere", "state-directory"])
def test_both_sides_see_changes_at_once(host, tmp_path, cached):
    folder = host.home if cached else tmp_path
    assert host.shell("cat note", cwd=folder).returncode == 1
    for text in ["first", "other", "a longer one"]:
        (folder / "note").write_text(text)
        assert host.shell("cat note; cp note copy", cwd=folder).stdout.decode() == text
        assert (folder / "copy").read_text() == text
    assert (folder / "copy").stat().st_uid == os.getuid()


# Prints how many pages of a file are in memory.
COUNT_CACHED = """
import ctypes, mmap, os, sys
mapped = mmap.mmap(os.open(sys.argv[1], os.O_RDONLY), 0, access=mmap.ACCESS_COPY)
start = ctypes.byref(ctypes.c_char.from_buffer(mapped))
pages = ctypes.create_string_buffer(len(mapped) // mmap.PAGESIZE + 1)
assert ctypes.CDLL(None).mincore(start, ctypes.c_size_t(len(mapped)), pages) == 0
print(sum(page & 1 for page in pages.raw))
"""


def test_what_a_start_reads_stays_cached_for_the_next(host):
    ran = host.cordon("run", "--accel", "emulated", *TINY, "--no-workspace", "--", "true")
    assert ran.returncode == 0, ran.stderr
    wait_until(lambda: b"cordon-vmm" not in host.shell("cat /proc/[0-9]*/comm").stdout)
    [memory] = host.home.glob("templates/*/memory.*")
    for path in (memory, CORDON.parent / "lib/cordon/cordon-vmm"):
        counted = host.cordon("emulate", "--", "/usr/bin/python3", "-S", "-c", COUNT_CACHED, path)
        assert int(counted.stdout) > 0, path


# Prints what each kind of call on a file has done.
FILE_CALLS = """
import ctypes, errno, mmap, os, socket
os.umask(0o027)
os.makedirs("many/inner")
for number in range(300):
    os.symlink("x" * (number + 1), f"many/{'n' * (number % 200)}{number}")
print(sorted((name, os.readlink(f"many/{name}")) for name in os.listdir("many") if name != "inner"))
file = os.open("file", os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o666)
data = bytes(range(251)) * 12000
print(os.pwrite(file, data, 1 << 20), os.lseek(file, 0, os.SEEK_DATA), os.fdatasync(file))
with open("copy", "wb") as copy, open("file", "rb") as reopened:
    print(os.copy_file_range(file, copy.fileno(), 5000, 1 << 20), reopened.read().endswith(data))
    os.posix_fallocate(copy.fileno(), 0, 9000)
with mmap.mmap(file, 4096) as mapped:
    mapped[:6] = b"mapped"
os.link("file", "link")
os.truncate("link", 6)
os.setxattr("file", "user.kept", b"a\\0b")
os.setxattr("file", "user.gone", b"")
os.removexattr("file", "user.gone")
print(os.listxattr("link"), os.getxattr("link", "user.kept"))
os.chown("file", os.getuid(), os.getgid())
os.chmod("file", 0o604)
os.utime("file", ns=(1, 2_000_000_003))
print(os.stat("link").st_mtime_ns, os.statvfs(".").f_namemax)
os.mkfifo("fifo")
socket.socket(socket.AF_UNIX).bind("socket")
print([ctypes.CDLL(None).renameat2(-100, b"copy", -100, b"link", flags) for flags in (1, 2)])
os.rename("many/inner", "moved")
for call, name in (os.rmdir, "many"), (os.mkdir, "moved"), (os.unlink, "missing"):
    try:
        call(name)
    except OSError as error:
        print(errno.errorcode[error.errno])
os.unlink("file")
print(os.fstat(file).st_nlink, os.pread(file, 9, 0))
"""


def test_shared_files_behave_as_local_ones(host, tmp_path):
    def outcome(folder, *prefix):
        folder.mkdir()
        command = [*prefix, "/usr/bin/python3", "-c", FILE_CALLS]
        printed = subprocess.check_output(
            command, cwd=folder, env=host.environment, stdin=DEVNULL, timeout=PATIENCE
        )
        return printed, {
            path.name: (path.stat().st_mode, path.owner(), path.is_file() and path.read_bytes())
            for path in folder.iterdir()
        }

    assert outcome(tmp_path / "shared", CORDON, "emulate", "--") == outcome(tmp_path / "local")


def test_both_sides_append_to_one_file(host, tmp_path):
    script = "exec 3>>log; echo first >&3; echo ready; read line; echo third >&3"
    with host.start(script, cwd=tmp_path, stdin=PIPE) as client:
        assert client.stdout.readline() == b"ready\n"
        with open(tmp_path / "log", "a") as log:
            log.write("second\n")
        client.communicate(b"\n", timeout=PATIENCE)
    assert (tmp_path / "log").read_text() == "first\nsecond\nthird\n"


def test_clock_follows_ours(host):
    before = time.time()
    inside = float(host.shell("date +%s.%N").stdout)
    assert before - 60 < inside < time.time() + 60


def test_signal_reaches_a_command_that_reads_no_input(host):
    script = "trap 'exit 42' TERM; echo ready; sleep 1000 & wait"
    with open("/dev/zero") as endless, host.start(script, stdin=endless) as client:
        assert client.stdout.readline() == b"ready\n"
        client.terminate()
        assert client.wait(PATIENCE) == 42


def test_killing_the_caller_ends_the_command_and_frees_its_lock(host):
    with host.start("flock -n lock sh -c 'echo ready; sleep 1000'", cwd=host.home) as client:
        assert client.stdout.readline() == b"ready\n"
        assert is_locked(host.home / "lock")
        client.kill()
        wait_until(lambda: not is_locked(host.home / "lock"))


def test_terminal_has_the_callers_size_and_is_restored(host):
    master, slave = pty.openpty()
    termios.tcsetwinsize(slave, (31, 97))
    original = termios.tcgetattr(slave)
    with open(master, "r+b", buffering=0) as terminal, open(slave):
        with host.start(
            "stty size; exec sleep 1000",
            stdin=slave,
            stdout=slave,
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        ) as client:
            assert terminal.readline() == b"31 97\r\n"
            terminal.write(b"\x03")
            assert client.wait(PATIENCE) == 128 + signal.SIGINT
        assert termios.tcgetattr(slave) == original


def test_stop_refuses_a_busy_host_unless_forced(host):
    with host.start("flock -n lock sh -c 'echo ready; sleep 1000'", cwd=host.home) as client:
        assert client.stdout.readline() == b"ready\n"
        refused = host.cordon("emulate", "--stop")
        assert refused.returncode == 1
        assert b"--force" in refused.stderr
        assert host.cordon("emulate", "--stop", "--force").returncode == 0
        assert not is_locked(host.home / "lock")
        assert client.wait(PATIENCE) == 125
        assert b"stopped while the command was running" in client.stderr.read()
    assert host.processes() == []
    assert list((host.home / "emulator").iterdir()) == []


def test_host_exits_when_idle_but_not_before(tmp_path):
    with Host(tmp_path, CORDON_EMULATOR_IDLE="1") as host:
        assert host.shell("sleep 2; echo survived").stdout == b"survived\n"
        wait_until(lambda: not host.processes())
        assert list((tmp_path / "emulator").iterdir()) == []


def test_host_recovers_from_a_killed_supervisor_and_exits_without_its_directory(tmp_path):
    with Host(tmp_path / "home", CORDON_EMULATOR_IDLE="1000") as host:
        assert host.shell("true").returncode == 0
        [supervisor] = [
            process
            for process in host.processes()
            if read_process_file(process, "comm") == b"cordon-emulator\n"
        ]
        os.kill(int(supervisor.name), signal.SIGKILL)
        wait_until(lambda: not host.processes())
        assert host.shell("true").returncode == 0
        shutil.rmtree(host.home)
        wait_until(lambda: not host.processes())


def write_program(path, script):
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)


def failure_to_start(host):
    result = host.shell("true")
    assert result.returncode == 125
    wait_until(lambda: not host.processes())
    [line] = result.stderr.removeprefix(NOTICE).decode().splitlines()
    return line


@pytest.mark.parametrize(
    "name", ["CORDON_EMULATOR_IDLE", "CORDON_EMULATOR_MEMORY", "CORDON_EMULATOR_SYSTEM"]
)
def test_bad_setting_is_named(tmp_path, name):
    assert f"{name} is not valid" in failure_to_start(Host(tmp_path, **{name: "plenty"}))


def test_failed_boot_gives_the_cause(tmp_path):
    write_program(tmp_path / QEMU, "echo out of order >&2; exit 1")
    line = failure_to_start(Host(tmp_path, PATH=f"{tmp_path}:/usr/bin:/bin"))
    assert "did not boot (out of order)" in line


def test_doctor_passes_for_emulation(tmp_path):
    host = Host(tmp_path)
    result = host.cordon("doctor", env={"CORDON_ACCEL": "emulated"})
    host.cordon("emulate", "--stop", "--force")
    assert result.returncode == 0, result.stdout
    assert b"Sandboxes can run with --accel emulated" in result.stdout


def test_doctor_names_what_is_missing(tmp_path):
    result = Host(tmp_path, PATH=str(tmp_path)).cordon("doctor", "--json", "--accel", "emulated")
    report = json.loads(result.stdout)
    checks = {check["name"]: check for check in report["checks"]}
    assert (result.returncode, report["ok"], checks["kvm"]["required"]) == (1, False, False)
    assert (checks["qemu"]["ok"], checks["qemu"]["required"]) == (False, True)
    assert checks["qemu"]["remedy"] == f"install the package {QEMU_PACKAGE}"


@pytest.mark.parametrize("arguments", [["--accel", "warp"], ["--accel"], ["--nope"], ["extra"]])
def test_doctor_refuses_bad_usage(tmp_path, arguments):
    result = Host(tmp_path).cordon("doctor", *arguments)
    assert (result.returncode, result.stdout, len(result.stderr.splitlines())) == (2, b"", 1)
