"""Random operations on a few sandboxes, checked against a model, and then a search for leaks."""

import collections
import contextlib
import dataclasses
import itertools
import os
import random
import time
from pathlib import Path

import pytest
from fault_operations import READ_WORDS, read_words, write_word
from harness import TINY
from orphans import orphan_files, orphan_processes, settled
from service_harness import LONG, Service
from soak_commits import GuestGit, HostGit
from soak_work import WorkSoak

SANDBOX_LIMIT = 4
SNAPSHOT_LIMIT = 3
LEASE_LIMIT = 2
POOLS = "pools: {base: {image: tiny, memory: 128M, minimum: 0}}"
FIRST_SEED = int(os.environ.get("CORDON_SOAK_SEED", "1"))

# The word in each place, and in the branch's base. It is 0 where there is none.
Words = collections.namedtuple("Words", "memory disk branch base", defaults=(0, 0, 0, 0))
EMPTY = Words()


@dataclasses.dataclass
class Model:
    """Of one sandbox. `saved` is what `resume --last-saved` returns to."""

    handle: object
    words: Words
    saved: Words | None
    state: str = "running"
    follows: bool = False
    rolled_back: bool = False
    is_fork: bool = False


class Soak:
    """Each method in WEIGHTS does one operation, or returns False if none is possible."""

    WEIGHTS = {
        "use": 20, "create": 3, "create_from": 3, "fork": 5, "snapshot": 7, "remove_snapshot": 5,
        "roll_back": 4, "pause": 5, "resume": 10, "crash": 3, "boot": 1, "apply": 4, "discard": 2,
        "remove": 8, "collect": 4, "run": 2, "refuse": 4, "sync": 4,
        "lease": 3, "use_lease": 5, "pause_lease": 2, "end_lease": 2,
    }  # fmt: skip

    def __init__(self, cordon, service, workspace, seed):
        self.cordon, self.service, self.workspace = cordon, service, workspace
        self.random = random.Random(seed)
        self.numbers = itertools.count(1)
        self.sandboxes, self.leases, self.snapshots, self.host_word = [], [], {}, 0
        self.create()
        # Its monitor lives through it all, so that whatever that leaks adds up.
        self.anchor = self.sandboxes[0]

    def choose(self, *states, spare_anchor=False):
        fit = [box for box in self.sandboxes if box.state in states]
        fit = [box for box in fit if not (spare_anchor and box is self.anchor)]
        return bool(fit) and self.random.choice(fit)

    def choose_snapshot(self):
        return bool(self.snapshots) and self.random.choice(list(self.snapshots))

    def has_room(self):
        return len(self.sandboxes) < SANDBOX_LIMIT

    def add(self, handle, words, follows=False):
        self.sandboxes.append(Model(handle, words, words, follows=follows))
        return True

    def merges_cleanly(self, box):
        return len({box.words.base, box.words.branch, self.host_word}) < 3

    def take_host_word(self, box):
        merged = self.host_word if box.words.branch == box.words.base else box.words.branch
        box.words = box.words._replace(branch=merged, base=self.host_word)

    def verify(self, box, then=":"):
        if box.follows and not box.rolled_back and self.merges_cleanly(box):
            self.take_host_word(box)
        assert Words(*read_words(box.handle, then), box.words.base) == box.words

    def use(self):
        if box := self.choose("running"):
            word = next(self.numbers)
            self.verify(box, then=write_word(word))
            box.words = Words(word, word, word, box.words.base)
        return box

    def create(self):
        options = (*TINY, "--workspace", self.workspace)
        words = Words(branch=self.host_word, base=self.host_word)
        return self.has_room() and self.add(self.cordon.create(*options), words, follows=True)

    def create_from(self):
        name = self.has_room() and self.choose_snapshot()
        return name and self.add(self.cordon.create("--from", name), self.snapshots[name])

    def fork(self):
        if box := self.has_room() and self.choose("running", "paused"):
            self.add(*box.handle.fork(), box.words)
            self.sandboxes[-1].is_fork = True
            box.saved = box.words
        return box

    def snapshot(self):
        if box := len(self.snapshots) < SNAPSHOT_LIMIT and self.choose("running", "paused"):
            self.snapshots[box.handle.snapshot(f"s{next(self.numbers)}")] = box.saved = box.words
        return box

    def remove_snapshot(self):
        if name := self.choose_snapshot():
            self.cordon("snapshot", "rm", name)
            del self.snapshots[name]
        return name

    def roll_back(self):
        name = self.choose_snapshot()
        if box := name and self.choose("running", "paused", "stopped", spare_anchor=True):
            self.cordon("rollback", box.handle, name)
            box.state, box.words, box.saved = "running", *[self.snapshots[name]] * 2
            box.rolled_back = True
        return box

    def pause(self):
        if box := self.choose("running", spare_anchor=True):
            self.cordon("pause", box.handle)
            box.state, box.saved = "paused", box.words
        return box

    def resume(self):
        box = self.choose("paused", "stopped")
        if box and box.saved:
            self.cordon("resume", box.handle, *["--last-saved"] * (box.state == "stopped"))
            box.state, box.words = "running", box.saved
        elif box:
            assert "never been saved" in self.cordon.refusal("resume", "--last-saved", box.handle)
        return box

    def crash(self):
        if box := self.choose("running", spare_anchor=True):
            box.handle.kill_monitor()
            box.state = "stopped"
        return box

    def boot(self):
        if box := self.choose("stopped"):
            self.cordon("resume", box.handle)
            box.state, box.words, box.saved = "running", box.words._replace(memory=0), None
            if box.words.branch != box.words.base:
                # If the crash came before the branch's next flush, the word is doubtful until then.
                self.verify(box, then="touch word")
        return box

    def may_move_other_bases(self, box):
        """Whether it does goes by the times of files, which the model lacks."""
        others = [other.words for other in self.sandboxes if other is not box]
        return box.is_fork and any(box.words.base == each.base != each.branch for each in others)

    def apply(self):
        box = self.choose("running")
        if box := box and not self.may_move_other_bases(box) and box:
            self.cordon("apply", "--force", box.handle)
            if box.words.branch != box.words.base:
                self.host_word = box.words.branch
            box.words = box.words._replace(base=box.words.branch)
            found = {path.name: int(path.read_text()) for path in self.workspace.iterdir()}
            assert found == ({"word": self.host_word} if self.host_word else {})
        return box

    def sync(self):
        if not (box := self.choose("running", "paused")) or not self.merges_cleanly(box):
            return False
        self.cordon("sync", box.handle)
        self.take_host_word(box)
        box.rolled_back = False
        if box.state == "paused":
            box.saved = box.words
        return True

    def discard(self):
        if box := self.choose("running", "paused"):
            self.cordon("discard", box.handle)
            box.words = box.words._replace(branch=box.words.base)
            box.saved = box.saved and box.saved._replace(branch=box.saved.base)
        return box

    def remove(self):
        if box := self.choose("running", "paused", "stopped", spare_anchor=True):
            if box.state == "running":
                self.verify(box)
            self.cordon("rm", "--force", box.handle)
            self.sandboxes.remove(box)
        return box

    def collect(self):
        return self.cordon("gc")

    def run(self):
        result = self.cordon(
            "run", *TINY, "--workspace", self.workspace, "--", "sh", "-c", READ_WORDS
        )
        assert Words(*map(int, result.out.split())) == Words(branch=self.host_word)
        return True

    def refuse(self):
        if box := self.choose("paused", "stopped"):
            assert box.state in self.cordon.refusal("exec", box.handle, "--", "true")
        return box

    def lease(self):
        if len(self.leases) == LEASE_LIMIT:
            return False
        self.leases.append(Model(self.service.create(), EMPTY, None))
        return True

    def choose_lease(self):
        return bool(self.leases) and self.random.choice(self.leases)

    def use_lease(self):
        if box := self.choose_lease():
            if box.state == "paused":
                self.service.act(box.handle, "connect", 201, timeout=LONG)
            word = next(self.numbers)
            script = f"cat /dev/shm/word 2>/dev/null || echo 0; echo {word} >/dev/shm/word"
            assert int(self.service.shell(box.handle, script)) == box.words.memory
            box.state, box.words = "running", Words(word)
        return box

    def pause_lease(self):
        if box := self.choose_lease():
            self.service.act(box.handle, "pause", 204 if box.state == "running" else 409)
            box.state = "paused"
        return box

    def end_lease(self):
        if box := self.choose_lease():
            self.service.kill(box.handle)
            self.leases.remove(box)
        return box

    def step(self):
        """Returns the name of the operation. One kind, at least, is always possible."""
        for name in self.random.choices(list(self.WEIGHTS), self.WEIGHTS.values(), k=1000):
            if getattr(self, name)():
                break
        expected = {box.handle.name: box.state for box in self.sandboxes}
        expected |= {box.handle["sandboxID"]: box.state for box in self.leases}
        assert {name: box["state"] for name, box in self.cordon.sandboxes().items()} == expected
        assert self.cordon.snapshots().keys() == self.snapshots.keys()
        return name

    def clear(self):
        """Of all but the anchor."""
        while self.remove() or self.remove_snapshot() or self.end_lease():
            pass
        self.verify(self.anchor)

    def holdings(self):
        """The descriptors and threads of the processes that last. Layers and packs come and go."""
        passing = r"(memory|disk|branch)\.[0-9]|/log|baseline|/pack\."
        count = f"ls -l fd | grep -cvE '{passing}'; ls task | wc -l"
        warden, monitor = self.anchor.handle.monitor(), self.anchor.handle.jailed()
        found = self.cordon.on_host(f"for p in {warden} {monitor}; do cd /proc/$p; {count}; done")
        service = Path(f"/proc/{self.service.process.pid}")
        numbers = [
            *map(int, found.split()),
            *(len(os.listdir(service / n)) for n in ("fd", "task")),
        ]
        holders = itertools.product(("warden", "monitor", "service"), ("descriptors", "threads"))
        return collections.Counter(dict(zip(holders, numbers, strict=True)))


