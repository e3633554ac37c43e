"""`true` in a fresh sandbox, from the start of the process to its exit status."""

import functools

import peers
import qemu
from product import Failure, in_turns, require, say
from results import compare, measurement

TITLE = "Run `true` in a fresh sandbox"
TEMPLATE, COLD = "Cordon", "Cordon, cold"
BOOT, RESTORE, MAPPED = "QEMU boot", "QEMU restore", "QEMU restore, mapped"
COMPARISONS = [
    compare(TEMPLATE, COLD, at_most=0.2),
    compare(TEMPLATE, RESTORE, at_most=0.1),
    compare(TEMPLATE, MAPPED, at_most=0.1),
    compare(TEMPLATE, "microsandbox", at_most=0.03),
    compare(TEMPLATE, "bubblewrap"),
    compare(COLD, BOOT, at_most=0.5),
    compare(COLD, "microsandbox", at_most=0.2),
]


def gather(cordon, plan):
    """For each contender, what prepares it and returns its way to run and time a command."""

    def ours(*flags):
        return lambda command: cordon.time("run", *flags, "--", *command.split())

    contenders = {TEMPLATE: ours, COLD: lambda: ours("--cold")}
    if "qemu" in plan.peers:
        microvm = qemu.Microvm(cordon)
        contenders[BOOT] = lambda: microvm.boot
        contenders[RESTORE] = lambda: qemu.SavedMicrovm(microvm, mapped=False).restore
        contenders[MAPPED] = lambda: qemu.SavedMicrovm(microvm, mapped=True).restore
    if "microsandbox" in plan.peers:
        contenders["microsandbox"] = lambda: functools.partial(peers.run_microsandbox, cordon)
    if "bubblewrap" in plan.peers:
        contenders["bubblewrap"] = lambda: functools.partial(peers.run_bubblewrap, cordon)
    return contenders


def rehearse(cordon, name, run):
    """Shows that commands do run, and brings what the contender reads into the host's cache."""
    if name in (RESTORE, MAPPED):
        command, expected = "/usr/bin/expr 6 + 36", b"42\n"
    else:
        command, expected = "/bin/cat README", (cordon.workspace / "README").read_bytes()
    elapsed, output = run(command)
    require(output == expected, f"`{command}` printed {output!r}")
    say(f"bench: {name} works, and took {elapsed:.0f} ms at first")


def measure(cordon, plan):
    runs = {}
    for name, prepare in gather(cordon, plan).items():
        try:
            run = prepare()
            rehearse(cordon, name, run)
            runs[name] = run
        except (Failure, OSError) as failure:
            yield Failure(f"{name}: {failure}")
    require(runs, "no contender is left")
    samples = {name: [] for name in runs}
    for name in in_turns(runs, plan.rounds(7, 101)):
        cordon.await_teardown()
        try:
            # By its path, or QEMU's shell would use its built-in one.
            samples[name].append(runs[name]("/bin/true")[0])
        except (Failure, OSError) as failure:
            yield Failure(f"{name}: {failure}")
    samples = {name: times for name, times in samples.items() if times}
    yield measurement(TITLE, "ms", samples, *COMPARISONS)
