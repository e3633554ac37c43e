"""Makes a paused sandbox look as if another host had saved it."""

import contextlib
import struct

import xxhash
from test_snapshot_files import MACHINE_HEADER, text

CPUID_ENTRY = struct.Struct("<10I")
REGISTERS = ("eax", "ebx", "ecx", "edx")


@contextlib.contextmanager
def editing_machine(sandbox):
    """Yields the newest saved state, and the offsets of its CPUID entries. The rate comes next."""
    path = max(sandbox.directory.rglob("machine.*"), key=lambda path: path.name)
    contents = path.read_bytes()
    magic, version, _, size = MACHINE_HEADER.unpack_from(contents)
    state = bytearray(contents[MACHINE_HEADER.size :])
    start = 4 + len(text("amd64")) + 4
    end = start + struct.unpack_from("<I", state, start - 4)[0]
    yield state, range(start, end, CPUID_ENTRY.size)
    checksum = xxhash.xxh3_64_intdigest(bytes(state))
    path.write_bytes(MACHINE_HEADER.pack(magic, version, checksum, size) + state)


def add_features(sandbox, leaf, register, bits):
    with editing_machine(sandbox) as (state, cpuid):
        [offset] = [at for at in cpuid if CPUID_ENTRY.unpack_from(state, at)[:2] == (leaf, 0)]
        entry = list(CPUID_ENTRY.unpack_from(state, offset))
        entry[3 + REGISTERS.index(register)] |= bits
        CPUID_ENTRY.pack_into(state, offset, *entry)


def lose_page_tables(sandbox):
    """The guest can still be restored, but resets itself as soon as it runs."""
    with editing_machine(sandbox) as (state, cpuid):
        offset = cpuid.stop + 8  # past the rate and the count of vCPUs
        for _ in ("MP_STATE", "REGS"):
            offset += 4 + struct.unpack_from("<I", state, offset)[0]
        struct.pack_into("<Q", state, offset + 4 + 240, 0)  # CR3, in struct kvm_sregs
