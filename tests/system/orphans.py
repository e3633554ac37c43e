"""Finds the files and processes of a state directory that belong to nothing."""

import contextlib
import fcntl
import json
import os
import re
import time
from pathlib import Path

from harness import PATIENCE

# Every name that docs/internals/formats.md gives to a file of a sandbox or a snapshot.
GENERATION = r"(memory|disk|branch|machine)\.\d{9}"
PACK = r"pack\.[0-9a-f]{16}"
KNOWN = re.compile(
    rf"{GENERATION}|kernel|image|baseline|moved|frozen|export|passing|(sandbox|snapshot|unflushed)\.json"
    r"|(control|vsock)\.sock|monitor\.lock|jail|reach|verdict|audited|working-set|registry\.json"
    r"|checkpoint|policy\.checked|live/running"
    rf"|watch\.(sock|lock)|commands\.lock|base(\.saved|\.readers)?|{PACK}"
    r"|review(/(shown-paths|recovered))?"
    rf"|live(/({GENERATION}|log|log\.1|stopped|denials|repositories|paused|resuming|unsettled))?"
)
# And those that only a step of `undo` has.
OF_STEP = re.compile(r"step\.json|base\.after|put-away|files(/.*)?")
# These live as long as a monitor, and have its sandbox's name as their first argument.
COMPANIONS = ("cordon-proxy", "cordon-watch")
# These live as long as the emulated host.
EMULATOR = ("cordon-emulator", "cordon-rootfs")


def settled(find):
    """What `find` still finds once all that is merely on its way out has had time to go."""
    deadline = time.monotonic() + PATIENCE / 4
    while (found := find()) and time.monotonic() < deadline:
        time.sleep(0.2)
    return found


def is_held(directory):
    try:
        descriptor = os.open(directory, os.O_RDONLY)
    except FileNotFoundError:
        return False
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    finally:
        os.close(descriptor)
    return False


def is_shared(pin):
    """Whether a sandbox or a snapshot has one of its packs."""
    return any(pack.stat().st_nlink > 1 for pack in pin.glob("pack.[0-7]*"))


def orphan_files(cordon):
    """Those that `gc` leaves. What a live service holds in staging is its pools'."""
    cordon("gc")
    try:
        return list_orphans(cordon.home)
    except FileNotFoundError as error:
        return {f"a janitor is still at work: {error}"}


def list_unknown(holder, names):
    return {p for p in holder.rglob("*") if not names.fullmatch(str(p.relative_to(holder)))}


def list_orphans(home):
    records = *home.glob("sandboxes/*/sandbox.json"), *home.glob("undo/*/step.json")
    identifiers = {json.loads(path.read_text())["id"] for path in records}
    found = {path for path in home.glob("staging/*") if not is_held(path)}
    for holder in (*home.glob("sandboxes/*"), *home.glob("snapshots/*")):
        found |= list_unknown(holder, KNOWN)
    for step in home.glob("undo/*"):
        is_whole = (step / "step.json").exists()
        found |= list_unknown(step, KNOWN) & list_unknown(step, OF_STEP) if is_whole else {step}
    found |= {path for path in home.glob("pins/*/*") if not re.fullmatch(f"pin|{PACK}", path.name)}
    found |= {path for path in home.glob("pins/*") if not is_shared(path)}
    found |= {path for path in home.glob("network/*") if path.name not in identifiers}
    found |= {path for path in home.glob("history/*") if path.name not in identifiers}
    found |= {path for path in home.glob("history/*/@*") if not any(path.glob("checkpoint.*"))}
    for pattern in ("objects/*", "frozen/*/frozen"):
        found |= {path for path in home.glob(pattern) if path.stat().st_nlink == 1}
    for pattern in (
        "applying/*",
        "removing/*",
        "*.new-*",
        "network/*/*.new-*",
        "service/leases/*.new-*",
    ):
        found |= set(home.glob(pattern))
    return {str(path.relative_to(home)) for path in found}


def processes(cordon):
    """The command lines, by process, of the front ends, janitors and proxies on this machine."""
    home = cordon.environment["CORDON_HOME"]
    found = {}
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            program = (process / "exe").readlink().name.removesuffix(" (deleted)")
            if program in COMPANIONS:
                ours = any(os.readlink(fd).startswith(home) for fd in (process / "fd").iterdir())
            elif program.startswith("cordon") and program not in EMULATOR:
                ours = f"CORDON_HOME={home}\0".encode() in (process / "environ").read_bytes()
            else:
                ours = False
            if ours:
                found[int(process.name)] = [program, *(process / "cmdline").read_text().split("\0")]
    return found


def warden_directories(cordon):
    """Where each warden works. A monitor cannot outlive its warden."""
    listing = cordon.on_host("ls -l /proc/[0-9]*/cwd 2>/dev/null || :")
    home = re.escape(cordon.environment["CORDON_HOME"])
    return set(re.findall(rf"-> {home}/(.*)", listing))


def orphan_processes(cordon, *expected):
    """All but the `expected`, and the wardens and proxies of running sandboxes."""
    running = {name for name, box in cordon.sandboxes().items() if box["state"] == "running"}
    strays = [
        words
        for process, words in processes(cordon).items()
        if process not in expected and not (words[0] in COMPANIONS and words[2] in running)
    ]
    return strays + sorted(warden_directories(cordon) - {f"sandboxes/{name}" for name in running})
