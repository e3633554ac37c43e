"""What a client of the service waits for, and what the service keeps of its clients."""

import concurrent.futures
import contextlib
import os
import threading
import time
from pathlib import Path

import service
from memory import read_mebibytes
from product import in_turns, require, wait_until
from results import compare, measurement

# As E2B's SDKs start every command.
BASH = ["/bin/bash", "-l", "-c"]
SH = ["/bin/sh", "-c"]
TINY = {"image": "tiny", "memory": "128M"}
LIMITS = {"sandboxes": 200, "memory": "64G"}
SETTLING_SECONDS = 1
CLAIM = "claim and first command"
RUNNING = "in a running sandbox"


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
        samples = {CLAIM: [], RUNNING: []}
        claims_alone = []
        for name in in_turns(samples, plan.rounds(9, 31)):
            server.await_full_pool()
            time.sleep(SETTLING_SECONDS)
            started = time.perf_counter()
            sandbox = server.claim() if name == CLAIM else kept
            waited = (time.perf_counter() - started) * 1000
            samples[name].append(waited + time_command(server, BASH, sandbox)[0])
            if sandbox is not kept:
                claims_alone.append(waited)
                server.kill(sandbox)
        require(server.pool()["claims_restored"] == 0, "a claim found the pool empty")
    samples["the claim alone"] = claims_alone
    target = compare(CLAIM, RUNNING, at_most=1.5)
    yield measurement("A command through the service", "ms", samples, target)


def measure_burst(cordon, plan):
    count = 50 if plan.endurance else 3 if plan.quick else 10
    pool = TINY | {"minimum": count, "maximum": count}
    # With many busy guests, the emulated host's one CPU gets little done but their timer ticks.
    turn = threading.Semaphore(1 if plan.emulated else count)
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
    bursts = {CLAIM: claims, RUNNING: commands}
    samples = {name: [elapsed for elapsed, _ in burst] for name, burst in bursts.items()}
    yield measurement(f"A burst of {count} clients", "ms", samples, compare(CLAIM, RUNNING))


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
    count = 1000 if plan.endurance else plan.size(100)
    early = count // 10
    with service.running(cordon, {"pools": {"base": TINY | {"minimum": 1}}}) as server:
        before = run_cycles(cordon, server, early)
        after = run_cycles(cordon, server, count - early)
    for index, (subject, unit) in enumerate([("memory", "MiB"), ("descriptors", "count")]):
        samples = {f"after {count:,} cycles": [after[index]], f"after {early}": [before[index]]}
        yield measurement(f"The service's {subject}", unit, samples, compare(*samples, at_most=1.1))
