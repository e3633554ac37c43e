"""What checkpoints cost, on the host whose clock counts instructions (counting_host.py)."""

import itertools
import json
import os
import random
import time

import project
from product import require, wait_until
from results import compare, measurement

PROJECT = "home/history"
TRACKED_FILES = 2000
COMMANDS = 100
STEPS = 400
THINKING_SECONDS = 1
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


def await_workers(cordon):
    wait_until(lambda: cordon.processes(but="cordon") == cordon.processes(), "the workers")


def time_session(cordon, setting, scripts, thinks):
    """With one CPU, a command pays for all the background work unless its caller `thinks` first."""
    policy = cordon.stage / "history.yaml"
    policy.write_text(setting)
    with cordon.leaving_nothing():
        sandbox = cordon("create", "--workspace", cordon.stage / PROJECT, "--policy", policy)
        elapsed = 0
        for script in scripts:
            elapsed += cordon.time("exec", sandbox, "--", "sh", "-ec", script)[0]
            time.sleep(THINKING_SECONDS * thinks)
        taken = json.loads(cordon("history", sandbox, "--json"))
        expected = len(scripts) + 1 if "true" in setting else 0
        require(len(taken) >= expected, f"{len(taken)} checkpoints, and not {expected}")
        cordon("rm", "--purge", sandbox)
    return elapsed


def measure_sessions(cordon, plan):
    count = plan.size(COMMANDS)
    ordinary = list(itertools.islice(itertools.cycle(ORDINARY), count))
    for title, scripts, thinks, target in (
        (f"{count} ordinary commands, a second apart", ordinary, True, {"at_most": 1.1}),
        (f"{count} ordinary commands, back to back", ordinary, False, {"at_most": 1.1}),
        (f"{count} times `true`, back to back", ["true"] * count, False, {}),
    ):
        samples = {
            name: [time_session(cordon, setting, scripts, thinks)]
            for name, setting in SETTINGS.items()
        }
        yield measurement(title, "million instructions", samples, compare(*samples, **target))


def kibibytes_in(directory):
    files = (os.lstat(f"{top}/{name}") for top, _, names in os.walk(directory) for name in names)
    return sum({status.st_ino: status.st_blocks / 2 for status in files}.values())


def measure_search(cordon, plan):
    """A step runs a command and checks its state. Every other one first goes back at random."""
    quarter = plan.size(STEPS) // 4
    chooser = random.Random(1)
    sandbox = cordon("create", "--image", "tiny", "--memory", "256M")
    cordon.shell(sandbox, "touch state")
    paths, at, times, sizes = {1: []}, 1, [], []
    for step in range(2, 4 * quarter + 2):
        started = time.perf_counter()
        if step % 2:
            at = chooser.choice(list(paths))
            cordon("rollback", sandbox, f"@{at}")
        seen = cordon.shell(sandbox, f"cat state; echo {step} >>state")
        times.append((time.perf_counter() - started) * 1000)
        require(seen.split() == paths[at], f"@{at} has the wrong state")
        paths[step], at = [*paths[at], str(step)], step
        if len(times) % quarter == 0:
            await_workers(cordon)
            sizes.append(kibibytes_in(cordon.home / "history"))
    names = {1: "second quarter", 3: "last quarter"}
    flat = compare(names[3], names[1], at_most=1.25)
    yield measurement(
        f"A step of a tree search, of {len(times)}",
        "million instructions",
        {name: [sum(times[i * quarter :][:quarter]) / quarter] for i, name in names.items()},
        flat,
    )
    growth = {name: [(sizes[i] - sizes[i - 1]) / quarter] for i, name in names.items()}
    yield measurement("Its checkpoint", "KiB", growth, flat)


def measure(cordon, plan):
    yield from measure_sessions(cordon, plan)
    yield from measure_search(cordon, plan)