@contextlib.contextmanager
def serving(cordon, configuration):
    """Yields the service. Afterwards nothing may be left, of it or of any sandbox."""
    cordon("gc", "--purge")
    others = orphan_files(cordon)
    with Service(cordon, configuration) as service:
        with cordon.tidying():
            yield service
        assert not settled(lambda: list(cordon.home.glob("service/leases/*")))
    cordon("gc", "--purge")
    assert not settled(lambda: orphan_files(cordon) - others)
    assert not settled(lambda: orphan_processes(cordon))
    for shelf in ("sandboxes", "snapshots", "staging", "pins", "undo"):
        assert not list(cordon.home.glob(f"{shelf}/*"))


def take_steps(soak, count):
    done = collections.Counter()
    for number in range(count):
        start, name = time.monotonic(), soak.step()
        done[name] += 1
        print(number, name, f"{time.monotonic() - start:.1f} s", flush=True)
    print(dict(done))


@pytest.mark.parametrize(
    "count", [20, pytest.param(1000, marks=[pytest.mark.soak, pytest.mark.timeout(7200)])]
)
def test_random_operations_match_the_model_and_leak_nothing(cordon, workspace, count):
    with serving(cordon, POOLS) as service:
        soak = Soak(cordon, service, workspace, FIRST_SEED)
        service.wait_until_ready()
        soak.verify(soak.anchor)
        before = soak.holdings()
        take_steps(soak, count)
        soak.clear()
        assert not settled(lambda: soak.holdings() - before)
        print(dict(before), dict(soak.holdings()))


def check_work(cordon, workspace, seed, committer, count, deck=()):
    with serving(cordon, f"workspace_roots: [{workspace}]\n{POOLS}") as service:
        soak = WorkSoak(cordon, service, workspace, seed, committer, deck)
        service.wait_until_ready()
        take_steps(soak, count)
        ledger = soak.ledger
        print(f"{len(ledger.markers())} markers, {len(ledger.debts)} of them to be undone")
        soak.recover_all()
        print(f"{len(ledger.visible())} found, {len(ledger.purged)} purged")


def test_no_work_is_lost_in_a_short_run(cordon, workspace):
    """So few operations, if left to chance, would miss most of what matters."""
    deck = "apply", "discard", "sync", "remove", "undo", "undo", "expire", "collect", "kill_run"
    check_work(cordon, workspace, FIRST_SEED, HostGit, len(deck), deck)


@pytest.mark.soak
@pytest.mark.timeout(3600)
@pytest.mark.parametrize("seed", range(FIRST_SEED, FIRST_SEED + 16))
def test_no_edit_or_commit_is_lost_unless_purged(cordon, workspace, seed):
    check_work(cordon.with_history(), workspace, seed, HostGit if seed % 4 else GuestGit, 60)
