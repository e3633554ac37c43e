"""The file server, mounted through /dev/fuse by build/tests/fuse-mount. No guest is involved.

CORDON_LONG_TESTS=1 walks a million files and runs the random tests for longer.
"""

import collections
import contextlib
import ctypes
import errno
import fcntl
import functools
import mmap
import os
import random
import resource
import socket
import stat
import subprocess
import sys
import time
import traceback
from pathlib import Path

import pytest

BUILD = Path(os.environ.get("CORDON_BUILD", Path(__file__).resolve().parents[2] / "build"))
LONG = bool(os.environ.get("CORDON_LONG_TESTS"))
LIBC = ctypes.CDLL(None, use_errno=True)
CLONE_NEWNS, CLONE_NEWUSER = 0x20000, 0x10000000
AT_FDCWD, RENAME_NOREPLACE, RENAME_EXCHANGE = -100, 1, 2
OPCODES = {
    1: "LOOKUP", 3: "GETATTR", 4: "SETATTR", 5: "READLINK", 14: "OPEN", 15: "READ", 16: "WRITE",
    18: "RELEASE", 22: "GETXATTR", 25: "FLUSH", 27: "OPENDIR", 29: "RELEASEDIR", 35: "CREATE",
    44: "READDIRPLUS",
}  # fmt: skip
FORGETS = {2, 42}
# With this, whatever a test sees of a host edit is not due to a cache running out.
NO_EXPIRY = ["--cache", "3600000"]
GIT = "git -c user.name=Test -c user.email=test@example.com -c gc.auto=0"

HOST, GUEST = Path("host"), Path("mount/share")


def check(result):
    if result != 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def enter_namespaces():
    user, group = os.getuid(), os.getgid()
    check(LIBC.unshare(CLONE_NEWNS | (CLONE_NEWUSER if user else 0)))
    if user:
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"0 {user} 1")
        Path("/proc/self/gid_map").write_text(f"0 {group} 1")
    shell("mount --make-rprivate /")


def isolated(test):
    """Runs a test in a child whose mounts end with it, in a directory that has host/ and mount/."""

    @pytest.mark.usefixtures("scratch")
    @functools.wraps(test)
    def run(**parameters):
        child = os.fork()
        if child == 0:
            try:
                enter_namespaces()
                test(**parameters)
                os._exit(0)
            except BaseException:
                traceback.print_exc()
                sys.stderr.flush()
                os._exit(1)
        assert os.waitpid(child, 0)[1] == 0, "see the captured standard error"

    return run


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    HOST.mkdir()
    GUEST.parent.mkdir()


def shell(script, directory="."):
    command = ["bash", "-euo", "pipefail", "-c", script]
    return subprocess.check_output(command, cwd=directory, text=True, timeout=900).strip()


class Server:
    def __init__(self, *options, mode="rw", directory=HOST):
        self.process = subprocess.Popen(
            [BUILD / "tests/fuse-mount", f"--{mode}", f"share={directory}", *options, GUEST.parent],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            umask=0o077,
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024)),
        )
        assert self.process.stdout.readline() == b"ready\n"

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.stdin.close()
        assert self.process.wait() == 0
        shell(f"umount --lazy {GUEST.parent}")

    def command(self, letter):
        self.process.stdin.write(letter)
        return self.process.stdout.readline().decode()

    def restore(self):
        assert self.command(b"r") == "ready\n"

    def requests(self):
        """Those since the last call."""
        pairs = (map(int, pair.split("=")) for pair in self.command(b"c").split())
        return collections.Counter({OPCODES.get(o, o): n for o, n in pairs if o not in FORGETS})


@contextlib.contextmanager
def fails_with(*codes):
    with pytest.raises(OSError) as caught:
        yield
    assert caught.value.errno in codes


def rename2(source, target, flags):
    check(LIBC.renameat2(AT_FDCWD, bytes(source), AT_FDCWD, bytes(target), flags))


