"""A template records the pages that a start touches. The record is a hint, and never trusted."""

import random
import re
import struct

import pytest
from harness import TINY


def encode(*lists):
    packed = [b"".join(struct.pack("<II", *run) for run in runs) for runs in lists]
    return b"".join(struct.pack("<I", len(pages)) + pages for pages in packed)


def decode(record):
    while record:
        [size] = struct.unpack_from("<I", record)
        runs = struct.iter_unpack("<II", record[4 : 4 + size])
        yield {page for first, count in runs for page in range(first, first + count)}
        record = record[4 + size :]


@pytest.fixture
def record(cordon):
    cordon("run", *TINY, "--", "true")
    # Other tests leave templates of other images in this shape.
    memory = (cordon.create(*TINY).directory / "memory.000000001").stat()
    [path] = [
        layer.with_name("working-set")
        for layer in cordon.home.glob("templates/*/memory.000000001")
        if layer.stat().st_ino == memory.st_ino
    ]
    original = path.read_bytes()
    yield path
    path.write_bytes(original)


def private_mebibytes(sandbox):
    status = sandbox.cordon.on_host(f"cat /proc/{sandbox.jailed()}/status")
    return int(re.search(r"RssAnon:\s+(\d+)", status)[1]) / 1024


def test_record_is_a_small_part_of_the_memory_and_is_used(cordon, record):
    written, touched = decode(record.read_bytes())
    assert len(written) > 100 and len(touched) < 8192
    assert len(written & touched) > len(written) / 2
    usual = private_mebibytes(cordon.create(*TINY))
    record.write_bytes(encode([(16384, 8192)], []))
    assert private_mebibytes(cordon.create(*TINY)) > usual + 16


def test_bad_record_changes_nothing_that_the_guest_sees(cordon, record):
    beyond = [(32767, 1), (32767, 2), (0xFFFFFFFF, 0xFFFFFFFF)]
    everything = [(0, 32768)]
    for damage in (b"", random.Random(1).randbytes(4000), encode(beyond, beyond), bytes(1 << 20)):
        record.write_bytes(damage)
        assert cordon("run", *TINY, "--", "echo", "well").out == "well\n"
    record.write_bytes(encode(everything, everything))
    assert private_mebibytes(cordon.create(*TINY)) < 64


def test_clones_inherit_the_record_and_copy_none_of_it(cordon, record):
    record.write_bytes(encode([(16384, 8192)], []))
    parent = cordon.create(*TINY)
    [clone] = parent.fork()
    assert (clone.directory / "working-set").samefile(record)
    assert private_mebibytes(clone) < private_mebibytes(parent) - 16
