"""Which files of a tree any process opens. The emulated host's kernel counts no bytes read."""

import contextlib
import ctypes
import os
import select
import struct
import threading
from pathlib import Path

from product import require

IN_OPEN, IN_Q_OVERFLOW, IN_ISDIR = 0x20, 0x4000, 0x40000000
EVENT = struct.Struct("iIII")


def gather(notices, chunks, over):
    while True:
        was_over = over.is_set()
        if select.select([notices], [], [], 0.05)[0]:
            chunks.append(notices.read(1 << 20))
        elif was_over:
            return


@contextlib.contextmanager
def files_below(root):
    """Yields a set, which afterwards holds their paths."""
    libc, opened, chunks, over = ctypes.CDLL(None), set(), [], threading.Event()
    with open(libc.inotify_init1(os.O_CLOEXEC), "rb", buffering=0) as notices:
        directories = {
            libc.inotify_add_watch(notices.fileno(), os.fsencode(directory), IN_OPEN): directory
            for directory, _, _ in os.walk(root)
        }
        require(-1 not in directories, f"cannot watch {root}; raise fs.inotify.max_user_watches")
        reader = threading.Thread(target=gather, args=(notices, chunks, over))
        reader.start()
        try:
            yield opened
        finally:
            over.set()
            reader.join()
    events, offset = b"".join(chunks), 0
    while offset < len(events):
        watch, mask, _, length = EVENT.unpack_from(events, offset)
        require(not mask & IN_Q_OVERFLOW, f"lost count of the files opened in {root}")
        offset += EVENT.size + length
        if not mask & IN_ISDIR:
            name = os.fsdecode(events[offset - length : offset].rstrip(b"\0"))
            opened.add(Path(directories[watch], name))
