"""The half of the benchmark that runs where KVM is. Prints each section as a line of JSON.

usage: measure.py STAGE PLAN
"""

import json
import signal
import sys
import time
import traceback
from pathlib import Path

import branches
import counts
import disks
import files
import forks
import growth
import history
import idle
import operations
import pools
import profiles
import restores
import results
import search
import starts
import streams
import table
import walks
from plan import Plan
from product import Cordon, Failure, say

# Each yields measurements, and a Failure for any contender that it has gone on without.
SECTIONS = {
    "restore": restores.measure,
    "count": counts.measure,
    "profile": profiles.record,
    "history": history.measure,
    "search": search.measure,
    "walks": walks.measure,
    "operations": operations.measure,
    "many": forks.measure_many,
    "start": starts.measure,
    "fork": starts.measure_fork,
    "emulated": starts.measure_from_outside,
    "growth": growth.measure,
    "branches": branches.measure,
    "diff": branches.measure_large_file,
    "pause": forks.measure_pause,
    "clones": forks.measure_clones,
    "idle": idle.measure,
    "disk": disks.measure,
    "streams": streams.measure,
    "files": files.measure,
    "claim": pools.measure_claim,
    "burst": pools.measure_burst,
    "cycles": pools.measure_cycles,
}


def outcome(name, measurements=(), failures=(), seconds=0):
    return {"name": name, "seconds": seconds, "failures": failures, "measurements": measurements}


def run_section(name, cordon, plan):
    started = time.monotonic()
    measurements, failures = [], []
    say(f"bench: measuring {name}")
    try:
        for found in SECTIONS[name](cordon, plan):
            if isinstance(found, Failure):
                say(f"bench: {found}")
                failures.append(str(found))
            else:
                measurements.append(results.judge(found, plan.quick))
                say("\n".join(table.align(list(table.rows_of(measurements[-1])))))
    except Exception as failure:  # noqa: BLE001 (whatever it is, the other sections can still run)
        say(f"bench: {failure}" if isinstance(failure, Failure) else traceback.format_exc())
        failures.append(str(failure) or repr(failure))
    seconds = round(time.monotonic() - started)
    say(f"bench: {name} {'failed after' if failures else 'took'} {seconds} s")
    return outcome(name, measurements, failures, seconds)


def main():
    # Unwinding ends the guests, which would otherwise outlive us.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: sys.exit("bench: told to stop"))
    cordon, plan = Cordon(Path(sys.argv[1])), Plan(**json.loads(sys.argv[2]))
    for name in plan.sections:
        try:
            print(json.dumps(run_section(name, cordon, plan)), flush=True)
        finally:
            cordon.remove_sandboxes()


if __name__ == "__main__":
    main()
