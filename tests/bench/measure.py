"""The half of the benchmark that runs where KVM is. Prints each row as a line of JSON.

usage: measure.py STAGE PLAN
"""

import json
import signal
import subprocess
import sys
import time
from pathlib import Path

import files
import forks
import pools
import results
import starts
from product import Cordon, Failure

SECTIONS = {
    "start": starts.measure,
    "pause": forks.measure_pause,
    "clones": forks.measure_clones,
    "files": files.measure,
    "claim": pools.measure_claim,
    "burst": pools.measure_burst,
    "cycles": pools.measure_cycles,
}


def run_section(name, cordon, plan):
    started = time.monotonic()
    print(f"bench: measuring {name}", file=sys.stderr)
    try:
        for row in SECTIONS[name](cordon, plan):
            print(json.dumps(row), flush=True)
            print(
                "bench:", *results.format_cells(results.judge(row, plan["quick"])), file=sys.stderr
            )
    except (Failure, subprocess.TimeoutExpired) as failure:
        print(f"bench: {name} failed: {failure}", file=sys.stderr)
        return False
    finally:
        cordon.remove_sandboxes()
    print(f"bench: {name} took {time.monotonic() - started:.0f} s", file=sys.stderr)
    return True


def main():
    # Unwinding ends the guests, which would otherwise outlive us.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("bench: out of time, or told to stop"))
    cordon, plan = Cordon(Path(sys.argv[1])), json.loads(sys.argv[2])
    succeeded = [run_section(name, cordon, plan) for name in plan["sections"]]
    return 0 if all(succeeded) else 1


if __name__ == "__main__":
    sys.exit(main())
