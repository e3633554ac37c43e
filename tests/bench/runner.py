"""A script of the workspace that runs in a guest, and answers each line with "result WORDS..."."""

import contextlib
import select
import subprocess
import time

from product import PATIENCE, require, running

STREAMS = {
    "stdin": subprocess.PIPE,
    "stdout": subprocess.PIPE,
    "stderr": subprocess.STDOUT,
    "bufsize": 0,
}
# Cordon's default, and so that of every peer.
MEMORY = "512M"


class Runner:
    def __init__(self, name, process):
        self.name = name
        self.process = process
        self.read_result()

    def read_result(self):
        deadline = time.monotonic() + PATIENCE
        lines = [""]
        while not lines[-1].startswith("result "):
            remaining = max(0, deadline - time.monotonic())
            ready, _, _ = select.select([self.process.stdout], [], [], remaining)
            line = self.process.stdout.readline() if ready else b""
            require(line, f"{self.name} gave no result after:\n{''.join(lines[-40:])}")
            lines.append(line.decode(errors="replace"))
        self.last_active = time.monotonic()
        return lines[-1].split()[1:]

    def ask(self, request):
        self.process.stdin.write(f"{request}\n".encode())
        return self.read_result()


@contextlib.contextmanager
def in_sandbox(cordon, mode, script, *arguments):
    """Yields the process for a Runner. The script's first argument is the workspace."""
    # As root, like QEMU's guest: an unprivileged virtiofsd lets no one else create files.
    name = cordon("create", "--mode", mode, "--memory", MEMORY, "--user", "root")
    command = ("bash", f"/workspace/{script}", "/workspace", *arguments)
    with running(cordon.start("exec", name, "--", *command, **STREAMS)) as process:
        yield process
