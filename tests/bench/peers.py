"""Which peers this machine has, and the two that need little code: microsandbox and bubblewrap."""

import json
import platform
import re
import shutil
import subprocess
from pathlib import Path

import qemu
from runner import MEMORY

BUBBLEWRAP = "/usr/bin/bwrap"
MICROSANDBOX = (
    Path(__file__).parent / "npm/node_modules/@superradcompany/microsandbox-linux-x64-gnu"
)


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
    if MICROSANDBOX.exists():
        package = json.loads((MICROSANDBOX / "package.json").read_text())
        versions["microsandbox"] = f"microsandbox {package['version']}"
    else:
        absent["microsandbox"] = uninstalled if is_x86 else "only its x86-64 package is pinned"
    if Path(BUBBLEWRAP).exists():
        versions["bubblewrap"] = f"bubblewrap {version_of(BUBBLEWRAP)}"
    else:
        absent["bubblewrap"] = uninstalled
    return versions, absent


def system_files(plan):
    files = {"qemu": qemu.FILES, "bubblewrap": [BUBBLEWRAP]}
    return [path for peer in plan.peers for path in files.get(peer, [])]


def install(root, plan):
    """Both run in a directory with the files of `tiny`, which asks less of them than `base`."""
    image = root / "cordon/lib/cordon/images/tiny.erofs"
    extract = ["fsck.erofs", f"--extract={root}/tiny", "--no-preserve-owner", image]
    subprocess.run(extract, timeout=60, check=True)
    (root / "tiny/workspace").mkdir(exist_ok=True)
    if "microsandbox" in plan.peers:
        (root / "microsandbox").mkdir()
        shutil.copy2(MICROSANDBOX / "bin/msb", root / "microsandbox")
        for library in MICROSANDBOX.glob("lib/libkrunfw.so.*"):
            shutil.copy2(library, root / "microsandbox")


def run_bubblewrap(cordon, command):
    """Returns the milliseconds, and the output."""
    mounts = ["--ro-bind", cordon.stage / "tiny", "/", "--bind", cordon.workspace, "/workspace"]
    mounts += ["--proc", "/proc", "--dev", "/dev", "--chdir", "/workspace"]
    return cordon.time_program([BUBBLEWRAP, "--unshare-all", *mounts, *command.split()])


def run_microsandbox(cordon, command):
    """Likewise. An empty network namespace keeps it from reaching anyone, whatever it may try."""
    folder = cordon.stage / "microsandbox"
    [kernel] = folder.glob("libkrunfw.so.*")
    environment = cordon.environment | {
        "MSB_HOME": str(folder / "home"),
        "MSB_PATH": str(folder / "msb"),
        "MSB_LIBKRUNFW_PATH": str(kernel),
    }
    offline = ["unshare", "--map-current-user", "--net"]
    options = [
        "--quiet",
        "--no-tty",
        "--no-net",
        "--pull",
        "never",
        "--cpus",
        1,
        "--memory",
        MEMORY,
    ]
    options += ["--volume", f"{cordon.workspace}:/workspace", "--workdir", "/workspace"]
    run = [folder / "msb", "run", *options, cordon.stage / "tiny", "--", *command.split()]
    result = cordon.time_program([*offline, *run], env=environment)
    cordon.await_teardown(folder="microsandbox")
    return result