def make_tree(root, directories, files):
    for directory in range(directories):
        (root / f"d{directory}").mkdir()
        for file in range(files):
            (root / f"d{directory}/f{file}").write_text(f"{directory} {file}\n")


def let_times_settle():
    """The server does not trust the times of a file that changed within the last few ticks."""
    time.sleep(0.05)


@isolated
def test_git():
    make_tree(HOST, 5, 20)
    with Server():
        shell(
            f"""{GIT} init -q; {GIT} add .; {GIT} commit -qm one; {GIT} clone -q . clone; cd clone
            echo edit >>d0/f0; {GIT} mv d1 moved; {GIT} commit -qam two; {GIT} gc -q""",
            GUEST,
        )
    assert shell("git fsck --strict; git status --short; git log --format=%s", HOST / "clone") == (
        "two\none"
    )


@isolated
def test_sqlite_in_wal_mode_with_parallel_writers():
    with Server():
        shell(
            """sqlite3 d 'pragma journal_mode=wal; create table t(x)'
            seq 300 | xargs -P8 -I@ sqlite3 -cmd '.timeout 60000' d 'insert into t values(@)'""",
            GUEST,
        )
    assert shell("sqlite3 d 'pragma integrity_check; select count(*) from t'", HOST) == "ok\n300"


@pytest.mark.parametrize(
    "job",
    [
        "--rw=randwrite --bsrange=512-128k --ioengine=psync",
        "--rw=randwrite --bs=4k --ioengine=mmap",
        "--rw=write --bs=2m --ioengine=libaio --direct=1 --iodepth=4",
    ],
)
@isolated
def test_fio_verifies(job):
    with Server():
        shell(f"fio --name=j --directory={GUEST} --size=16m --numjobs=2 --verify=crc32c {job}")


@isolated
def test_stress_ng():
    stressors = ["dentry", "dir", "fallocate", "fcntl", "flock", "hdd", "link", "lockf", "rename"]
    stressors += ["symlink", "utime", "xattr"]
    options = " ".join(f"--{name} 1" for name in stressors)
    with Server():
        shell(
            f"stress-ng {options} --hdd-bytes 8m --fallocate-bytes 8m --dir-dirs 64 --verify "
            f"--timeout {60 if LONG else 3} --temp-path {GUEST}"
        )


@isolated
def test_big_walk_within_1024_descriptors():
    directories = 1000 if LONG else 100
    shell(f"mount -t tmpfs -o nr_inodes=2m scratch {HOST}")
    for directory in range(directories):
        os.mkdir(f"{HOST}/{directory}")
        for file in range(1000):
            os.mknod(f"{HOST}/{directory}/{file}")
    with Server():
        found = shell("find . -type f -size -1 | wc -l; echo ok >z", GUEST)
    assert int(found) == directories * 1000
    assert (HOST / "z").read_text() == "ok\n"


@pytest.mark.parametrize("mode", ["rw", "branch"])
@isolated
def test_more_files_than_the_server_remembers(mode):
    make_tree(HOST, 4, 500)
    baseline = ["--baseline", "journal"] if mode == "branch" else []
    with Server("--node-limit", "300", *baseline, *NO_EXPIRY, mode=mode):
        for _ in range(2):
            assert shell("cat */* | sort | cksum", GUEST) == shell("cat */* | sort | cksum", HOST)


@isolated
def test_more_open_files_than_descriptors():
    resource.setrlimit(resource.RLIMIT_NOFILE, (4096, 4096))
    with Server() as server:
        files = [os.open(GUEST / str(i), os.O_CREAT | os.O_RDWR, 0o444) for i in range(3000)]
        for i in range(100):
            os.unlink(GUEST / str(i))
        for word in b"before ", b"after ":
            for i, file in enumerate(files):
                os.write(file, word + b"%d " % i)
            server.restore()
        for i, file in enumerate(files):
            os.posix_fadvise(file, 0, 0, os.POSIX_FADV_DONTNEED)
            assert os.pread(file, 99, 0) == b"before %d after %d " % (i, i)
    assert len(os.listdir(HOST)) == 2900
    assert stat.S_IMODE((HOST / "100").stat().st_mode) == 0o444


