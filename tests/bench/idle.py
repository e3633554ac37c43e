"""What an idle sandbox's monitor costs the host: its own memory, and wake-ups."""

import collections
import re
import time
from pathlib import Path

from memory import mappings_of
from product import require
from results import compare, measurement

GUEST_MEBIBYTES = 512
WINDOW_SECONDS = 10
# By then a guest has written back what starting changed, and is past its early reseeding.
SETTLING_SECONDS = 70
KVM_RUN = "0xae80"
VCPU, OTHERS = "the guest's vCPU", "the monitor's other threads"


def processes_of(cordon, sandbox):
    """Its warden, and the monitor in the jail."""
    warden = (cordon.home / "sandboxes" / sandbox / "monitor.lock").read_text().strip()
    jailed = Path(f"/proc/{warden}/task/{warden}/children").read_text().split()
    return [Path("/proc", process) for process in (warden, *jailed)]


def own_memory(processes, *fields):
    mappings = [mapping for process in processes for mapping in mappings_of(process)]
    guest = sum(mapping.mebibytes["Size"] for mapping in mappings if mapping.is_guest_memory)
    require(guest == GUEST_MEBIBYTES, f"{guest} MiB of the monitor look like the guest's memory")
    own = [mapping for mapping in mappings if not mapping.is_guest_memory]
    return sum(mapping.mebibytes[field] for mapping in own for field in fields)


def threads_by_kind(processes):
    kinds = collections.defaultdict(list)
    for thread in (thread for process in processes for thread in (process / "task").iterdir()):
        while (call := (thread / "syscall").read_text().split()) == ["running"]:
            time.sleep(0.01)
        kinds[VCPU if call[2] == KVM_RUN else OTHERS].append(thread)
    require(len(kinds[VCPU]) == 1, "the vCPU's thread was not found")
    return kinds


def count_sleeps(threads):
    statuses = ((thread / "status").read_text() for thread in threads)
    return sum(int(re.search(r"\nvoluntary_ctxt_switches:\s*(\d+)", text)[1]) for text in statuses)


def measure(cordon, plan):
    parent = cordon("create")
    cordon.shell(parent, "echo inherited >/dev/shm/mark")
    clones = cordon("fork", parent, "--count", 3).split()
    time.sleep(plan.size(SETTLING_SECONDS))
    monitors = [processes_of(cordon, clone) for clone in clones]
    watched = [pair for processes in monitors for pair in threads_by_kind(processes).items()]
    wakings = {OTHERS: [], VCPU: []}
    for _ in range(plan.rounds(2, 6)):
        before = [count_sleeps(threads) for _, threads in watched]
        time.sleep(WINDOW_SECONDS)
        for (kind, threads), earlier in zip(watched, before, strict=True):
            wakings[kind].append((count_sleeps(threads) - earlier) / WINDOW_SECONDS)
    memory = {
        "private": [own_memory(one, "Private_Clean", "Private_Dirty") for one in monitors],
        "with its share of what 4 share": [own_memory(one, "Pss") for one in monitors],
    }
    for clone in clones:
        require(cordon.shell(clone, "cat /dev/shm/mark") == "inherited", f"{clone} is no clone")
    target = compare("private", at_most=1)
    yield measurement("The monitor's own memory, with its warden's", "MiB", memory, target)
    targets = [compare(kind, at_most=0) for kind in wakings]
    yield measurement("Wake-ups of an idle clone", "per second", wakings, *targets)
