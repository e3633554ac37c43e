"""Runs sections on an emulated host whose clock advances 1 ns for each instruction.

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

import profiles
import stage
from product import running, say

TESTS = Path(__file__).resolve().parents[1]
# In seconds. It only turns a hang into a failure.
PATIENCE = 3 * 3600
# The stage is in memory, with its images, its checkpoints and the peers' saved guests.
MEBIBYTES = 4096
# A search stores about 6 GiB, and Cordon thins checkpoints that outweigh the free space.
MEBIBYTES_FOR_SEARCH = 12288
PREPARE = """
dmesg -n 1
mount -t tracefs tracing /sys/kernel/tracing
mkdir -p /stage /tmp
mount -t tmpfs tmp /tmp
mount -t tmpfs -o size=80% stage /stage
cp -a /cordon /home /workspace /stage
for peer in /tiny /microsandbox; do [ ! -e $peer ] || cp -a $peer /stage; done
mount -o remount,ro /
"""


def in_busybox(script):
    import host

    return shlex.join([f"{host.TOOLS}/busybox", "sh", "-ec", script])


def fetch(booted, name):
    """Copies a folder out of the host's stage. Its disk is far quicker than its serial port."""
    booted.run(in_busybox(f"mount -o remount,rw /; cp -a /stage/{name} /; mount -o remount,ro /"))
    dump = ["/usr/sbin/debugfs", "-R", f"rdump /{name} .", "disk"]
    subprocess.run(dump, cwd=booted.folder, capture_output=True, timeout=300, check=True)
    return booted.folder / name


def measure(root, plan, build, counts=True):
    """Returns each section's result. `root` is a stage, which is left as it is.

    Unless it `counts`, the same host has an ordinary clock.
    """
    sys.path += [str(TESTS / "hosts"), str(TESTS / "system")]
    import emulators
    import host
    import roots

    folder = root.with_name("counting")
    shutil.rmtree(folder, ignore_errors=True)
    tree = folder / "tree"
    shutil.copytree(root, tree, symlinks=True)
    stage.add_system(tree, plan)
    mebibytes = MEBIBYTES_FOR_SEARCH if "search" in plan.sections else MEBIBYTES
    description = host.Description(
        emulator=emulators.Qemu(counts_instructions=counts, mebibytes=mebibytes),
        root=functools.partial(roots.write_disk, tree=tree),
        prepare=in_busybox(PREPARE),
    )
    command = [stage.PYTHON, "/bench/measure.py", "/stage", json.dumps(dataclasses.asdict(plan))]
    say(f"bench: starting {'the host that counts instructions' if counts else 'a test host'}")
    with host.boot(description, folder) as booted:
        follow = ["tail", "--follow", "--lines=0", folder / "console"]
        with running(subprocess.Popen(follow, stdout=sys.stderr)):
            result = booted.run(f"{shlex.join(command)} 2>/dev/console", patience=PATIENCE)
        sections = [json.loads(line) for line in result.out.splitlines()]
        for section in sections:
            if section["name"] == "profile" and not section["failures"]:
                recorded = fetch(booted, profiles.FOLDER)
                symbols, listing = build / "vmlinux.map", build / "profile.txt"
                section["measurements"] = list(profiles.summarise(recorded, root, symbols, listing))
                say(f"bench: the profile by function is in {listing}")
    return sections
