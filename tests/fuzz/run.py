"""Builds and runs fuzz targets, one at a time, then reports their work and their line coverage.

Each target keeps its corpus, log, findings and last profile in build/fuzz/runs/TARGET.
"""

import argparse
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
TREE = ROOT / "build/fuzz"
SECONDS_FOR_ONE_INPUT = 30


class Target:
    def __init__(self, source):
        self.name = source.stem.removeprefix("fuzz_")
        self.program = TREE / "tests/fuzz" / source.stem
        self.dictionary = source.with_suffix(".dict")
        listed = re.search(r"^ \* Covers:(.*?)\*/", source.read_text(), re.M | re.S)
        self.covers = listed[1].replace("*", "").split() if listed else []
        self.directory = TREE / "runs" / self.name
        self.profile = self.directory / "coverage.profraw"
        self.log = self.directory / "log"


def cpu_seconds(process):
    fields = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def stop_after(process, seconds):
    """libFuzzer's own limit is on the wall clock, which on a busy machine says little."""
    while process.poll() is None:
        if cpu_seconds(process) >= seconds:
            process.send_signal(signal.SIGUSR1)
            return
        time.sleep(1)


def run(target, log, seconds):
    """Fuzzes for that much CPU time, or replays the corpus if it is 0. False after a finding."""
    corpus, seeds, findings = (target.directory / name for name in ("corpus", "seeds", "findings"))
    shutil.rmtree(seeds, ignore_errors=True)
    for directory in corpus, seeds, findings:
        directory.mkdir(parents=True, exist_ok=True)
    command = [
        target.program,
        *([] if seconds else ["-runs=0"]),
        f"-timeout={SECONDS_FOR_ONE_INPUT}",
        f"-artifact_prefix={findings}/",
        "-print_final_stats=1",
        *([f"-dict={target.dictionary}"] if target.dictionary.exists() else []),
        corpus,
        seeds,
    ]
    # Targets that make files are many times faster in memory.
    with tempfile.TemporaryDirectory(dir=os.environ.get("TMPDIR", "/dev/shm")) as scratch:
        environment = os.environ | {
            "TMPDIR": scratch,
            "CORDON_FUZZ_SEEDS": str(seeds),
            "LLVM_PROFILE_FILE": str(target.profile),
            "UBSAN_OPTIONS": "print_stacktrace=1",
        }
        with subprocess.Popen(
            command, env=environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log
        ) as process:
            if seconds:
                stop_after(process, seconds)
    return process.returncode == 0


def fuzz(target, seconds):
    """Returns the number of executions, or None after a finding."""
    target.directory.mkdir(parents=True, exist_ok=True)
    target.profile.unlink(missing_ok=True)
    with target.log.open("w") as log:
        # A run that is stopped writes no profile, so coverage is that of the corpus it leaves.
        passed = (not seconds or run(target, log, seconds)) and run(target, log, 0)
    output = target.log.read_text(errors="replace")
    if not passed:
        # What follows libFuzzer's last line of progress is the report.
        print(re.split(r"^#\d+\t.*\n", output, flags=re.M)[-1][-8000:], file=sys.stderr)
        return None
    return int(re.search(r"stat::number_of_executed_units: *(\d+)", output)[1])


def line_coverage(targets, merged):
    """Maps each source that `targets` cover to its lines executed by any of them, and its lines."""
    profiles = [target.profile for target in targets]
    subprocess.run(["llvm-profdata", "merge", "-sparse", "-o", merged, *profiles], check=True)
    programs = [targets[0].program, *(f"-object={target.program}" for target in targets[1:])]
    export = subprocess.check_output(
        ["llvm-cov", "export", "-summary-only", f"-instr-profile={merged}", *programs]
    )
    covers = {ROOT / path for target in targets for path in target.covers}
    coverage = {}
    for file in json.loads(export)["data"][0]["files"]:
        path, lines = Path(file["filename"]).resolve(), file["summary"]["lines"]
        if path.suffix == ".c" and any(path.is_relative_to(cover) for cover in covers):
            coverage[path.relative_to(ROOT)] = lines["covered"], lines["count"]
    if not coverage:
        sys.exit(f"fuzz: {targets[0].name} covers nothing; name its sources in a 'Covers:' line")
    return coverage


def share(counts):
    covered, lines = map(sum, zip(*counts, strict=True))
    return f"{covered:>5} of {lines:>5} {100 * covered / max(lines, 1):5.1f}%"


def report(results):
    by_path = defaultdict(list)
    for path, counts in line_coverage(list(results), TREE / "runs/all.profdata").items():
        for name in (str(path), *(f"{folder}/" for folder in path.parents[:-1])):
            by_path[name].append(counts)
    print(f"{'Source':<50} {'Lines covered':>21}")
    for name, counts in sorted(by_path.items()):
        print(f"{name:<50} {share(counts)}")
    print(f"\n{'Target':<20} {'Executions':>11} {'Lines covered':>21}")
    for target, executions in results.items():
        coverage = line_coverage([target], target.directory / "coverage.profdata")
        print(f"{target.name:<20} {executions:>11,} {share(coverage.values())}")


def main():
    known = {target.name: target for target in map(Target, ROOT.glob("tests/fuzz/**/fuzz_*.c"))}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=600, help="of CPU for each; 0 replays")
    parser.add_argument("targets", nargs="*", default=sorted(known), help="default: all")
    arguments = parser.parse_args()
    if arguments.seconds < 0:
        parser.error("the number of seconds cannot be negative")
    for name in arguments.targets:
        if name not in known:
            parser.error(f"there is no target {name}; choose from {', '.join(sorted(known))}")
    targets = [known[name] for name in arguments.targets]
    programs = [target.program.name for target in targets]
    if subprocess.call(["ninja", "-C", TREE, *programs], stdout=sys.stderr) != 0:
        sys.exit(1)

    results = {}
    for target in targets:
        print(f"fuzz: {target.name}, for {arguments.seconds} s of CPU", file=sys.stderr)
        if executions := fuzz(target, arguments.seconds):
            results[target] = executions
    if results:
        report(results)
    if failed := [str(target.log) for target in targets if target not in results]:
        sys.exit(f"fuzz: there were findings; see {', '.join(failed)}")


if __name__ == "__main__":
    main()
