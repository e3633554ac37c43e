"""Random operations give the same on the file server as on a plain directory.

CORDON_LONG_TESTS=1 tries more seeds.
"""

import errno
import os
import random
import stat
from pathlib import Path

import pytest
from fuse_harness import (
    GUEST,
    HOST,
    LONG,
    NO_EXPIRY,
    RENAME_EXCHANGE,
    RENAME_NOREPLACE,
    Server,
    isolated,
    rename2,
    shell,
)
from harness import OWN_HOST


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


# On the emulated arm64 host each seed takes a minute, and two cover both kinds of caching.
@pytest.mark.parametrize("seed", range(40 if LONG else 2 if OWN_HOST else 4))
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
