"""What an idle sandbox's monitor costs the host: its own memory, and wake-ups."""

import collections
import re
import time
from pathlib import Path

from memory import mappings_of
from product import require
from results import compare, measurement

GUEST_MEBIBYTES = 512
# One long window, since a median of short ones would hide a timer that fires now and then.
WINDOW_SECONDS = 60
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
        # KVM's own worker is cloned from a vCPU, and seems for ever to be in the same call.
        is_worker = (thread / "comm").read_text().startswith("kvm-")
        kinds[VCPU if call[2] == KVM_RUN and not is_worker else OTHERS].append(thread)
    require(len(kinds[VCPU]) == 1, f"{len(kinds[VCPU])} threads look like the one vCPU")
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
    before = [count_sleeps(threads) for _, threads in watched]
    time.sleep(plan.size(WINDOW_SECONDS))
    after = [count_sleeps(threads) for _, threads in watched]
    for (kind, _), earlier, later in zip(watched, before, after, strict=True):
        wakings[kind].append(later - earlier)
    memory = {
        "private": [own_memory(one, "Private_Clean", "Private_Dirty") for one in monitors],
        "PSS, among 4 sandboxes": [own_memory(one, "Pss") for one in monitors],
    }
    for clone in clones:
        require(cordon.shell(clone, "cat /dev/shm/mark") == "inherited", f"{clone} is no clone")
    for (kind, threads), idle in zip(watched, after, strict=True):
        require(count_sleeps(threads) > idle, f"a command did not count as waking {kind}")
    target = compare("private", at_most=1)
    yield measurement("The monitor's own memory, with its warden's", "MiB", memory, target)
    targets = [compare(kind, at_most=0) for kind in wakings]
    title = f"Wake-ups of an idle clone in {plan.size(WINDOW_SECONDS)} s"
    yield measurement(title, "count", wakings, *targets)
