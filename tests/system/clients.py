"""Runs JavaScript against Cordon, with the real clients that .ci/install-clients installs.

A script inherits no variables, so that no key, proxy or URL of the developer's can reach a client.
"""

import contextlib
import os
import re
import signal
import subprocess
import tempfile
from pathlib import Path
from subprocess import DEVNULL, PIPE

import manual
from harness import PATIENCE, Result

CLIENTS = Path(__file__).parents[1] / "clients"
PACKAGES = CLIENTS / "node_modules"
NODE = PACKAGES / ".bin/node"
# A whole file of tests takes longer than any one thing that the harness waits for.
SCRIPT_PATIENCE = 3 * PATIENCE


def run_node(*arguments, directory, env):
    """Runs Node.js in `directory`, which is also its HOME unless `env` says otherwise."""
    assert NODE.exists(), "the clients are not installed; run .ci/install-clients"
    with subprocess.Popen(
        [NODE, *arguments],
        cwd=directory,
        env={"PATH": "/usr/bin:/bin", "HOME": str(directory)} | env,
        stdin=DEVNULL,
        stdout=PIPE,
        stderr=PIPE,
        start_new_session=True,
    ) as process:
        try:
            data, errors = process.communicate(timeout=SCRIPT_PATIENCE)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
    result = Result(process.returncode, data, errors)
    assert result.status == 0, f"status {result.status}\n{result.out}\n{result.err}"
    return result


def run_tests(name, *, directory, env):
    """Runs tests/clients/NAME, written with node:test. All of its tests must run and pass."""
    report = run_node("--test-reporter=tap", CLIENTS / name, directory=directory, env=env).out
    counts = dict(re.findall(r"^# (tests|pass) (\d+)$", report, re.MULTILINE))
    assert int(counts["pass"]) == int(counts["tests"]) > 0, report


def run_example(page, name, *, directory, env):
    """Runs an example of the manual, and returns what it prints."""
    with tempfile.TemporaryDirectory() as folder:
        # Node.js looks for packages beside the script.
        Path(folder, "node_modules").symlink_to(PACKAGES)
        script = Path(folder, "example.mjs")
        script.write_text(manual.example(page, name))
        return run_node(script, directory=directory, env=env).out
