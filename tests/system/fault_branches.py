"""More operations for test_faults.py: pinning a project, and merging it with a guest's work."""

import random
import re
import shutil
import subprocess

from fault_operations import NUMBERS, Create, InWorkspace, final_state
from harness import PATIENCE
from projects import IDENTITY, commit_all, edit_line, git, numbered
from test_crashes import await_flush

# Each side has one end of `file`, and a directory that it replaces in every round.
LOOK = "sed -n '1p;$p' file; cat */word"


def view(guest, host):
    """What LOOK prints where both have written those words."""
    return f"guest {guest}\nhost {host}\n" * 2


class InRepository(InWorkspace):
    def __init__(self, machine):
        super().__init__(machine)
        self.project = machine.disk / self.files.name
        (self.files / "file").write_text(f"guest 0\n{numbered(8)}host 0\n")
        self.shell("git init -qb main --template=; mkdir guest0; echo guest 0 >guest0/word")
        self.shell("mkdir .git/info; echo .flushed >.git/info/exclude")
        self.edit_on_host()

    def shell(self, script):
        """Git cannot work in the view from outside."""
        prelude = f'cd {self.project}; git() {{ command git {" ".join(IDENTITY)} "$@"; }}'
        return self.cordon.variant(command=self.machine.enter)(
            "sh", "-ec", f"{prelude}; {script}"
        ).out

    def edit_on_host(self):
        word = self.host_word = next(NUMBERS)
        edit_line(self.files / "file", 10, f"host {word}")
        self.shell(f"rm -rf host*; mkdir host{word}; echo host {word} >host{word}/word")
        self.shell(f"git add -A; git commit -qm {word}")

    def check_packs(self):
        """A kill can leave an empty one, which the next pin or reading must delete."""
        assert not [pack for pack in self.cordon.home.glob("*/*/pack.*") if not pack.stat().st_size]


class FirstPin(InRepository, Create):
    steps = r"pins|pack|base"

    def __init__(self, machine):
        super().__init__(machine)
        self.bulk = random.Random(0).randbytes(2 << 20)
        (self.files / "bulk").write_bytes(self.bulk)
        self.shell("git add bulk")

    def prepare(self):
        self.cordon("gc")
        assert not any(self.cordon.home.glob("pins/*"))
        return "create", *self.options, "--name", "new"

    def check_whole(self, sandbox):
        seen = sandbox.exec("sh", "-ec", f"{LOOK}; cat bulk").data
        assert seen == view(0, self.host_word).encode() + self.bulk
        assert self.cordon("diff", sandbox).data == b""
        self.cordon("rm", "--purge", sandbox)

    def revive(self, fault):
        """The next pin meets what this one left, which `gc` would delete."""
        self.check_whole(self.cordon.create(*self.options))
        self.check_packs()

    def check(self, result, fault):
        if self.check_new(result, fault):
            self.check_whole(self.new)


class Merging(InRepository):
    """Both sides have worked since the base, which has `base_word` of the guest's."""

    # It does not follow, so a look at the guest changes nothing.
    mode = "copy"

    def __init__(self, machine):
        super().__init__(machine)
        self.create()

    def create(self):
        self.sandbox = self.cordon.create(*self.options, "--mode", self.mode, "--name", "old")
        self.base_word = int((self.files / "file").read_text().split()[1])

    def edit_in_guest(self):
        word = self.guest_word = next(NUMBERS)
        directory = f"rm -r guest*; mkdir guest{word}; echo guest {word} >guest{word}/word"
        self.sandbox.shell(f"sed -i '1c guest {word}' file; {directory}; sync")

    def prepare(self):
        self.edit_in_guest()
        await_flush(self.sandbox)
        self.old_host_word = self.host_word
        self.edit_on_host()
        return self.arguments()

    def check(self, result, fault):
        final_state(self.sandbox)
        self.cordon("resume", self.sandbox)
        self.check_work(result)

    def check_diff(self):
        """It has the guest's work since the base, and nothing of the user's either way round."""
        lines = re.findall(r"(?m)^[-+]\w.*", self.cordon("diff", self.sandbox).out)
        expected = [f"+guest {self.guest_word}", f"-guest {self.base_word}"] * 2
        assert sorted(lines) == sorted(expected if self.guest_word != self.base_word else [])

    def check_caught_up(self):
        seen = self.sandbox.shell(f"{LOOK}; cat .git/refs/heads/main")
        assert seen == view(self.guest_word, self.host_word) + self.shell("git rev-parse HEAD")
        self.check_diff()
        self.check_packs()


