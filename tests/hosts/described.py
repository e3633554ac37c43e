"""The hosts that run the short set, by name."""

from debian import OLDSTABLE, STABLE
from emulators import Bochs, Qemu
from host import Description

# What a container's runtime gives a process: files on overlayfs, and cgroups that it can only read.
CONTAIN = """
    mkdir /var/upper /var/work
    mount -t overlay -o lowerdir=/home,upperdir=/var/upper,workdir=/var/work overlay /home
    mount -o remount,bind,ro /sys/fs/cgroup
"""

HOSTS = {
    "intel": Description(Bochs(), user="user"),
    "avx": Description(Qemu()),
    "parallel": Description(Qemu(cpus=2)),
    "oldest": Description(kernel=OLDSTABLE),
    "newest": Description(kernel=f"{STABLE}-backports"),
    "container": Description(modules=("overlay",), prepare=CONTAIN, user="user"),
}
