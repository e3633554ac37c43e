"""The file server as a filesystem: real programs, odd files and limits.

CORDON_LONG_TESTS=1 walks a million files, and stresses it for longer.
"""

import errno
import fcntl
import mmap
import os
import resource
import socket
import stat

import pytest
from fuse_harness import (
    GUEST,
    HOST,
    LONG,
    NO_EXPIRY,
    Server,
    fails_with,
    isolated,
    make_tree,
    shell,
)
from harness import OWN_HOST

GIT = "git -c user.name=Test -c user.email=test@example.com -c gc.auto=0"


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
    # On the emulated arm64 host each thousand files takes seconds.
    directories = 1000 if LONG else 5 if OWN_HOST else 100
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
