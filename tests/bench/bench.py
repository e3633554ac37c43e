"""Measures Cordon against its peers and its speed targets. See docs/internals/benchmarks.md.

$CORDON_BINARY is the program to measure (default: build/cordon). The exit status is 1 if something
could not be measured. A missed target is a result, and not a failure.
"""

import argparse
import dataclasses
import json
import os
import platform
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import branches
import counting_host
import measure
import peers
import restores
import stage
import table
from plan import Plan

BUILD = Path(__file__).resolve().parents[2] / "build"
BINARY = Path(os.environ.get("CORDON_BINARY") or BUILD / "cordon").resolve()
# The one section whose guest is not Linux, and which therefore needs no emulation.
NATIVE_SECTION = "restore"
# Those that need emulation even where there is KVM.
COUNTING_SECTIONS = ("count", "profile", "history", "search", "walks", "operations", "many")
# The one that starts an emulated host for itself.
OUTSIDE_SECTION = "emulated"


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    names = ", ".join(measure.SECTIONS)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=f"{names} (default: all)")
    parser.add_argument("--quick", action="store_true", help="a tenth of the sizes; no verdicts")
    parser.add_argument("--endurance", action="store_true", help="burst and cycles at full size")
    parser.add_argument("--rounds", type=int, metavar="N", help="samples of each contender")
    parser.add_argument(
        "--files", type=int, action="append", metavar="N", help="a project's size, for `branches`"
    )
    parser.add_argument("--no-peers", action="store_true", help="measure Cordon alone")
    parser.add_argument(
        "--count-peers", action="store_true", help="count instructions in `start` and `fork` too"
    )
    parser.add_argument("--json", type=Path, default=BUILD / "bench.json", metavar="FILE")
    arguments = parser.parse_args()
    if unknown := set(arguments.sections) - set(measure.SECTIONS):
        parser.error(f"there is no section {unknown.pop()}; choose from {names}")
    if arguments.rounds is not None and arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    if arguments.files and min(arguments.files) < 1:
        parser.error("--files must be at least 1")
    if arguments.count_peers and platform.machine() != "x86_64":
        parser.error("--count-peers needs an x86-64 machine")
    if not BINARY.is_file():
        parser.error(f"{BINARY} is missing; run make")
    arguments.sections = list(dict.fromkeys(arguments.sections or measure.SECTIONS))
    return arguments


def has_usable_kvm():
    doctor = [BINARY, "doctor", "--accel", "kvm"]
    return subprocess.run(doctor, capture_output=True, timeout=60, check=False).returncode == 0


def describe_machine():
    model = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return {
        "processor": model[1] if model else platform.machine(),
        "cores": os.cpu_count(),
        "linux": re.match(r"[\d.]*\d", platform.release())[0],
    }


class Report:
    """The results so far. The file is rewritten as each arrives, so a crash loses none."""

    def __init__(self, path, **facts):
        self.path = path
        self.content = facts | {"sections": {}}
        self.sections = self.content["sections"]

    def add(self, section, host):
        here = {"host": host, "load": os.getloadavg()[0]}
        self.sections[section["name"]] = section | here
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.path.write_text(json.dumps(self.content, indent=2) + "\n")


def collect(command, plan, report, host, environment=None):
    """Runs measure.py once, and returns the sections that it did not reach."""
    with subprocess.Popen(
        [*command, json.dumps(dataclasses.asdict(plan))],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        env=environment,
    ) as process:
        try:
            for line in process.stdout:
                report.add(json.loads(line), host)
        except KeyboardInterrupt:
            process.terminate()
            raise
    missing = [name for name in plan.sections if name not in report.sections]
    if missing:
        failure = f"the measuring process ended with status {process.returncode}"
        report.add(measure.outcome(missing[0], failures=[failure]), host)
    return missing[1:]


def measure_natively(root, plan, report, host="native"):
    while plan.sections:
        plan.sections = collect([sys.executable, measure.__file__, root], plan, report, host)


def measure_emulated(root, plan, report):
    environment = os.environ | {"CORDON_HOME": str(root.with_name("emulator"))}
    entry = stage.pack_as_root(root, root.with_name("stage.tar"), plan)
    command = [BINARY, "emulate", "--", *entry, stage.PYTHON, "/bench/measure.py", "/"]
    while plan.sections:
        try:
            plan.sections = collect(command, plan, report, "emulated", environment)
        finally:
            stop = [BINARY, "emulate", "--stop", "--force"]
            subprocess.run(stop, env=environment, timeout=120, check=False)


def take(plan, names, **changes):
    """Moves those of the sections that it has to a plan of their own."""
    taken = [name for name in plan.sections if name in names]
    plan.sections = [name for name in plan.sections if name not in taken]
    return dataclasses.replace(plan, sections=taken, **changes)


def measure_on_test_host(root, plan, report, counts):
    if plan.sections:
        for section in counting_host.measure(root, plan, BINARY.parent, counts):
            report.add(section, "counting" if counts else "emulated")


def measure_all(plan, report, counts_peers):
    # Not /tmp, which is often in memory and so unlike the disk that holds a user's projects.
    with tempfile.TemporaryDirectory(prefix="cordon-bench-", dir="/var/tmp") as directory:
        root = Path(directory, "stage")
        stage.install(BINARY, root, plan)
        measure_natively(root, take(plan, [NATIVE_SECTION], emulated=False), report)
        measure_on_test_host(root, take(plan, COUNTING_SECTIONS, peers={}), report, counts=True)
        # microsandbox restores nothing on a CPU without XSAVE, which the usual emulated host lacks.
        if counts_peers or (plan.emulated and "microsandbox" in plan.peers):
            compared = take(plan, peers.SECTIONS, emulated=True)
            measure_on_test_host(root, compared, report, counts_peers)
        if OUTSIDE_SECTION in plan.sections:
            # Its template and its emulated host's log must not go along with the stage.
            outside = take(plan, [OUTSIDE_SECTION], emulated=True)
            measure_natively(root, outside, report, "outside")
            shutil.rmtree(root / "state", ignore_errors=True)
        if plan.sections:
            (measure_emulated if plan.emulated else measure_natively)(root, plan, report)


def main():
    arguments = parse_arguments()
    versions, absent = ({}, {}) if arguments.no_peers else peers.survey()
    if NATIVE_SECTION in arguments.sections and (obstacle := restores.obstacle(BINARY)):
        arguments.sections.remove(NATIVE_SECTION)
        absent[f"`{NATIVE_SECTION}`"] = obstacle
    for name in COUNTING_SECTIONS:
        if name in arguments.sections and platform.machine() != "x86_64":
            arguments.sections.remove(name)
            absent[f"`{name}`"] = "its host is emulated only on x86-64"
    plan = Plan(
        sections=arguments.sections,
        emulated=not has_usable_kvm(),
        quick=arguments.quick,
        endurance=arguments.endurance,
        fixed_rounds=arguments.rounds,
        file_counts=sorted(set(arguments.files or branches.FILE_COUNTS)),
        peers=versions,
    )
    report = Report(
        arguments.json, machine=describe_machine(), quick=plan.quick, peers=versions, absent=absent
    )
    try:
        measure_all(plan, report, arguments.count_peers)
    except KeyboardInterrupt:
        return f"bench: interrupted; the sections that were finished are in {arguments.json}"
    finally:
        print(table.as_text(report.content))
    failed = [name for name, section in report.sections.items() if section["failures"]]
    return f"bench: measurements are missing from {', '.join(failed)}" if failed else 0


if __name__ == "__main__":
    sys.exit(main())
