"""The operations that test_faults.py disturbs, each with what must hold afterwards."""

import contextlib
import http.client
import itertools
import json
import random
import subprocess

from fault_harness import Operation
from harness import PATIENCE, TINY, Result, Sandbox, wait_until
from oci_images import Image, Root, file, images, stored, tar
from oci_registries import Pushed, mock_registry
from orphans import processes
from service_harness import LONG, Service
from test_snapshot_registry import make as make_up_snapshot

NUMBERS = itertools.count(1)
PLACES = "/dev/shm/word /var/tmp/word /workspace/word"
READ_WORDS = f"for f in {PLACES}; do w=0; [ ! -e $f ] || read w <$f; echo $w; done"


def write_word(word):
    """A script that puts a word in memory, and flushes it to both disks."""
    return f"for f in {PLACES}; do echo {word:08} 1<>$f; done; sync {PLACES}"


def read_words(sandbox, then=":"):
    """Those in memory and on the two disks. Where there is none, it is 0."""
    return [int(word) for word in sandbox.shell(f"{READ_WORDS}; {then}").split()]


def final_state(sandbox):
    """Its monitor may be dying, or may not yet have seen that its creator is gone."""

    def answers():
        # Unlike `exec`, this does not wait for a sandbox that turns out to be paused.
        probe = "cp", f"{sandbox}:/etc/passwd", sandbox.cordon.directory
        return sandbox.cordon(*probe, status=None).status == 0

    wait_until(lambda: sandbox.state() != "running" or answers())
    return sandbox.state()


class InWorkspace(Operation):
    def __init__(self, machine):
        super().__init__(machine)
        name = f"workspace-{next(NUMBERS)}"
        self.files = machine.view / name
        self.files.mkdir()
        self.options = (*TINY, "--workspace", machine.disk / name)
        if not any(self.cordon.home.glob("templates/*")):
            self.cordon("run", *self.options, "--", "true")
        self.new = Sandbox(self.cordon, "new")

    def check_new(self, result, fault):
        """A sandbox that was announced runs. One that was not is absent, or can be started."""
        state = "new" in self.cordon.sandboxes() and final_state(self.new)
        if result.out:
            assert state == "running" or (state == "stopped" and fault.kills_monitor)
        assert result.out == "new\n" or result.status != 0
        if state:
            self.cordon("resume", self.new)
        return state


class Create(InWorkspace):
    def prepare(self):
        # Nothing connects to it. It is allowed so that there is a proxy.
        port = self.cordon.no_registry.getsockname()[1]
        return "create", *self.options, "--name", "new", "--allow", f"host.cordon.internal:{port}"

    def check(self, result, fault):
        if self.check_new(result, fault):
            assert self.new.shell("hostname") == "new\n"
            self.cordon("rm", "--purge", self.new)


class CreateFrom(Create):
    """Where a template would be blamed for a dead monitor and made again, a snapshot is not."""

    def __init__(self, machine):
        super().__init__(machine)
        source = self.cordon.create(*self.options)
        self.snapshot = source.snapshot()
        self.cordon("rm", "--purge", source)

    def prepare(self):
        return "create", "--from", self.snapshot, "--name", "new"


class FirstCreate(Create):
    """It has the template, and the files that sandboxes share, to make first."""

    steps = r"objects|templates|staging/N/(kernel|image|live/|(disk|branch)\.)"

    def prepare(self):
        self.cordon("gc", "--templates")
        return super().prepare()

    def check(self, result, fault):
        super().check(result, fault)
        if templates := set(self.cordon.home.glob("templates/*/kernel")):
            [kernel] = templates
            identity = kernel.parent.stat().st_ino
            self.cordon("run", *self.options, "--", "true")
            assert kernel.parent.stat().st_ino == identity


class Run(InWorkspace):
    """For its janitor."""

    def prepare(self):
        return "run", *self.options, "--name", "new", "--", "true"

    def check(self, result, fault):
        assert "new" not in self.cordon.sandboxes()


