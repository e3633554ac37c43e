"""Which peers this machine has, and the one that needs little code: bubblewrap."""

import platform
import re
import subprocess
from pathlib import Path

import microsandbox
import qemu

BUBBLEWRAP = "/usr/bin/bwrap"
# Those that time a peer's start beside Cordon's.
SECTIONS = ("start", "fork")


def version_of(program):
    done = subprocess.run([program, "--version"], capture_output=True, timeout=60, check=True)
    return re.search(r"\d[\d.]+", done.stdout.decode())[0]


def survey():
    """Returns the version of each peer that can run here, and for the others why they cannot."""
    versions, absent = {}, {}
    uninstalled = "it is not installed; `make bench` does that"
    is_x86 = platform.machine() == "x86_64"
    if is_x86 and all(Path(path).exists() for path in qemu.FILES):
        versions["qemu"] = f"QEMU {version_of(qemu.PROGRAM)}"
    else:
        absent["QEMU"] = uninstalled if is_x86 else "its microvm exists only for x86"
    if microsandbox.PACKAGE.exists():
        versions["microsandbox"] = f"microsandbox {microsandbox.version()}"
    else:
        absent["microsandbox"] = uninstalled if is_x86 else "only its x86-64 package is pinned"
    if Path(BUBBLEWRAP).exists():
        versions["bubblewrap"] = f"bubblewrap {version_of(BUBBLEWRAP)}"
    else:
        absent["bubblewrap"] = uninstalled
    return versions, absent


def system_files(plan):
    files = {"qemu": qemu.FILES, "microsandbox": microsandbox.FILES, "bubblewrap": [BUBBLEWRAP]}
    return [path for peer in plan.peers for path in files[peer]]


def install(root, plan):
    """microsandbox and bubblewrap get the files of `tiny`, which asks less of them than `base`."""
    image = root / "cordon/lib/cordon/images/tiny.erofs"
    extract = ["fsck.erofs", f"--extract={root}/tiny", "--no-preserve-owner", image]
    subprocess.run(extract, timeout=60, check=True)
    (root / "tiny/workspace").mkdir(exist_ok=True)
    if "microsandbox" in plan.peers:
        microsandbox.install(root, root / "tiny")


def run_bubblewrap(cordon, command):
    """Returns the milliseconds, and the output."""
    mounts = ["--ro-bind", cordon.stage / "tiny", "/", "--bind", cordon.workspace, "/workspace"]
    mounts += ["--proc", "/proc", "--dev", "/dev", "--chdir", "/workspace"]
    return cordon.time_program([BUBBLEWRAP, "--unshare-all", *mounts, *command.split()])
