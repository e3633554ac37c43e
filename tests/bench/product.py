"""The staged copy of Cordon, and its processes."""

import contextlib
import json
import os
import subprocess
import time
from pathlib import Path

# In seconds, for any one step. It only turns a hang into a failure.
PATIENCE = 300


class Failure(Exception):
    """A contender failed, or did not do the work that it was timed for."""


def require(condition, complaint):
    if not condition:
        raise Failure(complaint)


def wait_until(condition, subject, interval=0.05):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        require(time.monotonic() < deadline, f"gave up waiting for {subject}")
        time.sleep(interval)


def in_turns(contenders, rounds):
    """Yields each contender once a round, and lets a different one go first each time."""
    contenders = list(contenders)
    for number in range(rounds):
        first = number % len(contenders)
        yield from contenders[first:] + contenders[:first]


class Cordon:
    def __init__(self, stage):
        self.stage = stage
        self.binary = stage / "cordon/cordon"
        self.home = stage / "state"
        self.workspace = stage / "workspace"
        self.environment = {
            "PATH": "/usr/bin:/usr/sbin:/bin:/sbin",
            "HOME": str(stage / "home"),
            "CORDON_HOME": str(self.home),
        }

    def start(self, *arguments, **streams):
        command = [self.binary, *map(str, arguments)]
        return subprocess.Popen(command, cwd=self.workspace, env=self.environment, **streams)

    def __call__(self, *arguments, timeout=PATIENCE):
        """Runs a command that must succeed, and returns its stdout."""
        done = subprocess.run(
            [self.binary, *map(str, arguments)],
            cwd=self.workspace,
            env=self.environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=timeout,
            check=False,
        )
        require(done.returncode == 0, f"cordon {arguments[0]}: {done.returncode}: {done.stderr}")
        return done.stdout.strip()

    def shell(self, sandbox, script):
        return self("exec", sandbox, "--", "sh", "-ec", script)

    def sandboxes(self):
        return json.loads(self("ls", "--json"))

    def processes(self):
        """The /proc directory of every process that runs a program of this installation."""
        found = []
        for name in filter(str.isdigit, os.listdir("/proc")):
            with contextlib.suppress(OSError):
                if os.readlink(f"/proc/{name}/exe").startswith(f"{self.binary.parent}/"):
                    found.append(Path("/proc", name))
        return found

    def await_teardown(self, remaining=0):
        wait_until(lambda: len(self.processes()) <= remaining, "Cordon's processes to end")
        # The kernel goes on dismantling a VM after its process has lost its executable.
        time.sleep(0.5)

    def remove_sandboxes(self):
        if names := [sandbox["name"] for sandbox in self.sandboxes()]:
            self("rm", "--force", *names)
        self.await_teardown()
