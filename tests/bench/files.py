"""File workloads: a branch against the guest's own disk, and rw mode against QEMU and virtiofsd."""

import contextlib
import time

import qemu
from product import in_turns, require
from results import compare, measurement
from runner import Runner, in_sandbox

SCRIPT = "tools/workloads.sh"
READ_AHEAD = "/sys/class/bdi/$(mountpoint -d %s)/read_ahead_kb"
# Both servers let the guest cache names for a second. Every run starts with that second over.
REST_SECONDS = 1.1
# No further round of a workload starts after this long.
WORKLOAD_SECONDS = 25


def time_workload(runner, workload, expected):
    time.sleep(max(0, runner.last_active + REST_SECONDS - time.monotonic()))
    microseconds, *words = runner.ask(workload)
    evidence = " ".join(words)
    require(evidence == expected, f"{workload} in {runner.name}: {evidence!r}, not {expected!r}")
    return int(microseconds) / 1000


def take_samples(runners, rounds, workload, expected):
    samples = {runner.name: [] for runner in runners}
    deadline = time.monotonic() + WORKLOAD_SECONDS
    for turn, runner in enumerate(in_turns(runners, rounds)):
        if turn % len(runners) == 0 and time.monotonic() > deadline:
            break
        samples[runner.name].append(time_workload(runner, workload, expected))
    return samples


def contest(launchers, plan, comparison):
    with contextlib.ExitStack() as stack:
        runners = [Runner(name, stack.enter_context(one)) for name, one in launchers.items()]
        for workload, (title, expected) in plan.evidence.items():
            first = {runner.name: time_workload(runner, workload, expected) for runner in runners}
            samples = take_samples(runners, plan.rounds(7, 15), workload, expected)
            yield measurement(title, "ms", samples, comparison, first_run_ms=first)


def measure(cordon, plan):
    private = {
        "branch": in_sandbox(cordon, "branch", SCRIPT),
        "own disk": in_sandbox(cordon, "ro", SCRIPT, "/root"),
    }
    yield from contest(private, plan, compare("branch", "own disk", at_most=1.2))
    cordon.remove_sandboxes()
    shared = {"rw mode": in_sandbox(cordon, "rw", SCRIPT)}
    if "qemu" in plan.peers:
        ours = cordon("run", "--mode", "rw", "--", "sh", "-c", f"cat {READ_AHEAD % '/workspace'}")
        alike = f"echo {ours} >{READ_AHEAD % '/mnt'}"
        shared["QEMU, virtiofsd"] = qemu.Microvm(cordon).running_script(SCRIPT, prepare=alike)
    yield from contest(shared, plan, compare("QEMU, virtiofsd", "rw mode", at_least=1.5))
