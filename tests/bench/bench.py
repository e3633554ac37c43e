"""Measures Cordon against its speed targets. docs/performance.md gives the method.

$CORDON_BINARY is the program to measure (default: build/cordon). The exit status is 1 if something
could not be measured. A missed target is a result, and not a failure.
"""

import argparse
import json
import os
import platform
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import measure
import project
import results
import stage

BUILD = Path(__file__).resolve().parents[2] / "build"
BINARY = Path(os.environ.get("CORDON_BINARY") or BUILD / "cordon").resolve()
TIME_LIMIT = 3600


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    names = ", ".join(measure.SECTIONS)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=f"{names} (default: all)")
    parser.add_argument("--quick", action="store_true", help="a tenth of the sizes; no verdicts")
    parser.add_argument("--json", type=Path, default=BUILD / "bench.json", metavar="FILE")
    arguments = parser.parse_args()
    if unknown := set(arguments.sections) - set(measure.SECTIONS):
        parser.error(f"there is no section {unknown.pop()}; choose from {names}")
    if not BINARY.is_file():
        parser.error(f"{BINARY} is missing; run make")
    arguments.sections = list(dict.fromkeys(arguments.sections or measure.SECTIONS))
    return arguments


def has_usable_kvm():
    doctor = [BINARY, "doctor", "--accel", "kvm"]
    return subprocess.run(doctor, capture_output=True, timeout=60, check=False).returncode == 0


def collect(command, **options):
    """Runs measure.py, and returns its rows and whether it finished."""
    limited = ["timeout", "--foreground", "--kill-after=60", str(TIME_LIMIT), *command]
    done = subprocess.run(
        limited, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, check=False, **options
    )
    return [json.loads(line) for line in done.stdout.splitlines()], done.returncode == 0


def collect_emulated(scratch, root, plan):
    environment = os.environ | {"CORDON_HOME": str(scratch / "emulator")}
    entry = stage.pack_as_root(root, scratch / "stage.tar")
    command = [BINARY, "emulate", "--", *entry, stage.PYTHON, "/bench/measure.py", "/", plan]
    try:
        return collect(command, env=environment)
    finally:
        stop = [BINARY, "emulate", "--stop", "--force"]
        subprocess.run(stop, env=environment, timeout=120, check=False)


def describe_machine(emulated):
    model = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return {
        "accelerator": "emulated" if emulated else "kvm",
        "processor": model[1] if model else platform.machine(),
        "cores": os.cpu_count(),
    }


def main():
    arguments = parse_arguments()
    emulated = not has_usable_kvm()
    machine = describe_machine(emulated)
    print(f"bench: {results.describe_host(machine)}", file=sys.stderr)
    started = time.monotonic()
    # Not /tmp, which is often in memory and so unlike the disk that holds a user's projects.
    with tempfile.TemporaryDirectory(prefix="cordon-bench-", dir="/var/tmp") as directory:
        scratch = Path(directory)
        root = scratch / "stage"
        stage.install(BINARY, root)
        plan = {"sections": arguments.sections, "emulated": emulated, "quick": arguments.quick}
        if "files" in arguments.sections:
            plan["evidence"] = project.create(root / "workspace", 10 if arguments.quick else 1)
        if emulated:
            rows, finished = collect_emulated(scratch, root, json.dumps(plan))
        else:
            rows, finished = collect([sys.executable, measure.__file__, root, json.dumps(plan)])
    report = machine | {
        "quick": arguments.quick,
        "finished": finished,
        "seconds": round(time.monotonic() - started),
        "load_average": os.getloadavg(),
        "rows": [results.judge(row, arguments.quick) for row in rows],
    }
    arguments.json.parent.mkdir(parents=True, exist_ok=True)
    arguments.json.write_text(json.dumps(report, indent=2) + "\n")
    print(results.format_report(report))
    return 0 if finished else "bench: some measurements failed, and are missing from the table"


if __name__ == "__main__":
    sys.exit(main())
