"""What a branch costs as its project grows: pinning it, following the host, and `diff`."""

import functools
import itertools
import os
import random
import shutil
import time

import opened
import project
from product import interleave, require
from results import compare, measurement

FILE_COUNTS = (2000, 20_000, 200_000)
LARGE_MEBIBYTES = 1024
# An emulated guest takes minutes to copy that. Of 128 MiB or less, `diff` makes a binary patch.
LEAST_LARGE_MEBIBYTES = 129
EMPTY = "empty"
# So that a guest can keep every file's inode.
MEMORY = ("--memory", "2G")
# One command looks at so many of the top directories, to stay within the time limit.
PARTS_AT_ONCE = 20
# A pin reads a file again if it was that new when it was last read.
SETTLING_SECONDS = 3
PROGRAMS = {"branches": ("cp", "gzip", "rm", "tar", "time"), "diff": ("time",)}


def system_files(plan):
    return {f"/usr/bin/{name}" for part in plan.sections for name in PROGRAMS.get(part, ())}


def install(root, plan):
    """As archives, since the emulated host would hold every file in memory through all sections."""
    for count in map(plan.size, plan.file_counts):
        name = f"project-{count}"
        project.create_repository(root / name, count)
        project.run("tar", "-czf", f"{name}.tar.gz", name, directory=root)
        shutil.rmtree(root / name)


class Project:
    def __init__(self, cordon, count):
        self.cordon, self.count = cordon, count
        self.name = f"{count:,} files"
        self.directory = cordon.stage / f"project-{count}"
        self.flags = ("--workspace", self.directory, *MEMORY)
        self.edited = project.tracked_path(0)
        self.edits = itertools.count()
        self.sandbox = None
        cordon.time_program(["tar", "-xzf", f"{self.directory}.tar.gz", "-C", cordon.stage])

    def edit(self):
        """On the host. Returns the file's contents."""
        word = f"edit {next(self.edits)}"
        (self.directory / self.edited).write_text(word)
        return word

    def remove(self, directory):
        self.cordon.time_program(["rm", "-rf", directory])


def forget_pins(cordon):
    cordon.remove_sandboxes()
    cordon("gc", "--purge")
    require(not any(cordon.home.glob("pins/*")), "a pin has outlived its sandboxes")


def by_size(projects, rounds, sample):
    return interleave({one.name: functools.partial(sample, one) for one in projects}, rounds)


def against_smallest(samples):
    smallest, *others = samples
    return [compare(other, smallest) for other in others]


def time_runs(cordon, plan, projects, title, before=lambda: None):
    def time_true(*flags):
        before()
        return cordon.time_true(*flags)

    options = {EMPTY: ("--workspace", cordon.stage / EMPTY, *MEMORY)}
    options |= {one.name: one.flags for one in projects}
    contenders = {name: functools.partial(time_true, *flags) for name, flags in options.items()}
    samples = interleave(contenders, plan.rounds(7, 31))
    targets = [compare(one.name, EMPTY, at_most=1.3) for one in projects]
    return measurement(f"Branch: run `true` in a project {title}", "ms", samples, *targets)


def time_first_pin(cordon, plan, one):
    def create():
        elapsed, name = cordon.time("create", *one.flags)
        last = project.tracked_path(one.count - 1)
        require(cordon.shell(name.decode().strip(), f"cat {last}") == "changed", f"no {last}")
        forget_pins(cordon)
        return elapsed

    def copy():
        elapsed, _ = cordon.time_program(["cp", "-a", one.directory, cordon.stage / "copy"])
        one.remove(cordon.stage / "copy")
        return elapsed

    samples = interleave({"`cp -a`": copy, "`create`": create}, plan.rounds(3, 7))
    target = compare("`create`", "`cp -a`", at_most=1.5)
    return measurement(f"Branch: a first pin of {one.name}, start included", "ms", samples, target)


def stored_bytes(cordon):
    packs = map(os.stat, cordon.home.glob("*/*/pack.*"))
    return sum({pack.st_ino: pack.st_size for pack in packs}.values())


def weigh_later_pin(one):
    """In KiB: the unchanged files that it opens, those of `.git`, and what it stores."""
    cordon, before = one.cordon, stored_bytes(one.cordon)
    word = one.edit()
    with opened.files_below(one.directory) as paths:
        sandbox = cordon("create", *one.flags)
    stored = stored_bytes(cordon) - before
    require(one.directory / one.edited in paths, "the edited file was not seen to be opened")
    require(cordon.shell(sandbox, f"cat {one.edited}") == word, "the pin lacks the edit")
    cordon("rm", "--purge", sandbox)
    in_git = {path for path in paths if ".git" in path.parts}
    unchanged = paths - in_git - {one.directory / one.edited}
    sizes = [sum(path.stat().st_size for path in part) for part in (unchanged, in_git)]
    return [size / 1024 for size in (*sizes, stored)]


def weigh_later_pins(projects):
    weights = {one.name: weigh_later_pin(one) for one in projects}
    subjects = ("unchanged files read", "files read in `.git`", "stored")
    for index, subject in enumerate(subjects):
        samples = {name: [weight[index]] for name, weight in weights.items()}
        targets = [compare(name, at_most=0) for name in samples if index == 0]
        yield measurement(
            f"Branch: a later pin, after one edit: {subject}", "KiB", samples, *targets
        )


def show_every_file(one):
    parts, seen = sorted(path.name for path in one.directory.glob("part*")), 0
    for first in range(0, len(parts), PARTS_AT_ONCE):
        some = " ".join(parts[first : first + PARTS_AT_ONCE])
        seen += int(one.cordon.shell(one.sandbox, f"find {some} -name 'file*' -size +0 | wc -l"))
    require(seen == one.count, f"the guest saw {seen} of {one.name}")