class OnSandbox(InWorkspace):
    """`word` is what the sandbox holds, and `saved` what it may have held at its last save."""

    def __init__(self, machine):
        super().__init__(machine)
        self.sandbox = None

    def create(self):
        return self.cordon.create(*self.options, "--name", "old")

    def is_worn(self):
        return len(list(self.sandbox.directory.glob("memory.*"))) > 8

    def prepare(self):
        word = next(NUMBERS)
        if self.sandbox and not self.is_worn():
            assert read_words(self.sandbox, then=write_word(word)) == [self.word] * 3
        else:
            if self.sandbox:
                assert read_words(self.sandbox) == [self.word] * 3
                self.cordon("rm", "--purge", self.sandbox)
            self.sandbox, self.saved = self.create(), {0}
            self.sandbox.shell(write_word(word))
        self.word = word
        self.saved.add(word)
        return self.arguments()

    def has_half_a_save(self):
        names = [path.name for path in self.sandbox.directory.glob("[dbm]*.*[0-9]")]
        machines = [name for name in names if name.startswith("machine")]
        return (
            len(machines) > 1
            or max(name[-9:] for name in names) != machines[0][-9:]
            or any(self.sandbox.directory.glob("live/m*"))
        )

    def check_both_recoveries(self, acknowledged):
        """Neither changes a file that the other needs, so hard links will do for a copy."""
        directory, copy = self.sandbox.directory, self.machine.view / "copy"
        subprocess.run(["cp", "-al", directory, copy], check=True, timeout=PATIENCE)
        self.cordon("resume", "--last-saved", self.sandbox)
        possible = {self.word} if acknowledged else self.saved
        assert read_words(self.sandbox) in [[word] * 3 for word in possible]
        self.cordon("rm", "--purge", self.sandbox)
        copy.rename(directory)
        self.cordon("resume", self.sandbox)
        assert read_words(self.sandbox) == [0, self.word, self.word]
        self.cordon("rm", "--purge", self.sandbox)
        self.sandbox = None

    def check_sandbox(self, result, fault, states=("running",)):
        """If it runs afterwards, the next `prepare` checks what it holds."""
        state = final_state(self.sandbox)
        if state == "stopped" and fault.kills_monitor:
            self.check_both_recoveries(result.status == 0)
            return
        assert state in states
        if state == "paused":
            self.cordon("resume", self.sandbox)
        elif self.has_half_a_save():
            self.sandbox.cycle()

    def finish(self):
        assert not self.sandbox or read_words(self.sandbox) == [self.word] * 3


class Snapshot(OnSandbox):
    def arguments(self):
        return "snapshot", "create", self.sandbox, "taken"

    def check(self, result, fault):
        if "taken" in self.cordon.snapshots():
            clone = self.cordon.create("--from", "taken")
            assert read_words(clone) == [self.word] * 3
            self.cordon("rm", "--purge", clone)
            self.cordon("snapshot", "rm", "taken")
        else:
            assert result.status != 0
        self.check_sandbox(result, fault)


class CompactingSnapshot(Snapshot):
    steps = r"merging|(rename|unlink) state/sandboxes/old/(memory|disk|branch)"

    def __init__(self, machine):
        super().__init__(machine)
        sandbox = super().create()
        while len(list(sandbox.directory.glob("memory.*"))) < 12:
            self.deep = sandbox.snapshot()
        self.cordon("rm", "--purge", sandbox)

    def create(self):
        return self.cordon.create("--from", self.deep, "--name", "old")

    def is_worn(self):
        return True

    def has_half_a_save(self):
        return True


