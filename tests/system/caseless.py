"""A filesystem that ignores case and has short names, as FAT does, served through /dev/fuse."""

import contextlib
import errno
import os
import signal
import stat
import struct
from pathlib import Path

from fuse_harness import LIBC, check, shell

HEADER = struct.Struct("IIQQ16x")
LOOKUP, FORGET, GETATTR, SETATTR, MKDIR, UNLINK, RMDIR, RENAME = 1, 2, 3, 4, 9, 10, 11, 12
OPEN, READ, WRITE, RELEASE, INIT, OPENDIR, READDIR, RELEASEDIR = 14, 15, 16, 18, 26, 27, 28, 29
STATFS, CREATE, INTERRUPT, BATCH_FORGET, RENAME2 = 17, 35, 36, 42, 45
SET_MODE, SET_SIZE = 1, 8


def attributes(status):
    times = [divmod(time, 10**9) for time in (0, status.st_mtime_ns, status.st_ctime_ns)]
    return struct.pack(
        "6Q10I",
        *(status.st_ino, status.st_size, status.st_blocks),
        *(seconds for seconds, _ in times),
        *(nanoseconds for _, nanoseconds in times),
        *(status.st_mode, status.st_nlink, 0, 0, 0, 4096, 0),
    )


class Caseless:
    """A node is a descriptor of the file in the backing directory, and is never forgotten."""

    def __init__(self, backing):
        self.nodes = {1: os.open(backing, os.O_PATH)}

    def path(self, node):
        return Path(os.readlink(f"/proc/self/fd/{self.nodes[node]}"))

    def child(self, node, name):
        name = name.split(b"\0")[0].decode()
        for entry in self.path(node).iterdir():
            short = entry.name.replace(".", "")[:6] + "~1"
            if name.rstrip(".").casefold() in (entry.name.casefold(), short.casefold()):
                return entry
        return self.path(node) / name

    def entry(self, path):
        status = path.lstat()
        if status.st_ino not in self.nodes:
            self.nodes[status.st_ino] = os.open(path, os.O_PATH)
        return struct.pack("4Q2I", status.st_ino, 0, 0, 0, 0, 0) + attributes(status)

    def listing(self, node, offset):
        for position, entry in list(enumerate(sorted(self.path(node).iterdir()), 1))[offset:]:
            name, status = entry.name.encode(), entry.lstat()
            kind = stat.S_IFMT(status.st_mode) >> 12
            head = struct.pack("QQII", status.st_ino, position, len(name), kind)
            return head + name + bytes(-len(name) % 8)
        return b""

    def rename(self, node, body, size):
        [parent] = struct.unpack_from("Q", body)
        old, new, _ = body[size:].split(b"\0")
        old, new = self.child(node, old), self.child(parent, new)
        flags = struct.unpack_from("I", body, 8)[0] if size > 8 else 0
        check(LIBC.renameat2(0, bytes(old), 0, bytes(new), flags))

    def answer(self, opcode, node, body):
        file = f"/proc/self/fd/{self.nodes.get(node)}"
        if opcode == INIT:
            return struct.pack("4I2HI", 7, 31, 0, 0, 0, 0, 1 << 16) + bytes(40)
        if opcode == SETATTR:
            valid, size, mode = struct.unpack_from("I12xQ44xI", body)
            if valid & SET_SIZE:
                os.truncate(file, size)
            if valid & SET_MODE:
                os.chmod(file, mode)
        if opcode in (GETATTR, SETATTR):
            return bytes(16) + attributes(os.stat(file))
        if opcode == LOOKUP:
            return self.entry(self.child(node, body))
        if opcode in (OPEN, OPENDIR, STATFS):
            return bytes(80 if opcode == STATFS else 16)
        if opcode in (READ, WRITE, READDIR):
            offset, size = struct.unpack_from("8xQI", body)
            if opcode == READDIR:
                return self.listing(node, offset)
            with open(file, "r+b") as opened:
                opened.seek(offset)
                if opcode == READ:
                    return opened.read(size)
                return struct.pack("I4x", opened.write(body[40:]))
        if opcode == CREATE:
            (path := self.child(node, body[16:])).touch()
            return self.entry(path) + bytes(16)
        if opcode == MKDIR:
            (path := self.child(node, body[8:])).mkdir()
            return self.entry(path)
        if opcode in (UNLINK, RMDIR):
            (os.unlink if opcode == UNLINK else os.rmdir)(self.child(node, body))
        elif opcode in (RENAME, RENAME2):
            self.rename(node, body, 8 if opcode == RENAME else 16)
        elif opcode not in (RELEASE, RELEASEDIR):
            raise OSError(errno.ENOSYS, "not supported")
        return b""

    def serve(self, device):
        while request := os.read(device, 1 << 17):
            _, opcode, unique, node = HEADER.unpack_from(request)
            if opcode in (FORGET, BATCH_FORGET, INTERRUPT):
                continue
            try:
                code, reply = 0, self.answer(opcode, node, request[HEADER.size :])
            except OSError as error:
                code, reply = -error.errno, b""
            with contextlib.suppress(FileNotFoundError):
                os.write(device, struct.pack("IiQ", 16 + len(reply), code, unique) + reply)


@contextlib.contextmanager
def caseless(backing, place):
    """Shows `backing` at `place`. For a test that is `isolated`."""
    device = os.open("/dev/fuse", os.O_RDWR)
    options = f"fd={device},rootmode=40000,user_id=0,group_id=0".encode()
    check(LIBC.mount(b"caseless", bytes(place), b"fuse", 0, options))
    if (child := os.fork()) == 0:
        try:
            Caseless(backing).serve(device)
        finally:
            os._exit(0)
    os.close(device)
    try:
        yield
    finally:
        shell(f"umount --lazy {place}")
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)
