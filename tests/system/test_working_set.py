"""A template records the pages that a start touches. The record is a hint, and never trusted."""

import os
import random
import re
import struct

import pytest
from harness import TINY

LAYER_DATA_OFFSET = 65536
LAYER_DATA_END = LAYER_DATA_OFFSET + (128 << 20)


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


def write_all_that_was_saved(record):
    """Not free pages, which the guest may hand back at any time. The kernel alone is over 8 MiB."""
    runs, budget, offset = [], 8192, LAYER_DATA_OFFSET
    with open(record.with_name("memory.000000001"), "rb", buffering=0) as layer:
        while budget and (start := layer.seek(offset, os.SEEK_DATA)) < LAYER_DATA_END:
            offset = min(layer.seek(start, os.SEEK_HOLE), LAYER_DATA_END)
            count = min((offset - start) // 4096, budget)
            runs.append(((start - LAYER_DATA_OFFSET) // 4096, count))
            budget -= count
    record.write_bytes(encode(runs, []))


def private_mebibytes(sandbox):
    status = sandbox.cordon.on_host(f"cat /proc/{sandbox.jailed()}/status")
    return int(re.search(r"RssAnon:\s+(\d+)", status)[1]) / 1024


def test_record_is_a_small_part_of_the_memory_and_is_used(cordon, record):
    written, touched = decode(record.read_bytes())
    assert len(written) > 100 and len(touched) < 8192
    assert len(written & touched) > len(written) / 2
    usual = private_mebibytes(cordon.create(*TINY))
    write_all_that_was_saved(record)
    assert private_mebibytes(cordon.create(*TINY)) > usual + 6


def test_bad_record_changes_nothing_that_the_guest_sees(cordon, record):
    beyond = [(32767, 1), (32767, 2), (0xFFFFFFFF, 0xFFFFFFFF)]
    everything = [(0, 32768)]
    for damage in (b"", random.Random(1).randbytes(4000), encode(beyond, beyond), bytes(1 << 20)):
        record.write_bytes(damage)
        assert cordon("run", *TINY, "--", "echo", "well").out == "well\n"
    record.write_bytes(encode(everything, everything))
    assert private_mebibytes(cordon.create(*TINY)) < 64


def test_clones_inherit_the_record_and_copy_none_of_it(cordon, record):
    write_all_that_was_saved(record)
    parent = cordon.create(*TINY)
    [clone] = parent.fork()
    assert (clone.directory / "working-set").samefile(record)
    assert private_mebibytes(clone) < private_mebibytes(parent) - 6


def test_branch_that_a_template_mounted_takes_each_projects_mode_and_owner(cordon, workspace):
    (workspace / "file").write_text("present\n")
    script = "stat -c '%a %u' .; cat file; touch new; stat -c %u file"
    for mode, user in ((0o700, 1234), (0o775, 0)):
        workspace.chmod(mode)
        result = cordon(
            "run", *TINY, "--rm", "--user", user, "--", "sh", "-ec", script, cwd=workspace
        )
        assert result.out == f"{mode:o} {user}\npresent\n{user}\n"
