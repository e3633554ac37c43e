"""File workloads: a branch against the guest's own disk, and rw mode against QEMU and virtiofsd."""

import contextlib
import select
import subprocess
import time

import peer
from product import PATIENCE, in_turns, require
from results import row

STREAMS = {
    "stdin": subprocess.PIPE,
    "stdout": subprocess.PIPE,
    "stderr": subprocess.STDOUT,
    "bufsize": 0,
}
# Both servers let the guest cache names for a second. Every run starts with that second over.
REST_SECONDS = 1.1
# No further round of a workload starts after this long.
WORKLOAD_SECONDS = 25


class Guest:
    """A running workloads.sh."""

    def __init__(self, name, process):
        self.name = name
        self.process = process
        self.read_result()
        self.last_active = time.monotonic()

    def read_result(self):
        deadline = time.monotonic() + PATIENCE
        lines = [""]
        while not lines[-1].startswith("result "):
            remaining = max(0, deadline - time.monotonic())
            ready, _, _ = select.select([self.process.stdout], [], [], remaining)
            line = self.process.stdout.readline() if ready else b""
            require(line, f"{self.name} gave no result after:\n{''.join(lines[-40:])}")
            lines.append(line.decode(errors="replace"))
        _, microseconds, *evidence = lines[-1].split()
        return int(microseconds) / 1000, " ".join(evidence)

    def time(self, workload, expected):
        time.sleep(max(0, self.last_active + REST_SECONDS - time.monotonic()))
        self.process.stdin.write(f"{workload}\n".encode())
        milliseconds, evidence = self.read_result()
        self.last_active = time.monotonic()
        require(evidence == expected, f"{workload} in {self.name}: {evidence!r}, not {expected!r}")
        return milliseconds


def start_sandbox(cordon, mode, *copy_to):
    # As root, like the peer's guest: an unprivileged virtiofsd lets no one else create files.
    options = ("--mode", mode, "--memory", peer.MEMORY, "--user", "root")
    script = ("bash", "/workspace/tools/workloads.sh", "/workspace", *copy_to)
    name = cordon("create", *options)
    return peer.running(cordon.start("exec", name, "--", *script, **STREAMS))


def take_samples(guests, rounds, workload, expected):
    samples = {guest.name: [] for guest in guests}
    deadline = time.monotonic() + WORKLOAD_SECONDS
    for turn, guest in enumerate(in_turns(guests, rounds)):
        if turn % len(guests) == 0 and time.monotonic() > deadline:
            break
        samples[guest.name].append(guest.time(workload, expected))
    return samples


def compare(launchers, plan, **target):
    with contextlib.ExitStack() as stack:
        guests = [Guest(name, stack.enter_context(start())) for name, start in launchers.items()]
        for workload, (title, expected) in plan["evidence"].items():
            warming = {guest.name: guest.time(workload, expected) for guest in guests}
            samples = take_samples(guests, 3 if plan["emulated"] else 15, workload, expected)
            yield row(title, "ms", samples, {"first_run_ms": warming}, **target)


def measure(cordon, plan):
    private = {
        "branch": lambda: start_sandbox(cordon, "branch"),
        "own disk": lambda: start_sandbox(cordon, "ro", "/root"),
    }
    yield from compare(private, plan, at_most=1.2)
    cordon.remove_sandboxes()
    shared = {
        "virtiofsd": lambda: peer.start(cordon, **STREAMS),
        "rw": lambda: start_sandbox(cordon, "rw"),
    }
    yield from compare(shared, plan, at_least=1.5)
