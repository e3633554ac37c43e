"""Today's programs read the branches that release 0.2.0 stored. See docs/internals/formats.md.

`work` followed the host once, had one file applied, and was paused and shown by `diff`. The user
then edited `merged`. Its machine is left out, as those formats are the earlier release's.
"""

import pytest
from projects import changes, tree
from stored_releases import opened


@pytest.fixture
def old(tmp_path):
    return opened("0.2.0", tmp_path)


def test_the_diff_is_from_the_base(old):
    found = changes(old, "work")
    assert {path: change["status"] for path, change in found.items()} == {
        "folder/new": "added",
        "merged": "modified",
        "removed": "deleted",
    }
    assert "-1\n+agent\n" in found["merged"]["patch"] and "user" not in found["merged"]["patch"]


def test_what_was_shown_is_merged(old, tmp_path):
    old("apply", "work")
    assert {str(path): entry for path, entry in tree(tmp_path / "project").items()} == {
        "applied": (b"after\n", 0),
        "folder": True,
        "folder/kept": (b"kept\n", 0),
        "folder/new": (b"new\n", 0o100),
        "followed": (b"host\n", 0),
        "merged": (b"agent\n2\n3\n4\n5\n6\n7\n8\nuser\n", 0),
    }
    assert changes(old, "work") == {}


def test_a_pin_that_is_in_use_is_kept(old):
    packs = set(old.home.glob("pins/*/pack.*"))
    old("gc")
    assert packs and packs == set(old.home.glob("pins/*/pack.*"))


def test_steps_of_undo_and_kept_work(tmp_path):
    """`work` had a file discarded and expired. It was kept, applied in part, and removed."""
    old = opened("0.2.0-undo", tmp_path)
    assert [old.json("undo")["command"] for _ in range(3)] == ["rm", "apply", "discard"]
    assert (tmp_path / "project/forced").read_text() == "user\n"
    assert "-base\n+agent\n" in changes(old, "work")["forced"]["patch"]
    assert changes(old, "work").keys() == {"forced", "waiting"}
    assert "+discarded\n" in old("diff", "work-undone").out
