"""The peer: Debian's QEMU microvm with virtiofsd, under Cordon's own guest kernel and image."""

import contextlib
import subprocess

from product import require, wait_until

QEMU = "/usr/bin/qemu-system-x86_64"
VIRTIOFSD = "/usr/lib/qemu/virtiofsd"
FIRMWARE = [f"/usr/share/qemu/{name}" for name in ("qboot.rom", "pvh.bin", "linuxboot_dma.bin")]
MEMORY = "512M"
# virtiofsd wants to be root, and to write under /run.
AS_ROOT = ["unshare", "-Urm", "sh", "-ec", 'mount -t tmpfs run /run; exec "$@"', "sh"]
INIT = (
    "mount -t proc proc /proc; mount -t devtmpfs dev /dev; mkdir /dev/shm; "
    "mount -t tmpfs shm /dev/shm; mount -t virtiofs workspace /mnt; "
    "exec bash /mnt/tools/workloads.sh /mnt"
)
# The options of Cordon's own guests, and then those that stand in for guest-init. There can be no
# `--` before init's arguments, since QEMU adds its devices to the end of the line.
KERNEL_OPTIONS = (
    "console=ttyS0 reboot=t quiet panic=-1 rcupdate.rcu_expedited=1 swiotlb=noforce "
    f'root=/dev/vda rootfstype=erofs ro init=/bin/sh script="{INIT}" -ec "eval $script"'
)


@contextlib.contextmanager
def running(process):
    with process:
        try:
            yield process
        finally:
            process.kill()


def qemu_command(resources, socket):
    options = [
        ("-machine", "microvm,acpi=off,memory-backend=ram"),
        ("-accel", "kvm"),
        ("-cpu", "host"),
        ("-smp", "1"),
        ("-m", MEMORY),
        ("-object", f"memory-backend-memfd,id=ram,size={MEMORY},share=on"),
        ("-global", "virtio-mmio.force-legacy=false"),
        ("-bios", FIRMWARE[0]),
        ("-kernel", resources / "vmlinux"),
        ("-append", KERNEL_OPTIONS),
        ("-drive", f"id=root,if=none,format=raw,readonly=on,file={resources}/images/base.erofs"),
        ("-device", "virtio-blk-device,drive=root"),
        ("-chardev", f"socket,id=files,path={socket}"),
        ("-device", "vhost-user-fs-device,chardev=files,tag=workspace,queue-size=1024"),
        ("-serial", "stdio"),
        ("-display", "none"),
    ]
    words = [word for option in options for word in option]
    return [QEMU, "-nodefaults", "-no-user-config", "-no-reboot", *words]


@contextlib.contextmanager
def start(cordon, **streams):
    """Yields QEMU's process, whose standard streams are those of workloads.sh."""
    socket = cordon.stage / "virtiofsd.socket"
    options = f"source={cordon.workspace},cache=auto,sandbox=chroot,log_level=err"
    command = [*AS_ROOT, VIRTIOFSD, f"--socket-path={socket}", "-o", options]
    with running(subprocess.Popen(command, env=cordon.environment)) as server:
        wait_until(lambda: socket.exists() or server.poll() is not None, "virtiofsd")
        require(server.poll() is None, "virtiofsd did not start")
        command = qemu_command(cordon.binary.parent / "lib/cordon", socket)
        with running(subprocess.Popen(command, env=cordon.environment, **streams)) as qemu:
            yield qemu
