"""Tries forbidden acts from inside a real program's jail, with tests/faults/intruder preloaded."""

import socket
import struct
import subprocess
import tempfile
from pathlib import Path

from harness import BINARY

LIBRARY = BINARY.parent / "tests" / "intruder.so"
TALLY = struct.Struct("3i")
ACTS = ("read", "write", "execute", "unix", "tcp")


def attempt(program, act, target, directory, start):
    """Returns whether the act was "allowed", "refused" or "killed" the process."""
    tally = directory / "tally"
    tally.write_bytes(bytes(TALLY.size))
    start(
        {
            "LD_PRELOAD": str(LIBRARY),
            "INTRUDER_PROGRAM": program,
            "INTRUDER_ACT": act,
            "INTRUDER_TARGET": str(target),
            "INTRUDER_TALLY": str(tally),
        }
    )
    tried, allowed, refused = TALLY.unpack(tally.read_bytes())
    assert tried, f"{program} never entered a jail"
    made = directory / "made"
    if allowed or made.exists():
        made.unlink(missing_ok=True)
        return "allowed"
    return "refused" if refused == tried else "killed"


def unconfined(environment):
    subprocess.run(["/bin/true"], env=environment, check=True, timeout=60)


def assert_confined(program, start, acts=ACTS):
    """Each act succeeds outside a jail, and fails in every jail that `program` enters.

    `start(variables)` must run a command that uses `program`, with those variables added to its
    environment, and let it fail: a process that seccomp kills does no work. It is called once for
    each act.
    """
    with (
        tempfile.TemporaryDirectory() as name,
        socket.socket(socket.AF_UNIX) as unix,
        socket.create_server(("127.0.0.1", 0)) as tcp,
    ):
        directory = Path(name)
        unix.bind(str(directory / "socket"))
        unix.listen()
        listeners = {"unix": directory / "socket", "tcp": tcp.getsockname()[1]}
        assert_confined_from(directory, listeners, program, start, unconfined, acts)


def assert_confined_from(directory, listeners, program, start, control, acts=ACTS):
    """The same on any machine, where `control` starts a program that has no jail."""
    (directory / "private").write_text("private\n")
    targets = listeners | {
        "read": directory / "private",
        "write": directory / "made",
        "execute": directory / "made",
    }
    for act in acts:
        assert attempt("control", act, targets[act], directory, control) == "allowed"
        assert attempt(program, act, targets[act], directory, start) != "allowed", act
