"""A tree search over checkpoints, on the host that counts instructions (counting_host.py)."""

import functools
import json
import os
import random

from counts import SHAPE
from product import require, say, wait_until
from results import compare, measurement

STEPS = 1000
# For one command, in seconds of the counting clock.
PATIENCE = 1
# A state is the list of the steps that led to it: in the branch, on the root disk and in memory.
PLACES = ("state", "/var/tmp/state", "/dev/shm/state")
QUARTERS = {1: "second quarter", 3: "last quarter"}


def kibibytes_in(directory):
    files = (os.lstat(f"{top}/{name}") for top, _, names in os.walk(directory) for name in names)
    return sum({status.st_ino: status.st_blocks / 2 for status in files}.values())


class Search:
    def __init__(self, cordon):
        self.cordon = cordon
        self.chooser = random.Random(1)
        self.sandbox = self.time("create", *SHAPE)[1].decode().strip()
        self.states, self.restored, self.times = {}, set(), []
        self.at = self.execute(f"touch {' '.join(PLACES)}")[2]
        self.states[self.at] = []

    def time(self, *arguments):
        return self.cordon.time_program([self.cordon.binary, *arguments], patience=PATIENCE)

    def execute(self, script):
        """Returns its time, its output and its checkpoint."""
        result = self.cordon.stage / "result.json"
        elapsed, output = self.time(
            "exec", self.sandbox, "--result", result, "--", "sh", "-ec", script
        )
        return elapsed, output.decode(), json.loads(result.read_text()).get("checkpoint")

    def visit(self, origin, then=":"):
        """Checks that the guest has that state, and runs `then`. Returns as `execute` does."""
        going_back = 0 if origin == self.at else self.time("rollback", self.sandbox, origin)[0]
        elapsed, seen, taken = self.execute(f"cat {' '.join(PLACES)}; {then}")
        require(seen.split() == self.states[origin] * len(PLACES), f"{origin} has the wrong state")
        if going_back:
            self.restored.add(origin)
        return going_back + elapsed, seen, taken

    def take_step(self):
        """Every other step first goes back at random, and so does the one after a hang."""
        step = len(self.times)
        origin = self.at if self.at and step % 2 == 0 else self.chooser.choice(list(self.states))
        elapsed, _, self.at = self.visit(origin, "; ".join(f"echo {step} >>{p}" for p in PLACES))
        require(self.at, f"step {step} took no checkpoint")
        self.states[self.at] = [*self.states[origin], str(step)]
        self.times.append(elapsed)

    def forget_latest(self):
        """Its worker may have been killed, or have saved a guest that already hung."""
        if self.at and len(self.states) > 1:
            del self.states[self.at]
        self.at = None

    def measure_disk(self):
        cordon = self.cordon
        wait_until(lambda: cordon.processes(but="cordon") == cordon.processes(), "the workers")
        return kibibytes_in(cordon.home / "history")

    def restore_the_rest(self):
        """Meanwhile no more checkpoints are taken, since those would need as much room again."""
        self.at = None
        rest = [name for name in self.states if name not in self.restored]
        environment = self.cordon.environment
        self.cordon.environment = environment | {"CORDON_HISTORY_LIMIT": "0"}
        try:
            for name in rest:
                self.cordon.retrying(functools.partial(self.visit, name), lambda: None)
        finally:
            self.cordon.environment = environment


def measure(cordon, plan):
    quarter = plan.fixed_rounds or plan.size(STEPS) // 4
    search = cordon.retrying(lambda: Search(cordon), cordon.remove_sandboxes)
    times, growth = {}, {}
    size = search.measure_disk()
    for number in range(4):
        for _ in range(quarter):
            cordon.retrying(search.take_step, search.forget_latest)
        before, size = size, search.measure_disk()
        each = sum(search.times[-quarter:]) / quarter, (size - before) / quarter
        say(f"bench: {len(search.times)} steps, the last at {each[0]:.1f} and {each[1]:.0f} KiB")
        if number in QUARTERS:
            times[QUARTERS[number]], growth[QUARTERS[number]] = [each[0]], [each[1]]
    flat = compare(QUARTERS[3], QUARTERS[1], at_most=1.25)
    title = f"A step of a tree search, of {len(search.times):,}"
    yield measurement(title, "million instructions", times, flat)
    yield measurement("Its checkpoint", "KiB", growth, flat)
    search.restore_the_rest()
    counts = {"taken": [len(search.times) + 1], "restored and checked": [len(search.restored)]}
    yield measurement("Its states", "checkpoints", counts)