class Checkpoint(OnSandbox):
    """The one after a command that changes only memory. Whatever befalls it, the sandbox runs."""

    steps = r"history|staging|/(memory|machine|disk|branch|checkpoint|unflushed|merging)"

    def __init__(self, machine):
        super().__init__(machine)
        self.cordon = self.cordon.with_history()

    @contextlib.contextmanager
    def start(self):
        """The operation is over only once its worker has gone too."""

        def release_and_wait():
            result = release()
            self.await_worker()
            return result

        with super().start() as (process, release):
            yield process, release_and_wait

    def await_worker(self):
        def is_worker(words):
            """The stepper of a monitor runs through `cordon emulate`, until this is over."""
            return words[0] == "cordon" and "emulate" not in words

        wait_until(lambda: not any(map(is_worker, processes(self.cordon).values())))

    def arguments(self):
        self.before = self.cordon.json("history", self.sandbox)[-1]["checkpoint"]
        self.await_worker()
        return "exec", self.sandbox, "--", "sh", "-c", "echo 1 >/dev/shm/word"

    def check(self, result, fault):
        assert final_state(self.sandbox) == "running"
        assert result.status == 0 or not fault.fills
        *earlier, latest = (
            each["checkpoint"] for each in self.cordon.json("history", self.sandbox)
        )
        assert fault or latest != self.before
        if latest != self.before:
            self.cordon("rollback", self.sandbox, latest)
        if result.status == 0:
            assert read_words(self.sandbox) == [1, self.word, self.word]
        if fault and fault.fills and self.before not in (*earlier, latest):
            # It was thinned out to make room.
            self.sandbox.shell(write_word(self.word))
        else:
            self.cordon("rollback", self.sandbox, self.before)


class CompactingCheckpoint(Checkpoint):
    steps = r"merging|unlink (memory|disk|branch)|history/N/@N/(memory|disk|branch)"

    def arguments(self):
        while len(list(self.sandbox.directory.glob("memory.*"))) != 12:
            self.sandbox.shell("true")
            self.await_worker()
        return super().arguments()


class Fork(OnSandbox):
    def arguments(self):
        return "fork", self.sandbox, "--name", "new"

    def check(self, result, fault):
        if self.check_new(result, fault):
            in_memory, *on_disks = read_words(self.new)
            assert on_disks == [self.word] * 2
            assert in_memory == self.word or not result.out or fault.kills_monitor
            self.cordon("rm", "--purge", self.new)
        self.check_sandbox(result, fault)


class Pause(OnSandbox):
    def arguments(self):
        return "pause", self.sandbox

    def check(self, result, fault):
        self.check_sandbox(result, fault, ("paused",) + ("running",) * (result.status != 0))


class Resume(OnSandbox):
    def arguments(self):
        self.cordon("pause", self.sandbox)
        return "resume", self.sandbox

    def check(self, result, fault):
        self.check_sandbox(result, fault, ("running",) + ("paused",) * (result.status != 0))


class Flush(OnSandbox):
    """The guest writes a file and flushes it, on each disk."""

    steps = "live/"

    def arguments(self):
        self.contents = f"{random.Random(self.word).randbytes(20_000).hex()}\n"
        write = "dd if=/dev/shm/data of=$path conv=fsync 2>/dev/null; echo $path"
        self.sandbox.shell("cat >/dev/shm/data", input=self.contents.encode())
        script = f"for path in /var/tmp/data-{self.word} data-{self.word}; do {write}; done"
        return "exec", self.sandbox, "--", "sh", "-ec", script

    def check(self, result, fault):
        assert result.status == 0 or not fault.fills, result
        if final_state(self.sandbox) == "running":
            self.sandbox.kill_monitor()
        self.cordon("resume", self.sandbox)
        assert read_words(self.sandbox) == [0, self.word, self.word]
        for path in result.out.split():
            assert self.sandbox.shell(f"cat {path}") == self.contents
        self.cordon("rm", "--purge", self.sandbox)
        self.sandbox = None


class Apply(InWorkspace):
    def __init__(self, machine):
        super().__init__(machine)
        self.sandbox = self.cordon.create(*self.options, "--name", "old")
        self.edit()
        self.cordon("apply", self.sandbox)

    def edit(self):
        """Changes a file, removes a directory and adds another."""
        word = next(NUMBERS)
        self.sandbox.shell(f"rm -rf d*; mkdir d{word}; echo {word} | tee file >d{word}/file")
        self.before = self.tree()
        self.after = {"file": f"{word}\n", f"d{word}": None, f"d{word}/file": f"{word}\n"}

    def tree(self):
        return {
            str(path.relative_to(self.files)): path.read_text() if path.is_file() else None
            for path in self.files.rglob("*")
        }

    def prepare(self):
        self.edit()
        return "apply", self.sandbox

    def check(self, result, fault):
        assert self.tree() in [self.after] + [self.before] * (result.status != 0)
        if "nothing was applied" in result.err:
            assert self.tree() == self.before
        # What it wrote must not pass for the user's own edit, and so conflict with the next.
        if self.tree() == self.after:
            self.edit()
        self.cordon("apply", self.sandbox)
        assert self.tree() == self.after


