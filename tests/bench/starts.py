"""`true` in a new sandbox, from the start of the first process to the command's exit status.

A boot is compared only with a boot, a restore with a restore, and a fork with a fork.
"""

import contextlib
import functools

import microsandbox
import peers
import qemu
from product import Failure, in_turns, require, say
from results import compare, measurement

TEMPLATE, SNAPSHOT, COLD = "Cordon", "Cordon, snapshot", "Cordon, cold"
BOOT, RESTORE, MAPPED = "QEMU boot", "QEMU restore", "QEMU restore, mapped"
RIVAL_BOOT, RIVAL_RESTORE = "microsandbox boot", "microsandbox restore"
FORK, RIVAL_FORK = "Cordon, fork", "microsandbox branch"
# In memory, so only a clone that has its source's memory can read it.
MARK = "/dev/shm/mark"
WRITE_MARK = f"echo inherited >{MARK}"


def run_fresh(cordon, flags, command):
    with cordon.leaving_nothing():
        return cordon.time("run", *flags, "--", *command.split())


def run_in_clone(cordon, start, command):
    with cordon.leaving_nothing():
        starting, _ = cordon.time(*start, "--name", "clone")
        elapsed, output = cordon.time("exec", "clone", "--", *command.split())
        cordon("rm", "--purge", "clone")
    return starting + elapsed, output


def save(cordon):
    with cordon.leaving_nothing():
        source = cordon("create")
        cordon.shell(source, WRITE_MARK)
        snapshot = cordon("snapshot", "create", source)
        cordon("rm", "--purge", source)
    return functools.partial(run_in_clone, cordon, ["create", "--from", snapshot])


def ours(cordon, *flags):
    return lambda: functools.partial(run_fresh, cordon, flags)


def rehearse(cordon, name, run):
    """Shows that commands do run, and brings what the contender reads into the host's cache."""
    command, expected = "/bin/cat README", (cordon.workspace / "README").read_bytes()
    if name in (RESTORE, MAPPED):
        command, expected = "/usr/bin/expr 6 + 36", b"42\n"
    elif name in (SNAPSHOT, RIVAL_RESTORE, FORK, RIVAL_FORK):
        command, expected = f"{command} {MARK}", expected + b"inherited\n"
    elapsed, output = run(command)
    require(output == expected, f"`{command}` printed {output!r}")
    say(f"bench: {name} works, and took {elapsed:.0f} ms at first")


def race(cordon, plan, title, contenders, *comparisons):
    """Each of `contenders` prepares one, and returns its way to run and time a command."""
    runs = {}
    for name, prepare in contenders.items():
        try:
            run = prepare()
            rehearse(cordon, name, run)
            runs[name] = run
        except (Failure, OSError) as failure:
            yield Failure(f"{name}: {failure}")
    require(runs, "no contender is left")
    samples = {name: [] for name in runs}
    for name in in_turns(runs, plan.rounds(7, 101)):
        cordon.let_settle()
        try:
            # By its path, or QEMU's shell would use its built-in one.
            samples[name].append(runs[name]("/bin/true")[0])
        except (Failure, OSError) as failure:
            yield Failure(f"{name}: {failure}")
    samples = {name: times for name, times in samples.items() if times}
    yield measurement(title, "ms", samples, *comparisons)


def measure(cordon, plan):
    contenders = {
        TEMPLATE: ours(cordon),
        SNAPSHOT: functools.partial(save, cordon),
        COLD: ours(cordon, "--cold"),
    }
    if "qemu" in plan.peers:
        microvm = qemu.Microvm(cordon)
        contenders[BOOT] = lambda: microvm.boot
        contenders[RESTORE] = lambda: qemu.SavedMicrovm(microvm, mapped=False).restore
        contenders[MAPPED] = lambda: qemu.SavedMicrovm(microvm, mapped=True).restore
    with contextlib.ExitStack() as stack:
        rival = functools.cache(lambda: stack.enter_context(microsandbox.offline(cordon)))

        def save_rival():
            rival().save(WRITE_MARK)
            return rival().restore

        if "microsandbox" in plan.peers:
            contenders |= {RIVAL_BOOT: lambda: rival().boot, RIVAL_RESTORE: save_rival}
        if "bubblewrap" in plan.peers:
            contenders["bubblewrap"] = lambda: functools.partial(peers.run_bubblewrap, cordon)
        yield from race(
            *(cordon, plan, "Run `true` in a fresh sandbox", contenders),
            compare(TEMPLATE, COLD, at_most=0.2),
            compare(TEMPLATE, RESTORE),
            compare(TEMPLATE, MAPPED, at_most=0.25),
            compare(TEMPLATE, RIVAL_RESTORE, at_most=0.5),
            compare(TEMPLATE, "bubblewrap"),
            compare(SNAPSHOT, RIVAL_RESTORE, at_most=0.5),
            compare(COLD, BOOT, at_most=0.5),
            compare(COLD, RIVAL_BOOT, at_most=0.3),
        )


def measure_fork(cordon, plan):
    """The rehearsal is each parent's first fork, which alone saves what its start has dirtied."""

    def create_parent():
        parent = cordon("create")
        cordon.shell(parent, WRITE_MARK)
        return functools.partial(run_in_clone, cordon, ["fork", parent])

    with contextlib.ExitStack() as stack:

        def create_rival_parent():
            rival = stack.enter_context(microsandbox.offline(cordon))
            rival.create("parent")
            rival.execute("parent", "sh", "-ec", WRITE_MARK)
            return functools.partial(rival.branch, "parent")

        contenders = {FORK: create_parent}
        if "microsandbox" in plan.peers:
            contenders[RIVAL_FORK] = create_rival_parent
        title = "Fork a running sandbox, and run `true` in the child"
        yield from race(cordon, plan, title, contenders, compare(FORK, RIVAL_FORK, at_most=0.5))


def measure_from_outside(cordon, plan):
    """As a user without KVM gets it: only the monitor is on the emulated host."""
    flags = ("--accel", "emulated")
    try:
        # So that the emulated host's processes are not waited for, as if they were a sandbox's.
        cordon("emulate", "--", "true")
        contenders = {TEMPLATE: ours(cordon, *flags), COLD: ours(cordon, *flags, "--cold")}
        title = "Run `true` through `--accel emulated`"
        yield from race(cordon, plan, title, contenders, compare(TEMPLATE, COLD, at_most=0.2))
    finally:
        cordon("emulate", "--stop", "--force")
