"""The stage: one directory that holds everything that a measurement touches.

On the emulated host it becomes the root, in tmpfs. That host's usual root is shared from outside
and caches no names, so even a path under /dev/shm would cost round trips that are not Cordon's.
"""

import _ctypes
import _ssl
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import branches
import disks
import growth
import history
import operations
import peers
import project
import restores
import walks
from product import libraries_of

PYTHON = str(Path(sys.executable).resolve())
PROGRAMS = [PYTHON, "/usr/sbin/mke2fs", *(f"/usr/bin/{n}" for n in ("sh", "unshare", "git", "dd"))]
# What they link with is copied, and they come with Python's library.
MODULES = [module.__file__ for module in (_ctypes, _ssl) if hasattr(module, "__file__")]
DATA = ["/etc/mke2fs.conf", "/etc/passwd", "/etc/group", "/etc/ld.so.cache"]
ENTER = """
mount -t tmpfs -o size=90% stage /dev/shm
tar -xf "$0" --blocking-factor=2048 -C /dev/shm
cd /dev/shm
mkdir -p dev proc sys run tmp shared
for directory in dev proc sys; do mount --bind /$directory $directory; done
/usr/sbin/pivot_root . shared
exec "$@"
"""


def install(binary, root, plan):
    """Copies Cordon, makes a workspace, and adds what the plan's sections need."""
    resources = "lib/cordon"
    unused = None if "emulated" in plan.sections else shutil.ignore_patterns("emulator")
    shutil.copytree(binary.parent / resources, root / "cordon" / resources, ignore=unused)
    shutil.copy2(binary, root / "cordon/cordon")
    (root / "home").mkdir()
    (root / "workspace").mkdir()
    (root / "workspace/README").write_text("The benchmark's workspace.\n")
    if "restore" in plan.sections:
        shutil.copy2(restores.built_timer(binary), root)
    if set(peers.SECTIONS) & set(plan.sections):
        peers.install(root, plan)
    if "growth" in plan.sections:
        growth.install(root, plan)
    if "history" in plan.sections:
        history.install(root, plan)
    if "branches" in plan.sections:
        branches.install(root, plan)
    if "disk" in plan.sections:
        disks.install(root / "workspace/fio")
    if "files" in plan.sections:
        plan.evidence = project.create(root / "workspace", plan)
    if "walks" in plan.sections:
        walks.install(root, plan)
    if "operations" in plan.sections:
        operations.install(root)


def add_system(root, plan):
    for name in ("bin", "sbin", "lib", "lib64"):
        (root / "usr" / name).mkdir(parents=True)
        (root / name).symlink_to(f"usr/{name}")
    (root / "var").mkdir()
    (root / "var/run").symlink_to("../run")
    ours = [root / "cordon/cordon", *(root / "cordon/lib/cordon").glob("cordon-*")]
    theirs = [
        *peers.system_files(plan),
        *branches.system_files(plan),
        *operations.system_files(plan),
    ]
    libraries = libraries_of([*PROGRAMS, *MODULES, *ours, *theirs, *root.glob("microsandbox/msb")])
    for path in [*PROGRAMS, *DATA, *theirs, *libraries]:
        copy = root / path.lstrip("/")
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(path, copy)
    library = sysconfig.get_path("stdlib")
    unused = shutil.ignore_patterns("test", "config-*", "sitecustomize.py")
    shutil.copytree(library, root / library.lstrip("/"), ignore=unused)
    shutil.copytree(Path(__file__).parent, root / "bench", ignore=shutil.ignore_patterns("npm"))


def pack_as_root(root, archive, plan):
    """Returns the prefix that makes a command run with a copy of `root` in tmpfs as its root."""
    add_system(root, plan)
    pack = ["tar", "-cf", archive, "--blocking-factor=2048", "--owner=0", "--group=0", "."]
    subprocess.run(pack, cwd=root, timeout=300, check=True)
    return ["unshare", "--mount", "sh", "-ec", ENTER, archive]
