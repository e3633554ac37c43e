"""What a client of the service waits for, and what the service keeps of its clients."""

import concurrent.futures
import contextlib
import os
import statistics
import threading
import time
from pathlib import Path

import service
from forks import read_mebibytes
from product import in_turns, require, wait_until
from results import row

# As E2B's SDKs start every command.
BASH = ["/bin/bash", "-l", "-c"]
SH = ["/bin/sh", "-c"]
TINY = {"image": "tiny", "memory": "128M"}
LIMITS = {"sandboxes": 200, "memory": "64G"}
SETTLING_SECONDS = 1


def time_command(server, shell, sandbox=None, turn=None):
    """Returns the milliseconds, and the sandbox, which it claims unless it is given one."""
    started = time.perf_counter()
    sandbox = sandbox or server.claim()
    with turn or contextlib.nullcontext():
        server.echo(sandbox, shell)
    return (time.perf_counter() - started) * 1000, sandbox


def measure_claim(cordon, plan):
    with service.running(cordon, {"pools": {"base": {"minimum": 2}}}) as server:
        _, kept = time_command(server, BASH)
        samples = {"claim": [], "running": []}
        claims_alone = []
        for name in in_turns(samples, 9 if plan["emulated"] else 31):
            server.await_full_pool()
            time.sleep(SETTLING_SECONDS)
            started = time.perf_counter()
            sandbox = server.claim() if name == "claim" else kept
            waited = (time.perf_counter() - started) * 1000
            samples[name].append(waited + time_command(server, BASH, sandbox)[0])
            if sandbox is not kept:
                claims_alone.append(waited)
                server.kill(sandbox)
        require(server.pool()["claims_restored"] == 0, "a claim found the pool empty")
    notes = {"claim_alone_ms": claims_alone}
    yield row("claim and first command", "ms", samples, notes, at_most=1.5)


def measure_burst(cordon, plan):
    count = 5 if plan["quick"] else 50
    pool = TINY | {"minimum": count, "maximum": count}
    # With many busy guests, the emulated host's one CPU gets little done but their timer ticks.
    turn = threading.Semaphore(1 if plan["emulated"] else count)
    with (
        service.running(cordon, {"pools": {"base": pool}, "limits": LIMITS}) as server,
        concurrent.futures.ThreadPoolExecutor(count) as threads,
    ):

        def burst(sandboxes):
            time.sleep(SETTLING_SECONDS)
            return list(threads.map(lambda given: time_command(server, SH, given, turn), sandboxes))

        claims = burst([None] * count)
        sandboxes = [sandbox for _, sandbox in claims]
        require(len({sandbox["sandboxID"] for sandbox in sandboxes}) == count, "a shared sandbox")
        commands = burst(sandboxes)
    bursts = {"claim": claims, "running": commands}
    samples = {name: [elapsed for elapsed, _ in burst] for name, burst in bursts.items()}
    yield row(f"burst of {count}, p50", "ms", samples)
    tails = {
        name: [statistics.quantiles(times, n=100, method="inclusive")[-1]]
        for name, times in samples.items()
    }
    yield row(f"burst of {count}, p99", "ms", tails)


def run_cycles(cordon, server, count):
    """Returns the service's resident mebibytes and its descriptors, once it is at rest."""
    for _ in range(count):
        server.kill(time_command(server, SH)[1])
    server.await_full_pool()
    wait_until(lambda: not cordon.sandboxes(), "the killed sandboxes to go")
    time.sleep(5 * SETTLING_SECONDS)
    process = Path("/proc", str(server.process.pid))
    return read_mebibytes(process / "status", "VmRSS"), len(os.listdir(process / "fd"))


def measure_cycles(cordon, plan):
    count = 100 if plan["quick"] else 1000
    early = count // 10
    with service.running(cordon, {"pools": {"base": TINY | {"minimum": 1}}}) as server:
        before = run_cycles(cordon, server, early)
        after = run_cycles(cordon, server, count - early)
    for index, (subject, unit) in enumerate([("memory", "MiB"), ("descriptors", "fds")]):
        sides = {f"{count} cycles": [after[index]], f"{early} cycles": [before[index]]}
        yield row(f"the service's {subject}", unit, sides, at_most=1.1)
