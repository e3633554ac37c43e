"""Where the instructions of counts.py go, by program and by function, across host and guest.

`record` runs on the counting host. `summarise` runs outside it, where Python is fast.
"""

import bisect
import collections
import functools
import json
import re
import shutil
import subprocess
from pathlib import Path

import counts
import sampling
from product import say
from results import judge, measurement

FOLDER = "profiles"
# In million instructions. Less than this is only a few samples.
SMALLEST = 0.03
# The kernel's ways in. A sample counts towards the innermost one.
ENTRIES = re.compile(
    r"__(x64|do)_sys_\w+|asm_exc_page_fault|asm_sysvec_\w+|asm_common_interrupt|do_exit"
    r"|worker_thread|handle_softirqs|kvm_mmu_page_fault|kvm_arch_vcpu_ioctl_run|schedule"
)


def code_of_processes(cordon):
    line = r"^(\w+)-(\w+) r-xp (\w+) \S+ \d+ +(\S+)"
    return {
        process.name: re.findall(line, (process / "maps").read_text(), re.MULTILINE)
        for process in [Path("/proc/self").resolve(), *cordon.processes()]
    }


def record_operation(cordon, name, rounds, path):
    """Returns the code of the processes that were there before it."""
    operation, code = counts.operations(cordon)[name], {}
    counts.count_instructions(cordon, operation)
    with sampling.recording(path) as sampled:
        for _ in range(rounds):
            with operation() as commands:
                code |= code_of_processes(cordon)
                with sampled():
                    for command in commands:
                        counts.run_command(cordon, command)
    return code


def record(cordon, plan):
    folder = cordon.stage / FOLDER
    folder.mkdir()
    # Or the kernel would take fewer samples than it was asked for.
    Path("/proc/sys/kernel/perf_cpu_time_max_percent").write_text("0")
    recordings = []
    for name, target in counts.TARGETS.items():
        say(f"bench: sampling {name}")
        path, rounds = folder / str(len(recordings)), plan.fixed_rounds or 1 + 40 // target
        code = cordon.despite_hangs(record_operation, name, rounds, path)
        recordings.append({"name": name, "file": path.name, "rounds": rounds, "code": code})
    (folder / "index.json").write_text(json.dumps(recordings))
    shutil.copyfile("/proc/kallsyms", folder / "kallsyms")
    return ()


class Symbols:
    def __init__(self, listing):
        """`listing` is as nm prints it."""
        found = re.findall(r"^(\w+) [tTwW] ([^.\s]+)", listing, re.MULTILINE)
        self.entries = sorted((int(address, 16), name) for address, name in found)

    def at(self, address):
        index = bisect.bisect(self.entries, (address, "~"))
        return self.entries[index - 1][1] if index else "?"


@functools.cache
def symbols_of(program):
    return Symbols(subprocess.check_output(["nm", program], text=True))


class Namer:
    def __init__(self, folder, stage, guest_symbols):
        self.stage = stage
        self.host = Symbols((folder / "kallsyms").read_text())
        self.guest = Symbols(guest_symbols.read_text())

    def user_function(self, sample):
        for mapping in reversed(sample.mappings):
            if 0 <= (distance := sample.address - mapping.start) < mapping.size:
                if not mapping.path.startswith("/stage/"):
                    return Path(mapping.path).name
                program = self.stage / mapping.path.removeprefix("/stage/")
                return symbols_of(program).at(mapping.offset + distance)
        return "?"

    def name(self, sample):
        """Returns its program, the call or the mode that it is part of, and its function."""
        if sample.mode == "guest kernel":
            return "the guest", "kernel", self.guest.at(sample.address)
        if sample.mode == "guest user":
            return "the guest", "programs", "?"
        programs = (Path(each.path).name for each in reversed(sample.mappings))
        program = next((name for name in programs if not re.search(r"\.so|^\[", name)), None)
        program = program or ("the kernel's threads" if sample.process else "waiting")
        if sample.mode == "user":
            return program, "its own code", self.user_function(sample)
        callers = map(self.host.at, sample.callers)
        entry = next(filter(ENTRIES.fullmatch, callers), "kernel")
        return program, re.sub(r"^__\w+?_sys_", "", entry), self.host.at(sample.address)


def as_lines(costs, depth=0):
    """`costs` maps tuples of names to millions. Yields them as a tree, the dearest first."""
    groups = collections.defaultdict(collections.Counter)
    for names, cost in costs.items():
        if names:
            groups[names[0]][names[1:]] += cost
    for name, group in sorted(groups.items(), key=lambda pair: -pair[1].total()):
        if group.total() >= SMALLEST:
            yield f"{group.total():7.2f} {'  ' * depth}{name}"
            yield from as_lines(group, depth + 1)


def read_recording(folder, recording):
    code = {
        int(process): tuple(
            sampling.Mapping(int(start, 16), int(end, 16) - int(start, 16), int(offset, 16), path)
            for start, end, offset, path in ranges
        )
        for process, ranges in recording["code"].items()
    }
    return sampling.samples_in((folder / recording["file"]).read_bytes(), code)


def summarise(folder, stage, guest_symbols, listing):
    """Yields a measurement by program for each operation, and writes the rest to `listing`."""
    namer, whole = Namer(folder, stage, guest_symbols), collections.Counter()
    for recording in json.loads((folder / "index.json").read_text()):
        programs = collections.Counter()
        weight = sampling.PERIOD / 1e6 / recording["rounds"]
        for names in map(namer.name, read_recording(folder, recording)):
            whole[recording["name"], *names] += weight
            programs[names[0]] += weight
        samples = {name: [cost] for name, cost in programs.most_common() if cost >= SMALLEST}
        title = f"Profile of {recording['name']}"
        yield judge(measurement(title, "million instructions", samples), quick=False)
    listing.write_text("".join(f"{line}\n" for line in as_lines(whole)))
