"""`cordon run -- true` from a template, against the same with --cold."""

import os
import select
import subprocess
import time

from product import PATIENCE, in_turns, require
from results import row

FLAGS = {"template": (), "cold": ("--cold",)}


def time_run(cordon, flags):
    """Milliseconds from the start of the process to its exit status."""
    cordon.await_teardown()
    started = time.perf_counter()
    with cordon.start("run", *flags, "--", "true", stdin=subprocess.DEVNULL) as process:
        # Popen.wait() with a time limit polls, which would round the time up.
        exit_notice = os.pidfd_open(process.pid)
        select.select([exit_notice], [], [], PATIENCE)
        elapsed = time.perf_counter() - started
        os.close(exit_notice)
        process.kill()
    require(process.returncode == 0, f"cordon run ended with status {process.returncode}")
    return elapsed * 1000


def measure(cordon, plan):
    # This also makes the template, and brings what each side reads into the host's cache.
    for flags in FLAGS.values():
        seen = cordon("run", *flags, "--", "cat", "README")
        require(seen == (cordon.workspace / "README").read_text().strip(), "no workspace")
    samples = {name: [] for name in FLAGS}
    for name in in_turns(FLAGS, 7 if plan["emulated"] else 31):
        samples[name].append(time_run(cordon, FLAGS[name]))
    yield row("run -- true", "ms", samples, at_most=0.2)
