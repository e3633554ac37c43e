"""Runs the section `count` on an emulated host whose clock advances 1 ns for each instruction.

Nothing outside that host moves its clock, so it must hold all that is measured. One of the test
hosts does, with the stage as its root.
"""

import dataclasses
import functools
import json
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import stage
from product import running, say

TESTS = Path(__file__).resolve().parents[1]
# In seconds. It only turns a hang into a failure.
PATIENCE = 3600
PREPARE = """
dmesg -n 1
mount -t tracefs tracing /sys/kernel/tracing
mkdir /stage
mount -t tmpfs stage /stage
cp -a /cordon /home /workspace /stage
mount -o remount,ro /
"""


def measure(root, plan):
    """Returns the section's result. `root` is a stage, which is left as it is."""
    sys.path += [str(TESTS / "hosts"), str(TESTS / "system")]
    import emulators
    import host
    import roots

    folder = root.with_name("counting")
    tree = folder / "tree"
    shutil.copytree(root, tree, symlinks=True)
    stage.add_system(tree, plan)
    description = host.Description(
        emulator=emulators.Qemu(counts_instructions=True),
        root=functools.partial(roots.write_disk, tree=tree),
        prepare=shlex.join([f"{host.TOOLS}/busybox", "sh", "-ec", PREPARE]),
    )
    command = [stage.PYTHON, "/bench/measure.py", "/stage", json.dumps(dataclasses.asdict(plan))]
    say("bench: starting the host that counts instructions")
    with host.boot(description, folder) as booted:
        follow = ["tail", "--follow", "--lines=0", folder / "console"]
        with running(subprocess.Popen(follow, stdout=sys.stderr)):
            result = booted.run(f"{shlex.join(command)} 2>/dev/console", patience=PATIENCE)
    return json.loads(result.out)