@isolated
def test_directory_reading_carries_on_after_restore():
    make_tree(HOST, 1, 3000)
    with Server() as server, os.scandir(GUEST / "d0") as entries:
        names = [next(entries).name]
        server.restore()
        names += [entry.name for entry in entries]
    assert sorted(names) == sorted(os.listdir(HOST / "d0"))


@isolated
def test_modes_and_owners():
    os.umask(0)
    with Server():
        shell(
            """echo true >program; chmod 6755 program; touch plain; mkdir directory
            tar --owner=0 --group=0 -cf all.tar program plain; tar -xpf all.tar -C directory
            cp -a directory copy""",
            GUEST,
        )
        with fails_with(errno.EPERM):
            os.mknod(GUEST / "device", stat.S_IFCHR | 0o600, os.makedev(1, 3))
    assert shell("stat -c %a program plain directory copy/program", HOST).split() == (
        ["755", "666", "777", "755"]
    )


@isolated
def test_odd_names():
    names = [bytes([byte]) + b"x" for byte in range(1, 256) if byte != ord("/")] + [b"n" * 255]
    with Server():
        for name in names:
            (GUEST / os.fsdecode(name)).write_bytes(name)
        assert sorted(os.listdir(bytes(GUEST))) == sorted(names)
        with fails_with(errno.ENAMETOOLONG):
            (GUEST / ("n" * 256)).touch()
    assert all((HOST / os.fsdecode(name)).read_bytes() == name for name in names)


@isolated
def test_shared_mapping_and_locks():
    (HOST / "file").write_bytes(b"before")
    with Server(), open(GUEST / "file", "r+b") as file, open(GUEST / "file", "rb") as other:
        with mmap.mmap(file.fileno(), 0) as mapping:
            mapping[:] = b"after!"
            mapping.flush()
        fcntl.flock(file, fcntl.LOCK_EX)
        with fails_with(errno.EWOULDBLOCK):
            fcntl.flock(other, fcntl.LOCK_EX | fcntl.LOCK_NB)
    assert (HOST / "file").read_bytes() == b"after!"


@isolated
def test_reader_of_a_file_that_is_being_written():
    with Server(), open(GUEST / "log", "wb", 0) as writer, open(GUEST / "log", "rb", 0) as reader:
        for line in b"one\n", b"two\n":
            writer.write(line)
            assert reader.read() == line
        with mmap.mmap(reader.fileno(), 0, prot=mmap.PROT_READ) as mapping:
            assert mapping[:] == b"one\ntwo\n"


@isolated
def test_sparse_files():
    megabyte = 1 << 20
    with Server(), open(GUEST / "file", "w+b", 0) as file:
        file.write(b"x" * 3 * megabyte)
        shell(f"fallocate --punch-hole -o {megabyte} -l {megabyte} {GUEST}/file")
        assert file.seek(0, os.SEEK_HOLE) == megabyte
        assert file.seek(megabyte, os.SEEK_DATA) == 2 * megabyte
    assert (HOST / "file").stat().st_blocks * 512 < 3 * megabyte


@isolated
def test_fifos_and_sockets():
    with Server() as server:
        os.mkfifo(GUEST / "fifo")
        fifo = os.open(GUEST / "fifo", os.O_RDWR)
        os.unlink(GUEST / "fifo")
        with socket.socket(socket.AF_UNIX) as listener, socket.socket(socket.AF_UNIX) as client:
            listener.bind(str(GUEST / "socket"))
            listener.listen()
            server.restore()
            client.connect(str(GUEST / "socket"))
        os.write(fifo, b"through")
        assert os.read(fifo, 99) == b"through"
        assert stat.S_ISFIFO(os.fstat(fifo).st_mode)


@isolated
def test_full_host_disk():
    shell(f"mount -t tmpfs -o size=1m scratch {HOST}")
    with Server(), fails_with(errno.ENOSPC):
        (GUEST / "big").write_bytes(bytes(2 << 20))