class Sync(Merging):
    def arguments(self):
        return "sync", self.sandbox

    def check_work(self, result):
        assert self.shell(f"{LOOK}; git status --short") == view(0, self.host_word)
        self.check_diff()
        words = [self.host_word] + [self.old_host_word] * (result.status != 0)
        assert self.sandbox.shell(LOOK) in [view(self.guest_word, word) for word in words]
        # What it delivered must not pass for the guest's own edit, and so conflict with the next.
        self.edit_on_host()
        assert "conflict" not in self.cordon("sync", self.sandbox).out
        self.check_caught_up()


class Delivery(Sync):
    """The guest writes a sync's files to its disk."""

    steps = "live/branch"


class Follow(Merging):
    mode = "branch"

    def arguments(self):
        return "exec", self.sandbox, "--", "sh", "-ec", LOOK

    def check_work(self, result):
        words = [self.host_word] + [self.old_host_word] * ("is behind the host" in result.err)
        assert result.status != 0 or result.out in [view(self.guest_word, word) for word in words]
        assert self.shell(f"{LOOK}; git status --short") == view(0, self.host_word)
        self.check_diff()
        if self.host_word % 2:
            self.edit_on_host()
        self.check_caught_up()


class MergingApply(Merging):
    def arguments(self):
        self.check_diff()
        return "apply", self.sandbox

    def check_work(self, result):
        applied = self.shell(LOOK) == view(self.guest_word, self.host_word)
        assert applied or (
            result.status and self.shell(LOOK) == view(self.base_word, self.host_word)
        )
        assert not (applied and "nothing was applied" in result.err)
        assert ".cordon-" not in self.shell("find .")
        if applied:
            self.base_word = self.guest_word
        self.check_diff()
        self.edit_in_guest()
        self.check_diff()
        self.cordon("apply", self.sandbox)
        self.base_word = self.guest_word
        assert self.shell(LOOK) == view(self.guest_word, self.host_word)
        self.cordon("sync", self.sandbox)
        self.check_caught_up()


class ApplyCommits(Merging):
    """The image has no git, so a copy of the repository makes the guest's commits."""

    def __init__(self, machine):
        super().__init__(machine)
        self.copy = self.cordon.directory.with_name(self.files.name)
        shutil.copytree(self.files, self.copy)
        self.shell("git branch taken")

    def edit_in_guest(self):
        self.taken = self.shell("git rev-parse taken")
        edit_line(self.copy / "file", 1, f"guest {next(NUMBERS)}")
        commit_all(self.copy, "guest")
        pack = ["tar", "-cf", "-", ".git/objects", ".git/refs"]
        archive = subprocess.check_output(pack, cwd=self.copy, timeout=PATIENCE)
        self.sandbox.shell("tar -xmf -; sync", input=archive)

    def arguments(self):
        return "apply", self.sandbox, "--git-branch", "taken"

    def check_work(self, result):
        commit = git(self.copy, "rev-parse", "HEAD")
        check = "git fsck --strict --no-dangling; git status --short; git rev-parse taken"
        assert self.shell(check) in [commit] + [self.taken] * (result.status != 0)
        self.cordon(*self.arguments())
        assert self.shell(check) == commit
        # As after a fetch that met a full disk, git collects its own unfinished pack.
        self.shell("git prune")
        assert self.shell("find .git -name '*.lock' -o -name 'tmp*' -o -name '*.keep'") == ""
        self.check_packs()
