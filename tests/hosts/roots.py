"""What a host boots: its initramfs, and the disk that holds its root."""

import functools
import re
import shutil
import subprocess
from pathlib import Path

import intruder
from debian import Programs, output_of
from harness import BINARY

USERS = {"root": (0, "/root"), "user": (1000, "/home/user")}
# Built from x86_64/, and kept at the same path on a host.
VECTORS = BINARY.parent / "tests/vectors"
# Likewise. No intruder can be loaded into the monitor, which is static, but this enters its jail.
JAIL_TEST = BINARY.parent / "sanitized/tests/unit/jail_test_jail"
# Cordon runs the first two. Busybox's versions of the others do too little, or are static and so
# cannot load the intruder.
SYSTEM_PROGRAMS = ("mke2fs", "git", "readlink", "setpriv", "sh", "true")


@functools.cache
def busybox():
    return Programs("busybox-static").root / "usr/bin/busybox"


def write_initramfs(path, modules):
    """`modules` are the contents of the modules to load, by name and in order."""
    tree = path.with_suffix(".tree")
    (tree / "modules").mkdir(parents=True)
    for index, (name, contents) in enumerate(modules.items()):
        (tree / f"modules/{index:03}-{name}.ko").write_bytes(contents)
    shutil.copy(busybox(), tree)
    shutil.copy(Path(__file__).with_name("init.sh"), tree / "init")
    pack = 'find . -mindepth 1 | cpio --quiet -o -H newc -R 0:0 >"$0"'
    subprocess.run(["sh", "-ec", pack, path], cwd=tree, check=True)
    shutil.rmtree(tree)


def write_disk(path, tree):
    """An ext4 filesystem with room to spare, in which all of `tree` belongs to root."""
    command = ["fakeroot", "/sbin/mke2fs", "-q", "-t", "ext4", "-d", tree]
    # Bochs wants whole cylinders, of 16 heads and 63 sectors.
    output_of(*command, "-E", "assume_storage_prezeroed=1", path, f"{504 * 16000}k")


def copy(source, tree):
    """Gives a file of this machine the same path in `tree`."""
    target = tree / Path(source).relative_to("/")
    target.parent.mkdir(parents=True, exist_ok=True)
    target.unlink(missing_ok=True)
    shutil.copy(source, target)


def add_libraries(programs, tree):
    listing = subprocess.run(["ldd", *programs], capture_output=True, text=True).stdout
    for library in set(re.findall(r"(/\S+) \(0x", listing)):
        copy(library, tree)


def small_root(tree):
    """Busybox, and Cordon as `make install` leaves it, with what it needs from this machine."""
    for name in ("bin", "sbin", "lib", "lib64"):
        (tree / "usr" / name).mkdir(parents=True)
        (tree / name).symlink_to(f"usr/{name}")
    shutil.copy(busybox(), tree / "usr/bin")
    for applet in set(output_of(busybox(), "--list").split()) - {"busybox"}:
        (tree / "usr/bin" / applet).symlink_to("busybox")

    output_of("env", f"DESTDIR={tree}", "cmake", "--install", BINARY.parent, "--prefix", "/usr")
    (tree / "usr/lib/cordon/images/base.erofs").unlink()
    programs = [shutil.which(name, path="/usr/bin:/usr/sbin") for name in SYSTEM_PROGRAMS]
    for path in (*programs, "/etc/mke2fs.conf", VECTORS, intruder.LIBRARY):
        copy(path, tree)
    add_libraries([*programs, BINARY, *(tree / "usr/lib/cordon").glob("cordon-*")], tree)

    files = {
        "passwd": [f"{name}:x:{id}:{id}::{home}:/bin/sh" for name, (id, home) in USERS.items()],
        "group": [f"{name}:x:{id}:" for name, (id, _) in USERS.items()],
        "hosts": ["127.0.0.1 localhost"],
        "nsswitch.conf": ["passwd: files", "group: files", "hosts: files"],
    }
    for name, lines in files.items():
        (tree / "etc" / name).write_text("\n".join([*lines, ""]))
    for folder in ("tmp", "var/tmp", "root", "home/user"):
        (tree / folder).mkdir(parents=True, exist_ok=True)
    for folder in ("tmp", "var/tmp"):
        (tree / folder).chmod(0o1777)


def add_jail_test(tree):
    copy(JAIL_TEST, tree)
    add_libraries([JAIL_TEST], tree)


def disk_of(*fillers):
    """A root for a Description: an empty folder, after each of `fillers` has added to it."""

    def write(path):
        tree = path.with_suffix(".tree")
        tree.mkdir()
        for fill in fillers:
            fill(tree)
        # Whatever this user's umask is.
        output_of("chmod", "-R", "a+rX", tree)
        write_disk(path, tree)
        shutil.rmtree(tree)

    return write