class Pull(Operation):
    BULK = random.Random(0).randbytes(100_000)

    def __init__(self, machine):
        super().__init__(machine)
        self.stack = contextlib.ExitStack()
        image = Image(tar(file("bulk", self.BULK)), tar(file("motd", b"hello")))
        self.name = self.stack.enter_context(mock_registry(image)).name

    def prepare(self):
        return "image", "pull", self.name

    def check(self, result, fault):
        if self.name in images(self.cordon):
            root = Root(self.cordon, self.name)
            assert (root.read("bulk"), root.read("motd")) == (self.BULK, b"hello")
            self.cordon("image", "rm", self.name)
        else:
            assert result.status != 0
        self.cordon("image", "gc")
        assert not stored(self.cordon)

    def close(self):
        self.stack.close()


class RepeatedPull(Pull):
    """The next pull builds on what this one leaves."""

    def check(self, result, fault):
        super().check(self.cordon("image", "pull", self.name), fault)


class SnapshotPull(Operation):
    def __init__(self, machine):
        super().__init__(machine)
        self.stack = contextlib.ExitStack()
        self.name = self.stack.enter_context(mock_registry(Pushed())).name
        self.cordon("snapshot", "push", make_up_snapshot(self.cordon, "sent"), self.name)
        self.cordon("snapshot", "rm", "sent")

    def prepare(self):
        return "snapshot", "pull", self.name, "pulled"

    def check(self, result, fault):
        if "pulled" in self.cordon.snapshots():
            # This verifies every file.
            self.cordon("snapshot", "export", "pulled", "-")
            self.cordon("snapshot", "rm", "pulled")
        else:
            assert result.status != 0
        self.cordon("image", "gc")
        assert not stored(self.cordon)

    def close(self):
        self.stack.close()


class ServiceCreate(Operation):
    def __init__(self, machine):
        super().__init__(machine)
        # Its log is to be on another filesystem than the one that fills.
        outside = self.cordon.variant(home=machine.disk)
        self.service = Service(outside, "pools: {base: {image: tiny, memory: 128M, minimum: 0}}")
        self.service.start().wait_until_ready()
        self.old = self.service.create()
        self.service.shell(self.old, "echo kept >/dev/shm/word")

    @property
    def daemons(self):
        return [self.service.process.pid]

    def request(self):
        return "/sandboxes", {"templateID": "base", "timeout": LONG}

    def call(self):
        try:
            reply = self.service.request("POST", *self.request())
        except (OSError, http.client.HTTPException):
            return Result(-9, b"", b"")
        answer = reply.json[0] if isinstance(reply.json, list) else reply.json
        if message := answer.get("error", answer).get("message"):
            return Result(1, b"", f"cordon: {message}".encode())
        return Result(0, json.dumps(answer.get("sandbox", answer)).encode(), b"")

    @contextlib.contextmanager
    def start(self):
        yield self.service.process.pid, self.call

    def revive(self, fault):
        if fault and not fault.fills:
            self.service.process.wait(PATIENCE)
            self.service.start().wait_until_ready()

    def check(self, result, fault):
        """Whatever exists has a lease, by which its owner finds it and it comes to an end."""
        if result.status == 0:
            assert self.service.shell(json.loads(result.data), "echo made") == "made\n"
        listed = self.service.request("GET", "/v2/sandboxes", status=200).json
        names = {sandbox["sandboxID"] for sandbox in listed}
        for name, sandbox in self.cordon.sandboxes().items():
            assert name in names or self.service.info({"sandboxID": name}), sandbox
            if name != self.old["sandboxID"]:
                self.service.kill({"sandboxID": name})
        assert self.service.shell(self.old, "cat /dev/shm/word") == "kept\n"

    def close(self):
        self.service.__exit__()


class ServiceFork(ServiceCreate):
    # The rest are those of `cordon fork`.
    steps = "leases|sandboxes/NAME #|pipe|audit"

    def request(self):
        return f"/sandboxes/{self.old['sandboxID']}/fork", {"count": 1, "timeout": LONG}
