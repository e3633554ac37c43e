"""Random work on one git project, by its user and in sandboxes, and all that could lose it."""

import contextlib
import itertools
import json
import random
import re

from harness import TINY, Sandbox, read_until, wait_until
from orphans import processes
from projects import commit_all, edit_line, git, make_repository, numbered
from soak_ledger import HOST, UNFINISHED, Debt, Ledger, Marker, line_of
from test_crashes import await_flush

SANDBOX_LIMIT = 4
MARKER_LIMIT = 500
FILE_LINES = 300
# Edits to `a` are so many lines apart, and merge. Those to `journal` are at its end, and conflict.
SPACING = 4
EDITS = ("file", "line", "journal", "ignored")
RESOLVE = r"! grep -q '^<<<<<<<' journal || sed -i '/^[<=>]\{7\}/d' journal"
PURGED = Debt("purge", None, None)


class WorkSoak:
    """Each method in WEIGHTS does one operation, or returns False if none is possible.

    It first makes work that no diff has seen, wherever that is what the operation could lose.
    """

    WEIGHTS = {
        "create": 3, "fork": 1, "work": 4, "work_on_host": 5, "pause": 1, "resume": 4,
        "expire": 3, "expire_lease": 2, "crash": 3, "run": 1, "kill_run": 2, "collect": 3,
        "apply": 5, "apply_commits": 1, "sync": 3, "discard": 3, "snapshot": 1, "roll_back": 2,
        "remove": 3, "purge": 1, "undo": 9,
    }  # fmt: skip

    def __init__(self, cordon, service, project, seed, committer, deck):
        self.random, self.numbers = random.Random(seed), itertools.count(1)
        for name, text in {"journal": "journal\n", ".gitignore": "lib/\n.flushed\n"}.items():
            (project / name).write_text(text)
        make_repository(project)
        (project / "a").write_text(numbered(SPACING * MARKER_LIMIT))
        commit_all(project, "room")
        self.committer = committer(project)
        self.cordon, self.service = cordon.variant(directory=project), service
        self.project, self.ledger = project, Ledger(self.cordon, project)
        self.others = self.cordon.sandboxes().keys()
        # In the order in which they came, as a lease's name is random.
        self.boxes = {}
        self.expired, self.snapshots, self.deck = set(), [], list(deck)
        self.create()

    # Keeping the ledger

    def list_sandboxes(self):
        listed = self.cordon.sandboxes()
        names = [name for name in (*self.boxes, *listed) if name in listed.keys() - self.others]
        self.boxes = {name: listed[name] for name in names}

    def debt(self, command, name):
        return Debt(command, str(name), self.boxes[str(name)]["id"])

    @contextlib.contextmanager
    def accounting(self, *changed, debt=None):
        """For an operation that may change those sandboxes, or others that it adds to `account`.

        Only with a `debt` may it drop work.
        """
        before, old, ledger = self.ledger.visible(), self.boxes, self.ledger
        held = dict(ledger.places)
        account = {"changed": [*map(str, changed)], "debt": debt}
        yield account
        self.list_sandboxes()
        ledger.look_at_host()
        gone = [name for name in old if name not in self.boxes]
        for name in gone:
            ledger.places.pop(name, None)
        for name, box in self.boxes.items():
            known = old.get(name, {})
            is_as_before = all(known.get(key) == box[key] for key in ("id", "state"))
            if name in account["changed"] or not is_as_before:
                ledger.look_at(name)

        def excuse(marker):
            """A sandbox whose changes are all ignored may be collected, though not for good."""
            holders = [name for name in gone if marker in held.get(name, ())]
            if not account["debt"] and marker.kind == "ignored" and holders:
                return Debt("gc", holders[0], old[holders[0]]["id"])
            return account["debt"]

        ledger.settle(before, excuse)
        ledger.forgive(lambda debt: debt is PURGED)

    def choose(self, *states, expired=False):
        """With `expired`, also among those that cannot run until they are given more time."""
        fit = [
            name
            for name, box in self.boxes.items()
            if box["state"] in (states or [box["state"]])
            and (expired or box["id"] not in self.expired)
        ]
        return bool(fit) and Sandbox(self.cordon, self.random.choice(fit))

    def new_name(self):
        return f"box{next(self.numbers)}"

    def has_room(self):
        return sum(box["state"] != "kept" for box in self.boxes.values()) < SANDBOX_LIMIT

    # Making work

    def plan_edit(self, kind, is_users=False):
        number = next(self.numbers)
        assert number < MARKER_LIMIT
        lines = FILE_LINES if kind in ("file", "ignored") else 1
        path = {"line": "a", "journal": "journal", "file": "new/{}", "ignored": "lib/{}"}[kind]
        return Marker(number, kind, f"{line_of(number)}\n" * lines, is_users), path.format(number)

    def plan_work(self, box=None, may_commit=True):
        """Returns a script, and a function that enters what it did, given what it printed."""
        edit, path = self.plan_edit(self.random.choice(EDITS))
        line = line_of(edit.number)
        script = {
            "line": f"sed '{SPACING * edit.number}c {line}' a >/tmp/a; cat /tmp/a >a",
            "journal": f"echo {line} >>journal",
        }.get(edit.kind, f"mkdir -p {path[:3]}; yes {line} | head -n {FILE_LINES} >{path}")
        commits = may_commit and edit.kind != "ignored" and self.random.random() < 0.5
        if commits:
            script += f"; {self.committer.script(edit.number, path, box)}"

        def enter(name, printed):
            self.ledger.may_have_followed(name)
            self.ledger.add(name, edit)
            if commits:
                tip, *ancestors = printed.split()
                self.ledger.add(
                    name, Marker(edit.number, "commit", tip, False, frozenset(ancestors))
                )

        return f"cd /workspace; {RESOLVE}; {script}", enter

    def work_in(self, box):
        if self.boxes[box.name]["state"] == "running":
            script, enter = self.plan_work(box)
            enter(box.name, box.shell(script))
        return box

    def work(self):
        return (box := self.choose("running")) and self.work_in(box)

    def work_on_host(self):
        edit, name = self.plan_edit(
            self.random.choice(("file", "line", "journal", "journal")), True
        )
        path = self.project / name
        if edit.kind == "line":
            edit_line(path, SPACING * edit.number, line_of(edit.number))
        else:
            path.parent.mkdir(exist_ok=True)
            with path.open("a") as file:
                file.write(edit.text)
        self.ledger.add(HOST, edit)
        if self.random.random() < 0.4:
            commit_all(self.project, str(edit.number))
            commit = git(self.project, "rev-parse", "HEAD").strip()
            self.ledger.add(HOST, Marker(edit.number, "commit", commit, True))
            git(self.project, "gc", "-q", "--prune=now")
        return True

    # Starting and stopping

    def create(self):
        if not self.has_room():
            return False
        mode = self.random.choice(("branch", "branch", "copy"))
        box = self.cordon.create(*self.committer.options, "--name", self.new_name(), "--mode", mode)
        self.list_sandboxes()
        return self.work_in(box)

    def fork(self):
        if box := self.has_room() and self.choose("running", "paused"):
            with self.accounting(box):
                [child] = box.fork("--name", self.new_name())
            assert self.ledger.places[child.name] == self.ledger.places[box.name]
        return box

    def pause(self):
        if box := self.choose("running"):
            with self.accounting(self.work_in(box)):
                self.cordon("pause", box)
        return box

    def revive(self, box):
        with self.accounting(box):
            self.cordon("resume", box, "--ttl", "10h")
        self.expired.discard(self.boxes[str(box)]["id"])
        return box

    def resume(self):
        return (box := self.choose("paused", "stopped", expired=True)) and self.revive(box)

    def expire(self):
        if box := self.choose("running"):
            with self.accounting(self.work_in(box)):
                self.cordon("resume", box, "--ttl", "1s")
                wait_until(lambda: box.state() != "running")
            assert self.boxes[box.name]["state"] == "paused"
            self.expired.add(self.boxes[box.name]["id"])
        return box

    def expire_lease(self):
        lease = self.service.create(metadata={"cordon.workspace": str(self.project)})
        name = lease["sandboxID"]
        script, enter = self.plan_work(may_commit=self.committer.options == TINY)
        enter(name, self.service.shell(lease, script))
        self.list_sandboxes()
        with self.accounting(name):
            self.service.act(lease, "timeout", 204, timeout=1)
            self.await_retirement(name)
        return True

    def await_retirement(self, name):
        """What is kept at first is removed a moment later, if nothing in it is to be applied."""
        has_work = any(marker.kind != "ignored" for marker in self.ledger.places[name])
        ends = ("kept", None) if has_work else (None,)
        wait_until(lambda: self.cordon.sandboxes().get(name, {}).get("state") in ends)

    def crash(self):
        if box := self.choose("running"):
            half_write = f"exec 3>half{next(self.numbers)}; echo {UNFINISHED} >&3; echo; sleep 600"
            with self.accounting(self.work_in(box)), box.start(half_write) as writer:
                read_until(writer.stdout)
                await_flush(box)
                box.kill_monitor()
        return box

    def run(self, killed=False):
        name, (script, enter) = self.new_name(), self.plan_work()
        script += "; echo ready" + "; exec sleep 600" * killed
        options = *self.committer.options, "--name", name
        with self.cordon.start("run", *options, "--", "sh", "-ec", script) as process:
            enter(name, read_until(process.stdout, b"ready\n").decode().removesuffix("ready\n"))
            if killed:
                self.list_sandboxes()
            else:
                assert process.wait() == 0
        with self.accounting(name):
            wait_until(lambda: not any(name in words for words in processes(self.cordon).values()))
        if name in self.boxes:
            assert self.boxes[name]["state"] == ("kept" if killed else "stopped")
            self.expired.add(self.boxes[name]["id"])
        return True

    def kill_run(self):
        return self.run(killed=True)

    def collect(self):
        with self.accounting():
            self.cordon("gc")
        return True

    # What can be undone

    def apply(self):
        if box := self.choose(expired=True):
            forced = self.random.random() < 0.5
            flags = ["--force"] * forced + ["--ignored"] * (self.random.random() < 0.3)
            with self.accounting(self.work_in(box)):
                pass
            # What a fork had inherited leaves the diffs of its relatives too.
            changed = list(self.boxes) if self.boxes[box.name]["parent"] else [box]
            with self.accounting(*changed, debt=forced and self.debt("apply", box)):
                result = self.cordon("apply", box, *flags, status=None)
                assert result.status == 0 or "conflict" in result.err, result
            # Even by force, it drops only lines that overlap.
            dropped = [marker for marker, debt in self.ledger.debts.items() if debt[0] == "apply"]
            assert all(marker.kind == "journal" for marker in dropped)
        return box

    def unapplied_commits(self, name):
        return self.ledger.places[name] & {*self.ledger.commits.values()} - self.ledger.places[HOST]

    def take_commits(self, name):
        with self.accounting(name):
            pass
        with self.accounting():
            self.cordon("apply", name, "--git-branch", f"taken{next(self.numbers)}")
        assert not self.unapplied_commits(name)
        return name

    def apply_commits(self):
        names = [name for name in self.boxes if self.unapplied_commits(name)]
        return bool(names) and self.take_commits(self.random.choice(names))

    def sync(self):
        if box := self.choose("running", "paused", "stopped"):
            self.work_on_host()
            with self.accounting(self.work_in(box)):
                self.cordon("sync", box)
        return box

    def discard(self):
        if box := self.choose(expired=True):
            with self.accounting(self.work_in(box), debt=self.debt("discard", box)):
                self.cordon("discard", box)
            assert not self.ledger.places.get(box.name)
        return box

    def snapshot(self):
        if box := self.choose("running", "paused"):
            self.snapshots.append(box.snapshot(f"s{next(self.numbers)}-{self.mode_of(box)}"))
        return box

    def mode_of(self, box):
        return self.boxes[box.name]["mode"]

    def roll_back(self):
        if box := self.choose("running", "paused", "stopped"):
            fit = [name for name in self.snapshots if name.endswith(self.mode_of(box))]
            if not fit:
                return self.snapshot()
            with self.accounting(self.work_in(box), debt=self.debt("rollback", box)):
                self.cordon("rollback", box, self.random.choice(fit))
        return box

    def remove(self):
        """Without `--force` it may refuse. If it does not, only ignored files may go with it."""
        if box := self.choose(expired=True):
            with self.accounting(self.work_in(box)):
                result = self.cordon("rm", box, status=None)
            if result.status:
                assert "were not applied" in result.err
                with self.accounting(debt=self.debt("rm", box)):
                    self.cordon("rm", "--force", box)
            assert box.name not in self.boxes
        return box

    def purge(self):
        box, command = self.choose(expired=True), self.random.choice(("rm", "rm", "discard", "gc"))
        if command == "gc":
            self.collect()
            with self.accounting(debt=PURGED):
                self.cordon("gc", "--purge")
                self.ledger.remains.clear()
            self.ledger.forgive(lambda debt: True)
        elif box:
            identifier = self.boxes[box.name]["id"]
            with self.accounting(box, debt=PURGED):
                self.cordon(command, "--purge", box)
            if box.name not in self.boxes:
                self.ledger.forgive(lambda d: d.identifier == identifier and d.command != "apply")
        return box or command == "gc"

    def undo_last(self, *name):
        if not (steps := self.cordon.json("undo", "--list", *name)):
            return False
        command, name_then = steps[0]["command"], steps[0]["sandbox"]
        print(" undo", *name, steps[0])
        box = name_then in self.boxes and Sandbox(self.cordon, name_then)
        if box and self.boxes[name_then]["id"] in self.expired:
            if command == "sync" and self.boxes[name_then]["state"] != "kept":
                self.revive(box)
        elif box and self.random.random() < 0.5:
            self.work_in(box)
        with self.accounting() as account:
            result = self.cordon("undo", "--json", *name)
            undone = json.loads(result.data)
            account["changed"] += [*undone["sandboxes"], undone["aside"]]
            self.ledger.remains += re.findall(r"before the apply is in (.*)", result.err)
            if command == "rollback" and undone["aside"]:
                identifier = self.boxes[undone["sandboxes"][0]]["id"]
                account["debt"] = Debt("rm", undone["aside"], identifier)
        return True

    def undo(self):
        names = [*self.boxes, *(debt.name for debt in self.ledger.debts.values())]
        if names and self.random.random() < 0.5:
            return self.undo_last(self.random.choice(sorted(names)))
        return self.undo_last()

    # The whole

    def step(self):
        """Returns the name of the operation. They are dealt from a deck, so that each comes up."""
        while True:
            for index, name in enumerate(self.deck):
                if getattr(self, name)():
                    return self.deck.pop(index)
            cards = [name for name, weight in self.WEIGHTS.items() for _ in range(weight)]
            self.deck = self.random.sample(cards, len(cards))

    def recover_all(self):
        """Undoes until all that was not purged is in sight at once, and has git check commits."""
        while self.ledger.debts:
            marker = max(self.ledger.debts, key=lambda marker: (marker.number, marker.kind))
            assert self.undo_last(self.ledger.debts[marker].name), f"{marker} is lost"
        with self.accounting(*self.boxes):
            pass
        for name in self.boxes:
            if self.unapplied_commits(name):
                self.take_commits(name)
        git(self.project, "fsck", "--strict", "--no-dangling")
        assert self.ledger.visible() == self.ledger.markers() - self.ledger.purged