def time_exec(one):
    return one.cordon.time("exec", one.sandbox, "--", "true")[0]


def time_exec_after_edit(one):
    word = one.edit()
    elapsed, output = one.cordon.time("exec", one.sandbox, "--", "cat", one.edited)
    require(output.decode() == word, f"the guest has {output!r}, not the host's edit")
    return elapsed


def time_diff(cordon, sandbox, path):
    """Returns milliseconds and peak MiB. `path` is the one that it must name, or None."""
    # A child of ours would inherit Python's own peak.
    record = cordon.stage / "peak"
    command = ["time", "-o", record, "-f", "%M", cordon.binary, "diff", sandbox]
    elapsed, output = cordon.time_program(command)
    require(path.encode() in output if path else not output, f"the diff is {output[:200]!r}")
    return elapsed, int(record.read_text()) / 1024


def report_diffs(title, pairs, comparisons):
    for index, (subject, unit) in enumerate((("", "ms"), (": peak memory", "MiB"))):
        samples = {name: [pair[index] for pair in values] for name, values in pairs.items()}
        yield measurement(f"Branch: {title}{subject}", unit, samples, *comparisons)


def measure_sandboxes(cordon, plan, projects):
    rounds = plan.rounds(7, 31)
    for one in projects:
        show_every_file(one)
    samples = by_size(projects, rounds, time_exec)
    title = "Branch: exec `true` once the guest has seen every file"
    yield measurement(title, "ms", samples, *against_smallest(samples))

    samples = by_size(projects, rounds, time_exec_after_edit)
    title = "Branch: exec `cat` of the one file that the host has edited"
    yield measurement(title, "ms", samples, *against_smallest(samples))

    for one in projects:
        cordon.shell(one.sandbox, f"echo more >>{one.edited}")
        time_diff(cordon, one.sandbox, one.edited)
    pairs = by_size(projects, rounds, lambda one: time_diff(cordon, one.sandbox, one.edited))
    yield from report_diffs("a second `diff` of one edit", pairs, against_smallest(pairs))


def time_and_undo(one, *command):
    """Milliseconds for the command, and for taking it back."""
    cordon = one.cordon
    times = [cordon.time(*arguments)[0] for arguments in (command, ("undo", one.sandbox))]
    require(cordon.shell(one.sandbox, f"cat {one.edited}").endswith("more"), "the edit is lost")
    return times


def measure_undo(plan, projects):
    """Each sandbox has one edit that is not applied."""
    snapshots = {one.name: one.cordon("snapshot", "create", one.sandbox) for one in projects}

    def sample(command, one):
        more = {"rm": ["--force"], "rollback": [snapshots[one.name]]}.get(command, [])
        return time_and_undo(one, command, one.sandbox, *more)

    for command in ("apply", "discard", "rollback", "rm"):
        pairs = by_size(projects, plan.rounds(3, 15), functools.partial(sample, command))
        samples = {
            f"{part}, {name}": [pair[index] for pair in values]
            for index, part in enumerate((f"`{command}`", "`undo`"))
            for name, values in pairs.items()
        }
        title = f"Branch: `{command}` with one edit, and its `undo`"
        yield measurement(title, "ms", samples, *against_smallest(samples))
    projects[0].cordon("snapshot", "rm", *snapshots.values())


def measure(cordon, plan):
    projects = [Project(cordon, plan.size(count)) for count in plan.file_counts]
    (cordon.stage / EMPTY).mkdir()
    cordon.time_program(["git", "init", "--quiet", "--template=", cordon.stage / EMPTY])
    cordon.time_true("--workspace", cordon.stage / EMPTY, *MEMORY)
    time.sleep(SETTLING_SECONDS)

    yield time_runs(cordon, plan, projects, "never pinned", functools.partial(forget_pins, cordon))
    forget_pins(cordon)
    for one in projects:
        yield time_first_pin(cordon, plan, one)
    for one in projects:
        one.sandbox = cordon("create", *one.flags)
    yield time_runs(cordon, plan, projects, "pinned before")
    yield from weigh_later_pins(projects)
    yield from measure_sandboxes(cordon, plan, projects)
    yield from measure_undo(plan, projects)
    forget_pins(cordon)
    for one in projects:
        one.remove(one.directory)


def measure_large_file(cordon, plan):
    directory = cordon.stage / "large-project"
    mebibytes = LEAST_LARGE_MEBIBYTES if plan.quick or plan.emulated else LARGE_MEBIBYTES
    directory.mkdir()
    block = random.Random(3).randbytes(1 << 20)
    with open(directory / "large", "wb") as large:
        large.writelines([block] * mebibytes)
    sandbox = cordon("create", "--workspace", directory)

    def sample(path, count=None):
        return [time_diff(cordon, sandbox, path) for _ in range(count or plan.rounds(7, 31))]

    pairs = {"before the change": sample(None)}
    cordon.shell(sandbox, "printf x | dd of=large bs=1 seek=100000 conv=notrunc; sync large")
    pairs |= {"the first": sample("large", 1), "a second": sample("large")}
    cordon("apply", sandbox)
    pairs["empty, after `apply`"] = sample(None)
    comparisons = [compare(name, "before the change") for name in list(pairs)[2:]]
    yield from report_diffs(f"`diff` of one byte in {mebibytes:,} MiB", pairs, comparisons)
    forget_pins(cordon)
    shutil.rmtree(directory)
