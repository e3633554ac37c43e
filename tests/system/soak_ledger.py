"""Where each edit and commit of a soak is, as Cordon's commands and the user's git show it."""

import collections
import dataclasses
import hashlib
import re
from pathlib import Path

from projects import git

HOST = "the host"
# What a file holds while a guest is still writing it.
UNFINISHED = "unfinished"
LABEL = re.compile(r"mark (\d+)")


@dataclasses.dataclass(frozen=True)
class Marker:
    """An edit, whose `text` is like no other, or a commit, whose `text` is its hash."""

    number: int
    kind: str
    text: str = dataclasses.field(repr=False)
    is_users: bool
    ancestors: frozenset = dataclasses.field(default=frozenset(), repr=False)


# A step that dropped a marker, so that `cordon undo NAME` is to bring that back.
Debt = collections.namedtuple("Debt", "command name identifier")


def line_of(number):
    return f"mark {number} {hashlib.sha256(b'%d' % number).hexdigest()[:24]}"


class Ledger:
    """`places` has the markers that the host, and each sandbox, is known to hold.

    No operation overwrites a marker. So one that is in no place has a debt, or was purged, or is
    lost.
    """

    def __init__(self, cordon, project):
        self.cordon, self.project = cordon, project
        self.edits, self.commits = {}, {}
        self.places = {HOST: set()}
        self.debts = {}
        # Where `undo` has said that it put files which it could not put back.
        self.remains = []
        self.purged = set()

    def add(self, place, marker):
        if marker.kind == "commit":
            self.commits[marker.text] = marker
        else:
            self.edits[marker.number] = marker
        self.places.setdefault(place, set()).add(marker)

    def visible(self):
        return set().union(*self.places.values())

    def find_edits(self, text):
        assert UNFINISHED not in text
        found = {self.edits[int(number)] for number in LABEL.findall(text)}
        torn = [marker for marker in found if marker.text not in text]
        assert not torn
        return found

    def find_commits(self, hashes):
        return {self.commits[commit] for commit in hashes if commit in self.commits}

    def look_at_host(self):
        paths = [path for top in (self.project, *self.remains) for path in Path(top).rglob("*")]
        texts = [path.read_text() for path in paths if path.is_file() and ".git" not in path.parts]
        found = self.find_commits(git(self.project, "rev-list", "--all").split())
        self.places[HOST] = found.union(*map(self.find_edits, texts))

    def look_at(self, name):
        found = set()
        for change in self.cordon.json("diff", name, "--ignored", "--git-dir")["changes"]:
            added = "".join(re.findall(r"(?m)^\+(.*\n)", change["patch"]))
            if change["path"].startswith(".git/refs/heads/"):
                for tip in self.find_commits(added.split()):
                    found |= {tip} | self.find_commits(tip.ancestors)
            elif not change["path"].startswith(".git/"):
                found |= self.find_edits(added)
        # The user's own work is not safe merely because a sandbox has a copy.
        self.places[name] = {marker for marker in found if not marker.is_users}

    def may_have_followed(self, name):
        """Then its diff no longer shows what the host has too."""
        self.places[name] = self.places.get(name, set()) - self.places[HOST]

    def settle(self, before, excuse):
        """`excuse` gives the debt, if any, of each marker that was visible and is so no longer."""
        now = self.visible()
        lost = [marker for marker in before - now if not excuse(marker)]
        assert not lost
        self.debts |= {marker: excuse(marker) for marker in before - now}
        self.debts = {marker: debt for marker, debt in self.debts.items() if marker not in now}
        self.purged -= now

    def forgive(self, is_purged):
        self.purged |= {marker for marker, debt in self.debts.items() if is_purged(debt)}
        self.debts = {marker: debt for marker, debt in self.debts.items() if not is_purged(debt)}

    def markers(self):
        return {*self.edits.values(), *self.commits.values()}
