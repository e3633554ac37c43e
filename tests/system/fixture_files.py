"""Keeps a directory of Cordon's files as text, and makes it again. See docs/internals/formats.md.

usage: fixture_files.py DIRECTORY tests/fixtures/NAME

A file of text is kept as it is. Any other becomes NAME.hex: its size, and for each row of bytes
that are not all zeros, its offset, the bytes, how often they repeat, and a comment. A hard link
becomes a symbolic link to the file's first name.
"""

import itertools
import os
import sys
from pathlib import Path

ROW = 24


def is_text(data):
    return all(byte in b"\t\n" or 32 <= byte < 127 for byte in data)


def to_hex(data):
    lines = [f"{len(data)} bytes"]
    offset = 0
    for row, copies in itertools.groupby(data[at : at + ROW] for at in range(0, len(data), ROW)):
        count = sum(1 for _ in copies)
        if any(row):
            shown = "".join(chr(byte) if 32 < byte < 127 else "." for byte in row)
            lines.append(f"{offset:08x} {row.hex()} *{count} # {shown}")
        offset += count * ROW
    return "\n".join(lines) + "\n"


def write_from_hex(text, path):
    heading, *lines = text.splitlines()
    with path.open("wb") as file:
        file.truncate(int(heading.split()[0]))
        for offset, row, count, *_ in map(str.split, lines):
            file.seek(int(offset, 16))
            file.write(bytes.fromhex(row) * int(count.removeprefix("*")))


def files_in(directory):
    return sorted(path.relative_to(directory) for path in directory.rglob("*") if path.is_file())


def pack(directory, fixture):
    fixture.mkdir()  # One that exists is never written again.
    first_names = {}
    for name in files_in(directory):
        data = (directory / name).read_bytes()
        path = fixture / (name if is_text(data) else f"{name}.hex")
        path.parent.mkdir(parents=True, exist_ok=True)
        first = first_names.setdefault((directory / name).stat().st_ino, path)
        if first != path:
            path.symlink_to(os.path.relpath(first, path.parent))
        else:
            path.write_text(data.decode() if is_text(data) else to_hex(data))


def unpack(fixture, directory):
    first_names = {}
    for name in files_in(fixture):
        source = fixture / name
        path = directory / str(name).removesuffix(".hex")
        path.parent.mkdir(parents=True, exist_ok=True)
        first = first_names.setdefault(source.resolve(), path)
        if first != path:
            path.hardlink_to(first)
        elif name.suffix == ".hex":
            write_from_hex(source.read_text(), path)
        else:
            path.write_text(source.read_text())


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    pack(Path(sys.argv[1]), Path(sys.argv[2]))
