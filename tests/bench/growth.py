"""How a start grows with ten times the RAM, files or saves. forks.py does it for sandboxes."""

import functools
import os

import project
from product import interleave, require
from results import compare, measurement

USUAL_FILES = 2000
USUAL_SAVES = 2
# To memory and to the disk, before each save.
WRITTEN_MEBIBYTES = 2


def file_counts(plan):
    return [plan.size(USUAL_FILES * factor) for factor in (1, 10)]


def install(root, plan):
    for count in file_counts(plan):
        project.create_repository(root / f"repository-{count}", count)


def contest(cordon, plan, subject, options, **notes):
    """`options` has the flags of `run` for the usual size, and then for ten times that."""
    contenders = {name: functools.partial(cordon.time_true, *one) for name, one in options.items()}
    samples = interleave(contenders, plan.rounds(7, 31))
    growth = compare(*reversed(options))
    return measurement(f"Growth: run `true` with {subject}", "ms", samples, growth, **notes)


def with_more_memory(cordon, plan):
    sizes = {"512 MiB": 512, "5 GiB": 5120}
    options = {name: ("--memory", f"{size}M") for name, size in sizes.items()}
    for name, size in sizes.items():
        seen = int(cordon("run", *options[name], "--", "head", "-1", "/proc/meminfo").split()[1])
        require(0.85 * size < seen / 1024 <= size, f"a guest of {name} has {seen} KiB")
    return contest(cordon, plan, "more RAM", options)


def with_more_files(cordon, plan):
    options = {}
    for count in file_counts(plan):
        flags = options[f"{count:,} files"] = ("--workspace", cordon.stage / f"repository-{count}")
        last = project.tracked_path(count - 1)
        require(cordon("run", *flags, "--", "cat", last) == "changed", f"no {last} in the guest")
    return contest(cordon, plan, "a larger repository", options)


def with_longer_chain(cordon, plan):
    depths = [USUAL_SAVES, USUAL_SAVES * (2 if plan.quick else 10)]
    sandbox = cordon("create")
    for save in range(1, depths[-1] + 1):
        write = f"head -c {WRITTEN_MEBIBYTES}M /dev/urandom | tee /dev/shm/{save} >~/saved-{save}"
        cordon.shell(sandbox, f"{write}; sync")
        cordon("snapshot", "create", sandbox, f"save-{save}")
    layers = {}
    for depth in depths:
        clone = cordon("create", "--from", f"save-{depth}")
        cordon.shell(clone, f"for n in 1 {depth}; do cmp /dev/shm/$n ~/saved-$n; done")
        names = os.listdir(cordon.home / "sandboxes" / clone)
        layers[depth] = sum(name.startswith("memory.") for name in names)
    cordon.remove_sandboxes()

    def time_restore(depth):
        with cordon.leaving_nothing():
            elapsed, name = cordon.time("create", "--from", f"save-{depth}")
            cordon("rm", "--purge", name.decode().strip())
        return elapsed

    contenders = {f"{depth} saves": functools.partial(time_restore, depth) for depth in depths}
    samples = interleave(contenders, plan.rounds(7, 31))
    cordon("snapshot", "rm", *(f"save-{save}" for save in range(1, depths[-1] + 1)))
    title = "Growth: `create --from` the end of a longer chain"
    return measurement(title, "ms", samples, compare(*reversed(samples)), memory_layers=layers)


def measure(cordon, plan):
    for grow in (with_more_memory, with_more_files, with_longer_chain):
        yield grow(cordon, plan)
