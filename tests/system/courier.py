"""Lists and writes a branch as `diff` and `sync` do, one request at a time (tests/courier)."""

import struct
import tempfile
from pathlib import Path
from types import SimpleNamespace

from harness import BINARY

FILE, SYMLINK, DIRECTORY, REMOVAL = range(4)
ANY, LOWER = 2**64 - 1, 2**64 - 2
KINDS = {80: "file", 81: "link", 82: "removed", 83: "directory", 84: "whole", 89: "withheld"}
DATA, CLOSE, STATE = 85, 86, 90


def ask(sandbox, *arguments, **options):
    courier = sandbox.cordon.variant(command=[BINARY.parent / "tests/courier"])
    return courier(sandbox, *arguments, **options)


def take_text(payload):
    [size] = struct.unpack_from("<I", payload)
    return payload[4 : 3 + size].decode(), payload[4 + size :]


def listing(sandbox, known=(), paths=()):
    """`entries` by path, and the `delivery` and `owner` of the branch."""
    data = ask(sandbox, "list", *sorted(known), *(f"/{path}" for path in paths)).data
    result, parents, offset = SimpleNamespace(entries={}), [], 0
    while offset < len(data):
        kind, size = struct.unpack_from("<II", data, offset)
        payload = data[offset + 8 : offset + 8 + size]
        offset += 8 + size
        if kind == STATE:
            result.delivery, *result.owner = struct.unpack("<QII", payload)
        elif kind in KINDS:
            name, payload = take_text(payload)
            entry = SimpleNamespace(kind=KINDS[kind], data=b"")
            entry.target, rest = take_text(payload[22:])
            entry.stamp, entry.settled = struct.unpack_from("<Q?", rest) if rest else (0, False)
            result.entries["/".join([*parents, name])] = entry
            if entry.kind in ("directory", "whole"):
                parents.append(name)
        elif kind == DATA:
            entry.data += payload[8:]
        elif kind == CLOSE:
            parents.pop()
    return result


def step(kind, path, contents=None, expected=0, mode=0o644, time=0):
    """`contents` are bytes, or the Path of a file that holds them."""
    return kind, path, mode, time, expected, contents


def deliver(sandbox, *steps, identifier=1, manner="plain", status=0):
    """The stamps; or, if it must fail with the code `status`, the message."""
    with tempfile.TemporaryDirectory() as directory:
        words = []
        for number, (*fields, contents) in enumerate(steps):
            source = contents if isinstance(contents, Path) else Path(directory, str(number))
            if isinstance(contents, bytes):
                source.write_bytes(contents)
            words += [*fields, source]
        result = ask(sandbox, "deliver", identifier, manner, *words, status=status)
    return result.err if status else [int(line) for line in result.out.split()]
