"""The stage: one directory that holds everything that a measurement touches.

On the emulated host it becomes the root, in tmpfs. That host's usual root is shared from outside
and caches no names, so even a path under /dev/shm would cost round trips that are not Cordon's.
"""

import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import peer

PYTHON = str(Path(sys.executable).resolve())
PROGRAMS = [PYTHON, "/usr/sbin/mke2fs", peer.QEMU, peer.VIRTIOFSD]
PROGRAMS += [f"/usr/bin/{name}" for name in ("sh", "unshare", "mount")]
DATA = ["/etc/mke2fs.conf", "/etc/passwd", "/etc/group", "/etc/ld.so.cache", *peer.FIRMWARE]
ENTER = """
mount -t tmpfs -o size=90% stage /dev/shm
tar -xf "$0" --blocking-factor=2048 -C /dev/shm
cd /dev/shm
mkdir -p dev proc sys run tmp shared
for directory in dev proc sys; do mount --bind /$directory $directory; done
/usr/sbin/pivot_root . shared
exec "$@"
"""


def install(binary, root):
    """Copies Cordon, and starts a workspace."""
    resources = "lib/cordon"
    unused = shutil.ignore_patterns("emulator")
    shutil.copytree(binary.parent / resources, root / "cordon" / resources, ignore=unused)
    shutil.copy2(binary, root / "cordon/cordon")
    (root / "home").mkdir()
    (root / "workspace").mkdir()
    (root / "workspace/README").write_text("The benchmark's workspace.\n")


def libraries_of(programs):
    listing = subprocess.run(
        ["ldd", *programs], capture_output=True, text=True, timeout=60, check=False
    )
    return set(re.findall(r"(/\S+) \(0x", listing.stdout))


def add_system(root):
    for name in ("bin", "sbin", "lib", "lib64"):
        (root / "usr" / name).mkdir(parents=True)
        (root / name).symlink_to(f"usr/{name}")
    (root / "var").mkdir()
    (root / "var/run").symlink_to("../run")
    ours = [root / "cordon/cordon", *(root / "cordon/lib/cordon").glob("cordon-*")]
    for path in [*PROGRAMS, *DATA, *libraries_of(PROGRAMS + ours)]:
        copy = root / path.lstrip("/")
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(path, copy)
    library = sysconfig.get_path("stdlib")
    unused = shutil.ignore_patterns("test", "config-*", "sitecustomize.py")
    shutil.copytree(library, root / library.lstrip("/"), ignore=unused)
    shutil.copytree(Path(__file__).parent, root / "bench")


def pack_as_root(root, archive):
    """Returns the prefix that makes a command run with a copy of `root` in tmpfs as its root."""
    add_system(root)
    pack = ["tar", "-cf", archive, "--blocking-factor=2048", "--owner=0", "--group=0", "."]
    subprocess.run(pack, cwd=root, timeout=300, check=True)
    return ["unshare", "--mount", "sh", "-ec", ENTER, archive]
