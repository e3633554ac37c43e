"""What checkpoints cost, on the host whose clock counts instructions (counting_host.py)."""

import json
import time

import project
from product import require, say
from results import compare, measurement

PROJECT = "home/history"
TRACKED_FILES = 2000
COMMANDS = 100
THINKING_SECONDS = 1
# For one command, in seconds of the counting clock. The slowest takes a third of it.
PATIENCE = 1
# The first also boots a template and pins the project.
CREATING_PATIENCE = 3
EDITED = project.tracked_path(0)
# What an agent does between two answers: it looks, searches, edits, checks and commits.
ORDINARY = [
    "ls -la . part0",
    "grep -rn file19 part0 part1",
    f"cat {EDITED}",
    f"sed -i '$a edit' {EDITED}",
    "python3 -m py_compile check.py",
    "python3 -m unittest -q check 2>&1",
    "git status --short",
    "git diff",
    "git commit -qam Edit",
    "git log --oneline -5",
]
CHECK = f"""\
import pathlib, unittest
class Check(unittest.TestCase):
    def test_edit(self):
        self.assertIn("edit", pathlib.Path("{EDITED}").read_text())
"""
SETTINGS = {"with history": "history: true", "without": "history: false"}


def install(root, plan):
    project.write(root / PROJECT / "check.py", CHECK)
    project.create_repository(root / PROJECT, plan.size(TRACKED_FILES))


class Session:
    """Rounds of ORDINARY in one sandbox. After a hang it goes on in another, once that is warm."""

    def __init__(self, cordon, setting, round_count, thinks):
        self.cordon, self.setting = cordon, setting
        self.round_count, self.thinks = round_count, thinks
        self.sandbox, self.command_count, self.rounds = None, 0, []

    def time(self, *arguments, patience=PATIENCE):
        return self.cordon.time_program([self.cordon.binary, *arguments], patience=patience)

    def create_sandbox(self):
        policy = self.cordon.stage / "history.yaml"
        policy.write_text(self.setting)
        options = ("--workspace", self.cordon.stage / PROJECT, "--policy", policy)
        self.sandbox = self.time("create", *options, patience=CREATING_PATIENCE)[1].decode().strip()
        self.command_count = 0

    def drop_sandbox(self):
        self.cordon.remove_sandboxes()
        self.sandbox = None

    def time_commands(self):
        """With one CPU, a command pays for all the background work unless its caller thinks."""
        elapsed = 0
        for script in ORDINARY:
            elapsed += self.time("exec", self.sandbox, "--", "sh", "-ec", script)[0]
            self.command_count += 1
            time.sleep(THINKING_SECONDS * self.thinks)
        return elapsed

    def check_history(self):
        taken = json.loads(self.time("history", self.sandbox, "--json")[1])
        expected = self.command_count + 1 if "true" in self.setting else 0
        require(len(taken) >= expected, f"{len(taken)} checkpoints, and not {expected}")

    def add_round(self):
        if not self.sandbox:
            self.create_sandbox()
            if self.rounds:
                self.time_commands()
        elapsed = self.time_commands()
        if len(self.rounds) + 1 == self.round_count:
            self.check_history()
        self.rounds.append(elapsed)
        say(f"bench: with `{self.setting}`, round {len(self.rounds)} took {elapsed:.0f}")


def time_session(cordon, setting, round_count, thinks):
    session = Session(cordon, setting, round_count, thinks)
    for _ in range(round_count):
        cordon.retrying(session.add_round, session.drop_sandbox)
    return sum(session.rounds)


def measure(cordon, plan):
    rounds = plan.fixed_rounds or plan.size(COMMANDS) // len(ORDINARY)
    for pace, thinks in (("a second apart", True), ("back to back", False)):
        samples = {
            name: [cordon.despite_hangs(time_session, setting, rounds, thinks)]
            for name, setting in SETTINGS.items()
        }
        title = f"{rounds * len(ORDINARY)} ordinary commands, {pace}"
        yield measurement(title, "million instructions", samples, compare(*samples, at_most=1.1))
