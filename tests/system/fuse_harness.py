"""Mounts the file server through /dev/fuse, with build/tests/fuse-mount. No guest is involved."""

import collections
import contextlib
import ctypes
import functools
import os
import resource
import subprocess
import sys
import time
import traceback
from pathlib import Path

import pytest
from harness import BINARY

FUSE_MOUNT = BINARY.parent / "tests/fuse-mount"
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

    @pytest.mark.usefixtures("in_tmp_path")
    @functools.wraps(test)
    def run(**parameters):
        child = os.fork()
        if child == 0:
            try:
                HOST.mkdir()
                GUEST.parent.mkdir()
                enter_namespaces()
                test(**parameters)
                os._exit(0)
            except BaseException:
                traceback.print_exc()
                sys.stderr.flush()
                os._exit(1)
        assert os.waitpid(child, 0)[1] == 0, "see the captured standard error"

    return run


def shell(script, directory="."):
    command = ["bash", "-euo", "pipefail", "-c", script]
    return subprocess.check_output(command, cwd=directory, text=True, timeout=900).strip()


class Server:
    def __init__(self, *options, mode="rw", directory=HOST):
        self.process = subprocess.Popen(
            [FUSE_MOUNT, f"--{mode}", f"share={directory}", *options, GUEST.parent],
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
