"""Starts the programs that programs.sh provides. None inherits a variable of the developer's."""

import contextlib
import http.client
import os
import signal
import subprocess
from pathlib import Path

from harness import BINARY, PATIENCE, Result, wait_until

ROOT = Path(__file__).parents[2]
SHIPPED = ROOT / "images/fleet"
# As docs/fleet.md starts it.
PROXY = "127.0.0.1:7700"
PATH = f"{BINARY.parent}:{ROOT}/build/tests:/usr/sbin:/usr/bin:/sbin:/bin"


def environment_in(directory, env):
    return {"PATH": PATH, "HOME": str(directory), "CHECKPOINT_DISABLE": "1"} | (env or {})


def shell(script, directory, env=None, status=0, input=None):
    with subprocess.Popen(
        ["bash", "-eo", "pipefail", "-c", script],
        cwd=directory,
        env=environment_in(directory, env),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    ) as process:
        try:
            result = Result.of(process, input and input.encode())
        finally:
            process.kill()
    assert status in (None, result.status), f"{script}: {result}"
    return result


class Server:
    """A command line that runs, in a process group of its own, to the end of the context."""

    def __init__(self, name, script, directory, env=None):
        self.log = directory / f"{name}.log"
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                ["bash", "-c", script],
                cwd=directory,
                env=environment_in(directory, env),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()

    def kill(self):
        if self.process.returncode is None:
            os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()

    def wait_until(self, condition):
        def holds():
            assert self.process.poll() is None, self.log.read_text()[-4000:]
            return condition()

        return wait_until(holds)


def get(address, path):
    """The body of the reply, or None if nothing listens there."""
    with (
        contextlib.suppress(ConnectionError),
        contextlib.closing(http.client.HTTPConnection(address, timeout=PATIENCE)) as connection,
    ):
        connection.request("GET", path)
        return connection.getresponse().read().decode()
    return None


def fill_in(path, replacements):
    """Changes what a user would have to change in a shipped file."""
    text = path.read_text()
    for old, new in replacements.items():
        assert old in text, f"{path.name} no longer has {old}"
        text = text.replace(old, new)
    path.write_text(text)
