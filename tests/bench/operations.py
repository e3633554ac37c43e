"""Commands that move files or pause a guest, small and large, counted in instructions."""

import collections
import random
import shutil
import time

import project
from product import require
from results import compare, measurement

FILES = 1000
FILE_SIZE = 2048
MEBIBYTES = 16
SHAPE = ("--image", "tiny", "--memory", "256M")
# For what the last command has left to the background, and so that no file is too new to trust.
REST_SECONDS = 3
UNIT = "million instructions"


def system_files(plan):
    return {"/usr/bin/cp"} if "operations" in plan.sections else set()


def payloads(plan):
    """By name: how many files, and the size of each."""
    count, mebibytes = plan.size(FILES), plan.size(MEBIBYTES)
    return {
        "one small file": (1, FILE_SIZE),
        f"{count:,} small files": (count, FILE_SIZE),
        f"a file of {mebibytes} MiB": (1, mebibytes << 20),
    }


def write_payload(directory, count, size, seed):
    """Text, since `diff` and the merges have most to do there."""
    generator = random.Random(seed)
    for number in range(count):
        text = generator.randbytes(min(size, 1 << 16) // 2).hex("\n", 32)[: min(size, 1 << 16)]
        project.write(directory / project.tracked_path(number), text * (size // len(text)))


def contents_of(directory):
    return {path.name: path.read_bytes() for path in directory.rglob("*.txt")}


def count(cordon, *command):
    time.sleep(REST_SECONDS)
    return cordon.time(*command)


def move_files(cordon, folder, payload):
    """Takes the payload into a sandbox and back in every way. Yields each step and its cost."""
    source, workspace = folder / "source", folder / "workspace"
    write_payload(source, *payload, seed=1)
    project.create_repository(workspace, 100)
    expected = contents_of(source)
    sandbox = cordon("create", *SHAPE, "--workspace", workspace)

    yield "`cp -r` on the host", cordon.time_program(["cp", "-r", source, folder / "copy"])[0]
    yield "`cp` in", count(cordon, "cp", source, f"{sandbox}:/workspace/new")[0]
    yield "`cp` out", count(cordon, "cp", f"{sandbox}:/workspace/new", folder / "back")[0]
    require(contents_of(folder / "back") == expected, "other files came back")

    elapsed, patch = count(cordon, "diff", sandbox)
    require(patch.count(b"diff --git") == len(expected), "the diff leaves files out")
    yield "`diff`", elapsed
    yield "`apply`", count(cordon, "apply", sandbox)[0]
    require(contents_of(workspace / "new") == expected, "other files were applied")

    write_payload(workspace / "new", *payload, seed=2)
    yield "`sync`", count(cordon, "sync", sandbox)[0]
    last = f"new/{project.tracked_path(len(expected) - 1)}"
    seen = cordon.shell(sandbox, f"tail -c 64 {last}")
    require((workspace / last).read_text().strip().endswith(seen), "the edit was not synced")
    cordon("rm", "--purge", sandbox)

    for name in ("etc", "usr"):
        (source / name).mkdir()
    yield "`image import`", count(cordon, "image", "import", source, "imported")[0]
    cordon("image", "rm", "imported")


def measure_files(cordon, plan, rounds):
    folder = cordon.stage / "operations"
    for name, payload in payloads(plan).items():
        samples = collections.defaultdict(list)
        for _ in range(rounds):
            shutil.rmtree(folder, ignore_errors=True)
            for step, cost in move_files(cordon, folder, payload):
                samples[step].append(cost)
        yardstick, *steps = samples
        comparisons = (compare(step, yardstick) for step in steps)
        yield measurement(f"Moving {name}", UNIT, samples, *comparisons)
    shutil.rmtree(folder)


def measure_pauses(cordon, plan, rounds):
    samples = collections.defaultdict(list)
    sandbox = cordon("create", *SHAPE)
    for mebibytes in (0, plan.size(MEBIBYTES)):
        for stamp in range(rounds):
            fill = f"yes {stamp} | head -c {mebibytes << 20} >/dev/shm/data"
            cordon.shell(sandbox, f"{fill}; echo {stamp} >/dev/shm/stamp")
            for command in ("pause", "resume"):
                name = f"`{command}`, {mebibytes} MiB written"
                samples[name].append(count(cordon, command, sandbox)[0])
            require(cordon.shell(sandbox, "cat /dev/shm/stamp") == str(stamp), "memory was lost")
    cordon("rm", "--purge", sandbox)
    yield measurement("Pausing and resuming", UNIT, samples)


def as_list(cordon, part, plan):
    return list(part(cordon, plan, plan.rounds(3, 3)))


def measure(cordon, plan):
    for part in (measure_files, measure_pauses):
        yield from cordon.despite_hangs(as_list, part, plan)
