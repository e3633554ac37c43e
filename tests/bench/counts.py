"""What the common commands cost on a host whose clock counts instructions (counting_host.py)."""

import contextlib
import functools
import re
import time
from pathlib import Path

from forks import DIRTY_MEBIBYTES, SETTLING_SECONDS, SHAPE, dirty_and_fork
from product import require, say
from results import compare, measurement
from sampling import counting_exits

TOUCHED_MEBIBYTES = 64
# For one command, in seconds of the counting clock.
PATIENCE = 0.3
TARGETS = {
    "`run`": 12,
    "`run --cold`": 80,
    "`exec`": 3,
    "`fork`, then `exec`": 16,
    "`rollback` after an edit, then `exec`": 10,
    "the same, to a snapshot": 10,
}


def page_faults():
    return int(re.search(r"^pgfault (\d+)", Path("/proc/vmstat").read_text(), re.MULTILINE)[1])


def operations(cordon):
    """Each yields the commands to count, and prepares and checks around that."""
    parent = cordon("create", *SHAPE)
    cordon.shell(parent, "echo inherited >mark")
    snapshot = cordon("snapshot", "create", parent)
    time.sleep(SETTLING_SECONDS)

    def run(*flags):
        with cordon.leaving_nothing():
            yield [("run", *SHAPE, *flags, "--", "true")]

    def execute():
        yield [("exec", parent, "--", "true")]
        # What it leaves to the background is no part of the next one.
        time.sleep(1)

    def fork():
        with cordon.leaving_nothing():
            yield [("fork", parent, "--name", "child"), ("exec", "child", "--", "true")]
            require(cordon.shell("child", "cat mark") == "inherited", "the child is no fork")
            cordon("rm", "--purge", "child")

    def roll_back(target):
        with cordon.leaving_nothing():
            cordon.shell(parent, "echo edited >mark")
            time.sleep(1)
            yield [("rollback", parent, target), ("exec", parent, "--", "true")]
            require(cordon.shell(parent, "cat mark") == "inherited", "the edit is still there")

    each = (
        run,
        lambda: run("--cold"),
        execute,
        fork,
        *(functools.partial(roll_back, target) for target in ("@1", snapshot)),
    )
    return dict(zip(TARGETS, map(contextlib.contextmanager, each), strict=True))


def run_command(cordon, command):
    return cordon.time_program([cordon.binary, *command], patience=PATIENCE)[0]


def count_instructions(cordon, operation):
    with operation() as commands:
        return sum(run_command(cordon, command) for command in commands)


def count_events(cordon, operation, exits):
    with operation() as commands:
        before = exits(), page_faults()
        for command in commands:
            run_command(cordon, command)
        return exits() - before[0], page_faults() - before[1]


def count_operation(cordon, name, rounds):
    operation = operations(cordon)[name]
    # The first one fills the host's caches.
    _, *instructions = (count_instructions(cordon, operation) for _ in range(rounds + 1))
    with counting_exits() as exits:
        return instructions, [count_events(cordon, operation, exits) for _ in range(rounds)]


def count_pauses(cordon, rounds):
    parent = cordon("create", *SHAPE)
    return [dirty_and_fork(cordon, parent, stamp)[0] for stamp in range(rounds + 1)][1:]


def measure_commands(cordon, rounds):
    instructions, events = {}, {}
    for name in TARGETS:
        say(f"bench: counting {name}")
        instructions[name], events[name] = cordon.despite_hangs(count_operation, name, rounds)
    targets = [compare(name, at_most=bound) for name, bound in TARGETS.items()]
    yield measurement("Run `true`", "million instructions", instructions, *targets)
    for index, unit in enumerate(("VM exits", "page faults on the host")):
        counts = {name: [pair[index] for pair in pairs] for name, pairs in events.items()}
        yield measurement("In that", unit, counts)


def measure_first_touch(cordon):
    def in_run(command):
        with cordon.leaving_nothing():
            return cordon.time("run", *SHAPE, "--", *command)

    def in_long_lived(command):
        """A fresh one, since the host has already backed the pages that a used guest hands out."""
        with cordon.leaving_nothing():
            sandbox = cordon("create", *SHAPE)
            time.sleep(SETTLING_SECONDS)
            result = cordon.time("exec", sandbox, "--", *command)
            cordon("rm", "--purge", sandbox)
        return result

    def first_touch(run):
        """What dd takes to fill a fresh buffer, less what it takes to start and to refill it."""
        large = f"{TOUCHED_MEBIBYTES}M"
        # The first one waits for the host's disk, from which it loads dd.
        _, start, once, twice = (
            run(["dd", "if=/dev/zero", "of=/dev/null", f"bs={size}", f"count={count}"])[0]
            for size, count in (("4k", 1), ("4k", 1), (large, 1), (large, 2))
        )
        return once - start - (twice - once)

    places = {
        "in a `run`": in_run,
        "in an `exec`": in_long_lived,
        "on the host": cordon.time_program,
    }
    # Samples are slow to take, and hardly differ.
    samples = {name: [first_touch(run)] for name, run in places.items()}
    title = f"First touch of {TOUCHED_MEBIBYTES} MiB"
    targets = [compare(name, "on the host", at_most=3) for name in list(places)[:2]]
    yield measurement(title, "million instructions", samples, *targets)


def measure(cordon, plan):
    rounds = plan.rounds(5, 5)
    yield from measure_commands(cordon, rounds)

    pauses = cordon.despite_hangs(count_pauses, rounds)
    name = f"{DIRTY_MEBIBYTES} MiB dirty"
    title = "The parent's pause in a fork"
    yield measurement(title, "million instructions", {name: pauses}, compare(name, at_most=5))

    yield from measure_first_touch(cordon)
