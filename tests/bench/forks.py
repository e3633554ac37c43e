"""What a fork costs: the parent's pause, and the memory of idle clones."""

import json
import re
import time
from pathlib import Path

from product import PATIENCE, in_turns, require, wait_until
from results import row

DIRTY_MEBIBYTES = 32
# A guest reports its free pages in batches, two seconds apart, for a while after it starts.
SETTLING_SECONDS = 10


def newest_layer_mebibytes(cordon, sandbox):
    layer = max((cordon.home / "sandboxes" / sandbox).glob("memory.*"))
    return layer.stat().st_blocks * 512 / 2**20


def dirty_and_fork(cordon, parent, stamp):
    """Returns the pause in milliseconds, and the mebibytes that were saved in it."""
    running = len(cordon.processes())
    cordon.shell(
        parent,
        f"dd if=/dev/zero of=/dev/shm/dirty bs=1M count={DIRTY_MEBIBYTES} conv=notrunc status=none;"
        f"echo {stamp} | dd of=/dev/shm/dirty bs=1M seek={DIRTY_MEBIBYTES} status=none",
    )
    pause = json.loads(cordon("fork", parent, "--name", "clone", "--json"))["pause_ms"]
    saved = newest_layer_mebibytes(cordon, "clone")
    require(saved >= DIRTY_MEBIBYTES, f"the fork saved only {saved:.1f} MiB")
    inherited = cordon.shell("clone", f"tail -c +{DIRTY_MEBIBYTES * 2**20 + 1} /dev/shm/dirty")
    require(inherited == str(stamp), "the clone lacks what its parent wrote")
    cordon("rm", "--force", "clone")
    cordon.await_teardown(running)
    return pause, saved


def measure_pause(cordon, plan):
    parents = {size: cordon("create", "--memory", size) for size in ("4G", "256M")}
    time.sleep(SETTLING_SECONDS)
    # A first fork also saves whatever starting has dirtied, which is not the same for both.
    first = {size: dirty_and_fork(cordon, name, "first") for size, name in parents.items()}
    pauses = {size: [] for size in parents}
    saved = {size: [] for size in parents}
    for stamp, size in enumerate(in_turns(parents, 5 if plan["emulated"] else 15)):
        pause, mebibytes = dirty_and_fork(cordon, parents[size], stamp)
        pauses[size].append(pause)
        saved[size].append(mebibytes)
    notes = {"saved_mib": saved, "first_fork_ms_and_mib": first}
    yield row(f"fork's pause, {DIRTY_MEBIBYTES} MiB dirty", "ms", pauses, notes, within=1.5)


def read_mebibytes(path, field):
    return int(re.search(rf"^{field}:\s*(\d+) kB", path.read_text(), re.MULTILINE)[1]) / 1024


def total_pss(cordon):
    return sum(read_mebibytes(process / "smaps_rollup", "Pss") for process in cordon.processes())


def available_memory():
    return read_mebibytes(Path("/proc/meminfo"), "MemAvailable")


def measure_clones(cordon, plan):
    count = 10 if plan["quick"] else 100
    parent = cordon("create")
    cordon.shell(parent, "echo inherited >/dev/shm/mark")
    available = available_memory()
    clones = cordon("fork", parent, "--count", count, timeout=4 * PATIENCE).split()
    totals = []

    def has_settled():
        totals.append(total_pss(cordon))
        return len(totals) >= 3 and max(totals[-3:]) <= 1.02 * min(totals[-3:])

    time.sleep(SETTLING_SECONDS)
    wait_until(has_settled, "the clones' memory to settle", SETTLING_SECONDS / 2)
    notes = {
        "processes": len(cordon.processes()),
        "fall_in_available_mib_per_clone": (available - available_memory()) / count,
    }
    states = [sandbox["state"] for sandbox in cordon.sandboxes()]
    require(states == ["running"] * (count + 1), "not every clone is running")
    require(notes["processes"] > count, "some of Cordon's processes were not found")
    for clone in clones[:: count // 5]:
        require(cordon.shell(clone, "cat /dev/shm/mark") == "inherited", f"{clone} is no clone")
    sides = {"PSS": [total / count for total in totals[-3:]]}
    yield row(f"memory of each of {count} idle clones", "MiB", sides, notes, at_most=5)
