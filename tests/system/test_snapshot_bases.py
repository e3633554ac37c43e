"""A made-up snapshot's pinned project, through archives and a registry."""

import json
import struct

import pytest
import xxhash
import zstandard
from harness import PLATFORM, Cordon
from oci_registries import Pushed, mock_registry
from test_snapshot_registry import DATA, DISK, FIRST, SECOND, START, make, pack, text

BASE, ITEM, CLOSE = 5, 6, 8
CONTENTS = b"the user's file\n"


def digest(data):
    def halves(value):
        return value % 2**64, value >> 64

    words = struct.pack("<5Q", len(data), 1, 0, *halves(xxhash.xxh3_128_intdigest(data)))
    return struct.pack("<QQ", *halves(xxhash.xxh3_128_intdigest(words)))


def item(name, mode, rest=b""):
    return ITEM, text(name) + struct.pack("<IIQQQ", mode, 0, 1, 2, 3) + rest


PROJECT = [
    (BASE, bytes(8)),
    item("", 0o40755),
    item("file", 0o100644, struct.pack("<Q", len(CONTENTS)) + digest(CONTENTS) + b"\1"),
    (DATA, bytes(8) + CONTENTS),
    (CLOSE, b""),
    item("", 0o40755),
    (CLOSE, b""),
]


def archive(name, files, project=PROJECT):
    listed = {key: {"checksum": part.checksum, "bytes": part.bytes} for key, part in files.items()}
    manifest = {"format": 2, "name": name, "id": "0", "sandbox": "source", "files": listed}
    manifest |= {"architecture": PLATFORM, "image": "tiny", "mode": "copy", "pinned": True}
    manifest |= {"cpus": 1, "memory": DISK, "disk": DISK}
    start = text("CORDONEX") + struct.pack("<I", 2) + text(json.dumps(manifest))
    records = [record for key, part in files.items() for record in part.records(key)]
    return pack([(START, start), *project, *records])


def exported(cordon, name):
    """Its version, and its records."""
    result = cordon("snapshot", "export", name, "-")
    stream = zstandard.ZstdDecompressor().decompressobj().decompress(result.data)
    version = struct.unpack_from("<I", stream, 8 + len(text("CORDONEX")))[0]
    assert ("holds the project's files and git history" in result.err) == (version > 1)
    return version, stream


@pytest.fixture
def sender(tmp_path_factory):
    cordon = Cordon(tmp_path_factory.mktemp("sender"))
    for name, files in ("first", FIRST), ("second", SECOND):
        cordon("snapshot", "import", "-", input=archive(name, files))
    return cordon


def test_only_an_archive_with_a_base_has_the_new_version(sender):
    version, stream = exported(sender, "first")
    assert version == 2 and CONTENTS in stream
    version, stream = exported(sender, make(sender, "plain"))
    assert version == 1 and b"pinned" not in stream


@pytest.mark.parametrize(
    ("project", "cause"), [([], "lacks its pinned project"), (PROJECT * 2, "unknown type")]
)
def test_an_archive_has_one_base(sender, project, cause):
    assert cause in sender.refusal("snapshot", "import", "-", input=archive("bad", FIRST, project))


def test_a_base_crosses_a_registry_once(sender, tmp_path):
    receiver = Cordon(tmp_path)
    with mock_registry(Pushed()) as registry:
        for name in "first", "second":
            pushed = sender.json("snapshot", "push", name, registry.name)
            pulled = receiver.json("snapshot", "pull", pushed["reference"], name)
            for transfer in pushed, pulled:
                assert ("base" in transfer["transferred"]) == (name == "first")
        receiver("snapshot", "rm", "first")
        assert CONTENTS in exported(receiver, "second")[1]
        (receiver.home / "snapshots/second/registry.json").unlink()
        again = receiver.json("snapshot", "push", "second", registry.name)
        assert (again["digest"], again["transferred"]) == (pushed["digest"], [])