@isolated
def test_inode_numbers_differ_across_host_devices():
    shell("for d in a b; do mkdir $d; mount -t tmpfs scratch $d; touch $d/file; done", HOST)
    assert (HOST / "a/file").stat().st_ino == (HOST / "b/file").stat().st_ino
    with Server():
        assert (GUEST / "a/file").stat().st_ino != (GUEST / "b/file").stat().st_ino


@pytest.mark.parametrize("mode", ["rw", "ro"])
@pytest.mark.parametrize("settled", [False, True])
@isolated
def test_host_edits_show_at_the_next_open(mode, settled):
    edits = [
        "echo one >d/file",
        "echo two >>d/file",
        "printf ONE 1<>d/file",
        "touch -r d/file time; printf 111 1<>d/file; touch -r time d/file",
        "echo replaced >d/new; mv d/new d/file",
        "rm d/file; echo reborn >d/file",
        "ln d/file d/other",
        "rm d/file",
        "mv d/other d/file",
        "mv d/file d/other",
        "mv d old; mkdir d; echo fresh >d/file",
        "ln -s file d/link; echo else >d/else",
        "rm d/link; ln -s else d/link",
    ]
    look = "ls d; cat d/other d/link d/file 2>/dev/null || true"
    (HOST / "d").mkdir()
    with Server(*NO_EXPIRY, mode=mode):
        for edit in edits:
            shell(edit, HOST)
            if settled:
                let_times_settle()
            assert shell(look, GUEST) == shell(look, HOST), edit


@isolated
def test_appends_from_both_sides_are_kept():
    with Server(), open(GUEST / "log", "ab", 0) as guest, open(HOST / "log", "ab", 0) as host:
        for _ in range(3):
            guest.write(b"g")
            host.write(b"h")
    assert (HOST / "log").read_bytes() == b"ghghgh"


@isolated
def test_opening_a_file_that_the_guest_keeps_replacing():
    (HOST / "file").write_text("whole")
    with Server():
        script = "for i in $(seq 300); do printf whole >new; mv new file; done"
        replacer = subprocess.Popen(["sh", "-ec", script], cwd=GUEST)
        while replacer.poll() is None:
            assert (GUEST / "file").read_text() == "whole"
        assert replacer.returncode == 0


@isolated
def test_rules_through_the_kernel():
    shell("mkdir -p state sub; echo secret >sub/.env; echo rules >policy", HOST)
    rules = ["--deny", ".env", "--protect", "policy*", "--unprotect", "*.old"]
    with Server(*rules, "--hide", HOST / "state"):
        shell("ln -s sub/.env link; cp policy policy.old", GUEST)
        assert shell("ls -A . sub", GUEST).split() == (
            [".:", "link", "policy", "policy.old", "sub", "sub:"]
        )
        with fails_with(errno.EACCES):
            (GUEST / "link").read_text()
        with fails_with(errno.EACCES):
            (GUEST / "policy.old").rename(GUEST / "policy")


@isolated
def test_reserved_touch_refreshes_and_changes_nothing():
    (HOST / "file").write_text("a")
    with Server(*NO_EXPIRY, mode="ro"):
        assert (GUEST / "file").stat().st_size == 1
        (HOST / "file").write_text("abc")
        before = (HOST / "file").stat()
        shell("touch -c -h -m -d @7.707070707 file", GUEST)
        assert (GUEST / "file").stat().st_size == 3
        assert (GUEST / "file").stat().st_mtime_ns == before.st_mtime_ns
    assert (HOST / "file").stat().st_ctime_ns == before.st_ctime_ns


