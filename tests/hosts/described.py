"""The hosts that run the short set, by name."""

import functools

import roots
from debian import BACKPORTS, OLDSTABLE
from emulators import Bochs, Qemu
from host import Description

# What a container's runtime gives a process: files on overlayfs, and cgroups that it can only read.
CONTAIN = """
    mkdir /var/upper /var/work
    mount -t overlay -o lowerdir=/home,upperdir=/var/upper,workdir=/var/work overlay /home
    mount -o remount,bind,ro /sys/fs/cgroup
"""

described = functools.partial(
    Description, root=roots.disk_of(roots.small_root, roots.add_jail_test)
)

HOSTS = {
    "intel": described(Bochs(), user="user"),
    "icelake": described(
        Bochs("corei7_icelake_u"),
        kernel=BACKPORTS,
        # Bochs refuses the address that KVM gives it for posted interrupts.
        kernel_options="mitigations=off kvm_intel.enable_apicv=0",
    ),
    "avx": described(Qemu()),
    "parallel": described(Qemu(cpus=2)),
    "oldest": described(kernel=OLDSTABLE),
    "newest": described(kernel=BACKPORTS),
    "container": described(modules=("overlay",), prepare=CONTAIN, user="user"),
}
