"""What a fork costs: the parent's pause, the wait for each child, and the memory of idle clones."""

import functools
import itertools
import json
import time
from pathlib import Path

from memory import read_mebibytes
from product import interleave, require, wait_until
from results import compare, measurement

SHAPE = ("--image", "tiny", "--memory", "256M")
DIRTY_MEBIBYTES = 32
# A guest reports its free pages in batches, two seconds apart, for a while after it starts.
SETTLING_SECONDS = 10


def newest_layer_mebibytes(cordon, sandbox):
    layer = max((cordon.home / "sandboxes" / sandbox).glob("memory.*"))
    return layer.stat().st_blocks * 512 / 2**20


def dirty_and_fork(cordon, parent, stamp):
    """Returns the pause in milliseconds, and the mebibytes that were saved in it."""
    script = (
        f"dd if=/dev/zero of=/dev/shm/dirty bs=1M count={DIRTY_MEBIBYTES} conv=notrunc status=none;"
        f"echo {stamp} | dd of=/dev/shm/dirty bs=1M seek={DIRTY_MEBIBYTES} status=none"
    )
    # A checkpoint would leave the fork nothing to save.
    cordon.time_program(
        [cordon.binary, "exec", parent, "--", "sh", "-ec", script],
        env=cordon.environment | {"CORDON_HISTORY_LIMIT": "0"},
    )
    with cordon.leaving_nothing():
        pause = json.loads(cordon("fork", parent, "--name", "clone", "--json"))["pause_ms"]
        saved = newest_layer_mebibytes(cordon, "clone")
        require(saved >= DIRTY_MEBIBYTES, f"the fork saved only {saved:.1f} MiB")
        inherited = cordon.shell("clone", f"tail -c +{DIRTY_MEBIBYTES * 2**20 + 1} /dev/shm/dirty")
        require(inherited == str(stamp), "the clone lacks what its parent wrote")
        cordon("rm", "--purge", "clone")
    return pause, saved


def measure_pause(cordon, plan):
    sizes = {"4 GiB of RAM": "4G", "256 MiB": "256M"}
    fresh = plan.rounds(5, 15)
    parents = {
        name: [cordon("create", "--memory", size) for _ in range(fresh)]
        for name, size in sizes.items()
    }
    time.sleep(SETTLING_SECONDS)
    stamps = itertools.count()

    def fork_next(turns):
        return dirty_and_fork(cordon, next(turns), next(stamps))

    contenders = {
        name: functools.partial(fork_next, itertools.cycle(each)) for name, each in parents.items()
    }
    # A first fork also saves whatever starting has dirtied, which is not the same for both.
    for title, rounds in (
        ("A first fork's pause", fresh),
        ("A later fork's pause", plan.rounds(7, 31)),
    ):
        forks = interleave(contenders, rounds)
        yield measurement(
            f"{title}, with {DIRTY_MEBIBYTES} MiB dirty",
            "ms",
            {name: [pause for pause, _ in forks[name]] for name in sizes},
            compare(*sizes, within=1.5),
            saved_mib={name: [saved for _, saved in forks[name]] for name in sizes},
        )


def fork_and_check(cordon, parent, count):
    """Returns the milliseconds for each child, and their names."""
    elapsed, output = cordon.time("fork", parent, "--count", count)
    clones = output.decode().split()
    states = {sandbox["name"]: sandbox["state"] for sandbox in cordon.sandboxes()}
    require([states[clone] for clone in clones] == ["running"] * count, "a clone is not running")
    return elapsed / count, clones


def remove_clones(cordon, clones):
    for clone in clones[:: max(1, len(clones) // 5)]:
        require(cordon.shell(clone, "cat /dev/shm/mark") == "inherited", f"{clone} is no clone")
    cordon("rm", "--purge", *clones)


def time_fork(cordon, parent, count, meanwhile=None):
    with cordon.leaving_nothing():
        each, clones = fork_and_check(cordon, parent, count)
        if meanwhile:
            meanwhile(count)
        remove_clones(cordon, clones)
    return each


def count_forks(cordon, many, rounds):
    parent = cordon("create", *SHAPE)
    cordon.shell(parent, "echo inherited >/dev/shm/mark")
    time.sleep(SETTLING_SECONDS)
    # The first alone saves what starting has dirtied.
    _, *singles = (time_fork(cordon, parent, 1) for _ in range(rounds + 1))
    # Last, since it leaves the parent's memory in a form that later forks gain from.
    return singles, [time_fork(cordon, parent, many)]


def measure_many(cordon, plan):
    many = plan.size(100)
    counts = cordon.despite_hangs(count_forks, many, plan.rounds(3, 3))
    single, large = "a single fork", f"fork of {many}"
    samples = dict(zip((single, large), counts, strict=True))
    target = compare(large, single, at_most=0.5)
    yield measurement("Fork, for each child", "million instructions", samples, target)


def available_memory():
    return read_mebibytes(Path("/proc/meminfo"), "MemAvailable")


def settled_pss(cordon, count):
    """The last three readings for each clone. The parent's processes count as the clones'."""
    totals = []

    def has_settled():
        processes = cordon.processes()
        require(len(processes) > count, "some of Cordon's processes were not found")
        totals.append(sum(read_mebibytes(process / "smaps_rollup", "Pss") for process in processes))
        return len(totals) >= 3 and max(totals[-3:]) <= 1.02 * min(totals[-3:])

    time.sleep(SETTLING_SECONDS)
    wait_until(has_settled, "the clones' memory to settle", SETTLING_SECONDS / 2)
    return [total / count for total in totals[-3:]]


def measure_clones(cordon, plan):
    many = plan.size(100)
    few = max(2, many // 10)
    parent = cordon("create")
    cordon.shell(parent, "echo inherited >/dev/shm/mark")
    time.sleep(SETTLING_SECONDS)
    # Untimed, since it alone saves what starting has dirtied.
    time_fork(cordon, parent, 1)
    available = available_memory()
    pss, fall, starts = {}, {}, {}

    def study_idle_clones(count):
        name = f"among {count}"
        if name not in pss:
            pss[name] = settled_pss(cordon, count)
            fall[name] = (available - available_memory()) / count
            starts[name] = [cordon.time_true() for _ in range(plan.rounds(5, 31))]

    def singles():
        return [time_fork(cordon, parent, 1) for _ in range(plan.rounds(3, 5))]

    single, small, large = "a single fork", f"fork of {few}", f"fork of {many}"
    contenders = {
        single: singles,
        small: functools.partial(time_fork, cordon, parent, few, study_idle_clones),
        large: functools.partial(time_fork, cordon, parent, many, study_idle_clones),
    }
    times = interleave(contenders, 1 if plan.quick else plan.rounds(2, 7))
    times[single] = list(itertools.chain(*times[single]))
    targets = compare(small, single), compare(large, single, at_most=0.5)
    yield measurement("Fork, for each child", "ms", times, *targets)
    target = compare(f"among {many}", at_most=5)
    yield measurement("A whole idle clone, PSS", "MiB", pss, target, fall_in_available_mib=fall)
    growth = compare(f"among {many}", f"among {few}")
    yield measurement("Growth: run `true` among idle sandboxes", "ms", starts, growth)
