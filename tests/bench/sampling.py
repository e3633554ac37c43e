"""The kernel's performance events on CPU 0: a counter of VM exits, and a sampler.

The constants and layouts are those of perf_event_open(2), on x86-64.
"""

import contextlib
import ctypes
import dataclasses
import fcntl
import mmap
import os
import struct
from pathlib import Path

from product import require

PERF_EVENT_OPEN = 298
TYPE_SOFTWARE, TYPE_TRACEPOINT = 1, 2
CPU_CLOCK = 0
ENABLE, DISABLE = 0x2400, 0x2401
SAMPLE_IP, SAMPLE_TID, SAMPLE_CALLCHAIN = 1 << 0, 1 << 1, 1 << 5
DISABLED, MMAP, TASK, EXCLUDE_CALLCHAIN_USER = 1 << 0, 1 << 8, 1 << 13, 1 << 22
RECORD_MMAP, RECORD_FORK, RECORD_SAMPLE = 1, 7, 9
MODES = {1: "kernel", 2: "user", 4: "guest kernel", 5: "guest user"}
HEAD_OFFSET = 1024
RING_SIZE = 32 << 20
# In instructions. Taking a sample costs a few thousand.
PERIOD = 50_000


@contextlib.contextmanager
def opened(kind, event, period=0, fields=0, flags=0):
    attributes = struct.pack("=IIQQQ8xQ16x", kind, 64, event, period, fields, flags)
    descriptor = ctypes.CDLL(None).syscall(PERF_EVENT_OPEN, attributes, -1, 0, -1, 0)
    require(descriptor >= 0, "cannot open a performance event")
    try:
        yield descriptor
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def counting_exits():
    """Yields a function that returns the VM exits so far. Counting them costs instructions."""
    event = int(Path("/sys/kernel/tracing/events/kvm/kvm_exit/id").read_text())
    with opened(TYPE_TRACEPOINT, event) as counter:
        yield lambda: int.from_bytes(os.read(counter, 8), "little")


@contextlib.contextmanager
def recording(path):
    """Yields a context manager, inside which samples are taken. Then writes them all to `path`."""
    fields = SAMPLE_IP | SAMPLE_TID | SAMPLE_CALLCHAIN
    flags = DISABLED | MMAP | TASK | EXCLUDE_CALLCHAIN_USER
    with (
        opened(TYPE_SOFTWARE, CPU_CLOCK, PERIOD, fields, flags) as sampler,
        mmap.mmap(sampler, mmap.PAGESIZE + RING_SIZE) as ring,
    ):

        @contextlib.contextmanager
        def sampled():
            fcntl.ioctl(sampler, ENABLE)
            yield
            fcntl.ioctl(sampler, DISABLE)

        yield sampled
        [size] = struct.unpack_from("=Q", ring, HEAD_OFFSET)
        require(size < RING_SIZE - mmap.PAGESIZE, "there were too many samples; use fewer rounds")
        path.write_bytes(ring[mmap.PAGESIZE : mmap.PAGESIZE + size])


@dataclasses.dataclass(frozen=True)
class Mapping:
    start: int
    size: int
    offset: int
    path: str


@dataclasses.dataclass(frozen=True)
class Sample:
    mode: str
    process: int
    # The process's code, in the order in which it was mapped.
    mappings: tuple[Mapping, ...]
    address: int
    # In the host's kernel, innermost first.
    callers: tuple[int, ...]


def samples_in(data, mappings):
    """`mappings` has the code of each process that was there before the recording began."""
    mappings = dict(mappings)
    position = 0
    while position < len(data):
        kind, misc, size = struct.unpack_from("=IHH", data, position)
        body = data[position + 8 : position + size]
        position += size
        if kind == RECORD_FORK:
            child, parent = struct.unpack_from("=II", body)
            mappings[child] = mappings.get(parent, ())
        elif kind == RECORD_MMAP:
            process, start, length, offset = struct.unpack_from("=I4xQQQ", body)
            mapping = Mapping(start, length, offset, body[32:].split(b"\0")[0].decode())
            mappings[process] = (*mappings.get(process, ()), mapping)
        elif kind == RECORD_SAMPLE:
            address, process, depth = struct.unpack_from("=QI4xQ", body)
            # The first entry only marks the kernel's part.
            callers = struct.unpack_from(f"={depth}Q", body, 24)[1:]
            yield Sample(MODES[misc & 7], process, mappings.get(process, ()), address, callers)