@isolated
def test_requests_in_a_live_share():
    make_tree(HOST, 1, 200)
    let_times_settle()
    with Server(*NO_EXPIRY) as server:
        shell("cat d0/*; echo warm >warm", GUEST)
        directory = os.open(GUEST / "d0", os.O_PATH)

        def requests_for(flags, action):
            server.requests()
            for i in range(200):
                file = os.open(f"n{i}" if flags & os.O_CREAT else f"f{i}", flags, dir_fd=directory)
                action(file)
                os.close(file)
            return server.requests()

        requests_for(os.O_RDONLY, lambda file: os.read(file, 99))
        assert requests_for(os.O_RDONLY, lambda file: os.read(file, 99)) == (
            {"OPEN": 200, "RELEASE": 200}
        )
        creating = requests_for(os.O_WRONLY | os.O_CREAT, lambda file: os.write(file, b"data"))
        assert creating <= collections.Counter(
            dict.fromkeys(["LOOKUP", "GETATTR", "CREATE", "GETXATTR", "WRITE", "RELEASE"], 200)
        )


@contextlib.contextmanager
def overlay():
    # A user namespace may have neither the index nor redirects.
    everything_mapped = Path("/proc/self/uid_map").read_text().split()[2] != "1"
    options = "redirect_dir=on,index=on,xino=on,metacopy=off" if everything_mapped else "userxattr"
    shell(
        f"""mkdir -p merged disk; mountpoint -q disk || mount -t tmpfs disk disk
        mkdir -p disk/upper disk/work
        mount -t overlay -o lowerdir={GUEST},upperdir=disk/upper,workdir=disk/work,{options} \
            overlay merged"""
    )
    yield Path("merged")
    shell("umount --lazy merged")


def drop_caches():
    """Remounting drops unused names, and with them their pages, on these mounts alone."""
    for path in b"merged", bytes(GUEST.parent):
        remount_nosuid_nodev = 32 | 2 | 4
        check(LIBC.mount(None, path, None, remount_nosuid_nodev, None))


@isolated
def test_warm_branch_costs_no_requests():
    make_tree(HOST, 10, 50)
    (HOST / "link").symlink_to("d0/f0")
    work = "ls -lR >/dev/null; test ! -e missing; cat link d*/* | cksum"
    with Server(mode="branch") as server, overlay() as merged:
        for _ in range(2):
            assert shell(work, merged) == shell(work, HOST)
        server.restore()
        server.requests()
        shell(work, merged)
        assert server.requests() == {}


@pytest.mark.parametrize("baseline", [["--baseline", "journal"], []])
@isolated
def test_branch_outlives_its_server(baseline):
    make_tree(HOST, 3, 3)
    os.link(HOST / "d0/f0", HOST / "alias")
    untouched = shell("find . -printf '%p %s %C@\n'", HOST)
    look = "find . -type f -printf '%p %i\n' -exec cat {} ';' | sort"
    # Later kernels than the guest's reject, without asking the server, a lower file that the
    # overlay has found by its handle alone. Listing its directory gives it a name.
    if not os.uname().release.startswith("6.12."):
        look = f"ls -l ../{GUEST}/d1 >/dev/null; {look}"
    with Server(*baseline, mode="branch") as server, overlay() as merged:
        shell("echo edit >>d0/f0; rm d0/f1; mv d1/f1 moved; mv d2 d9; echo new >new", merged)
        assert (merged / "alias").read_text() == "0 0\n"
        seen = shell(look, merged)
        drop_caches()
        assert shell(look, merged) == seen
        server.restore()
        drop_caches()
        assert shell(look, merged) == seen
    with Server(*baseline, mode="branch"), overlay() as merged:
        assert shell(look, merged) == seen
    assert shell("find . -printf '%p %s %C@\n'", HOST) == untouched

    shell(f"cp -a {HOST} copy")
    with Server(mode="branch", directory="copy"), overlay() as merged:
        assert shell("cat d0/f0 moved", merged) == "0 0\nedit\n1 1"


@isolated
def test_branch_never_mixes_two_versions():
    size = 8 << 20
    (HOST / "file").write_bytes(b"o" * size)
    (HOST / "edited").write_text("base\n")
    let_times_settle()
    with Server("--baseline", "journal", mode="branch"), overlay() as merged:
        shell("echo branch >>edited; test ! -e added", merged)
        with open(merged / "file", "rb", 0) as file, open(merged / "edited") as edited:
            assert file.read(1) == b"o"
            (HOST / "file").write_bytes(b"n" * size)
            shell("echo added >added; echo host >new; mv new edited", HOST)
            with fails_with(errno.EIO, errno.ESTALE):
                os.pread(file.fileno(), 1, size - 1)
            drop_caches()
            shell("ls -l edited; ls", merged)
            assert os.fstat(edited.fileno()).st_size == len("base\nbranch\n")
            with fails_with(errno.EIO, errno.ESTALE):
                os.pread(file.fileno(), 1, size - 1)
        drop_caches()
        assert (merged / "file").read_bytes() == b"n" * size
        assert shell("cat added edited", merged) == "added\nbase\nbranch"
        shell("mv added edited; mv edited file", merged)


class Model:
    """One side of the comparison: a directory, and the files that are open in it."""

    def __init__(self, root):
        self.root = root
        self.files = {}

    def open(self, slot, path, flags):
        file = os.open(self.root / path, flags | os.O_NOFOLLOW, 0o644)
        if slot in self.files:
            os.close(self.files[slot])
        self.files[slot] = file

    def operations(self, slot, first, second, offset, data, flags):
        file = self.files.get(slot, -1)
        source, target = self.root / first, self.root / second
        return [
            lambda: self.open(slot, first, flags),
            lambda: self.open(slot, first, flags | os.O_CREAT),
            lambda: os.close(self.files.pop(slot, -1)),
            lambda: os.pwrite(file, data, offset),
            lambda: os.pread(file, 20000, offset),
            lambda: os.ftruncate(file, offset),
            lambda: summary(os.fstat(file)),
            lambda: summary(os.lstat(source)),
            lambda: source.read_bytes(),
            lambda: sorted(os.listdir(source)),
            lambda: os.mkdir(source),
            lambda: os.rmdir(source),
            lambda: os.unlink(source),
            lambda: os.link(source, target, follow_symlinks=False),
            lambda: os.symlink(Path(second).name, source),
            lambda: os.readlink(source),
            lambda: os.rename(source, target),
            lambda: rename2(source, target, RENAME_NOREPLACE),
            lambda: rename2(source, target, RENAME_EXCHANGE),
            lambda: os.chmod(source, 0o700 | offset & 0o77),
            lambda: os.setxattr(source, "user.test", data[:20]),
            lambda: os.getxattr(source, "user.test"),
        ]

    def apply(self, choice, *arguments):
        operations = self.operations(*arguments)
        try:
            return operations[choice % len(operations)]()
        except OSError as error:
            return errno.errorcode[error.errno]


def summary(status):
    is_directory = stat.S_ISDIR(status.st_mode)
    return status.st_mode, None if is_directory else (status.st_size, status.st_nlink)


@pytest.mark.parametrize("seed", range(40 if LONG else 4))
@isolated
def test_random_operations_match_a_plain_directory(seed):
    generator = random.Random(seed)
    Path("plain").mkdir()
    plain, shared = Model(Path("plain")), Model(GUEST)

    def path():
        return "/".join(generator.choices("abcd", k=generator.choice([1, 1, 2, 2, 3])))

    with Server(*(NO_EXPIRY if seed % 2 else ["--cache", "1"])):
        for step in range(8000):
            arguments = (
                generator.randrange(1 << 20),
                generator.randrange(4),
                path(),
                path(),
                generator.randrange(30000),
                generator.randbytes(generator.randrange(1, 9000)),
                generator.choice([os.O_RDONLY, os.O_WRONLY, os.O_RDWR, os.O_RDWR | os.O_TRUNC])
                | generator.choice([0, 0, 0, os.O_APPEND, os.O_EXCL]),
            )
            assert shared.apply(*arguments) == plain.apply(*arguments), (step, arguments[:5])
    shell(f"diff -r --no-dereference plain {HOST}")
