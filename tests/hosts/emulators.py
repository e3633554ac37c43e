"""The machines that hosts run on. Each has one disk, two serial ports and no network device.

`start` is given a folder that holds vmlinuz, initramfs and disk. The first serial port writes to
the file console there, and the second connects to `port` on loopback.
"""

import functools
import shutil
import subprocess
from dataclasses import dataclass

from debian import Programs

MEBIBYTES = 1536
# The timer checks misjudge a CPU that is short of time, and the self-tests take seconds.
KERNEL_OPTIONS = (
    "console=ttyS0,115200 quiet panic=-1 nowatchdog no_timer_check tsc=reliable cryptomgr.notests"
)
COUNTING = ("-accel", "tcg", "-icount", "shift=0,sleep=off")


def spawn(command, folder, **environment):
    with open(folder / "emulator.log", "w") as log:
        return subprocess.Popen(
            ["setpriv", "--pdeathsig", "KILL", *map(str, command)],
            cwd=folder,
            env={"PATH": "/usr/bin:/bin"} | environment,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
        )


@dataclass(frozen=True)
class Qemu:
    """AMD's virtualization. `cpu` is a value for QEMU's -cpu."""

    # The "fast" string instructions are emulated a byte at a time.
    cpu: str = "max,erms=off,fsrm=off"
    cpus: int = 1
    mebibytes: int = MEBIBYTES
    # Whether the clock advances 1 ns for each instruction, and skips idle time.
    counts_instructions: bool = False

    vendor = "AuthenticAMD"
    modules = ("virtio_pci", "virtio_blk", "kvm-amd")
    disk = "/dev/vda"

    @staticmethod
    @functools.cache
    def programs():
        return Programs("qemu-system-x86", "qemu-system-data", "seabios")

    def start(self, folder, port, kernel_options):
        shared = self.programs().root / "usr/share"
        command = [
            *self.programs().command("qemu-system-x86_64"),
            *("-L", shared / "qemu", "-L", shared / "seabios"),
            *("-nodefaults", "-no-user-config", "-no-reboot", "-display", "none"),
            *("-machine", "q35,sata=off,smbus=off,i8042=off", "-m", self.mebibytes),
            *(COUNTING if self.counts_instructions else ("-accel", "tcg,thread=multi")),
            *("-cpu", self.cpu, "-smp", self.cpus),
            *("-kernel", "vmlinuz", "-initrd", "initramfs"),
            # QEMU translates a program again at each new address.
            *("-append", f"{KERNEL_OPTIONS} norandmaps {kernel_options}"),
            *("-drive", "if=virtio,format=raw,cache=unsafe,file=disk"),
            *("-serial", "file:console", "-serial", f"tcp:127.0.0.1:{port},nodelay=on"),
        ]
        return spawn(command, folder, QEMU_MODULE_DIR=self.programs().libraries / "qemu")


@dataclass(frozen=True)
class Bochs:
    """Intel's virtualization, which QEMU cannot emulate. `cpu` is one of Bochs's models."""

    cpu: str = "corei7_haswell_4770"

    cpus = 1
    vendor = "GenuineIntel"
    modules = ("ata_piix", "sd_mod", "kvm-intel")
    disk = "/dev/sda"

    @staticmethod
    @functools.cache
    def programs():
        emulator = ("bochs", "bochs-term", "bochsbios", "vgabios", "ncurses-base")
        return Programs(*emulator, "xorriso", "isolinux", "syslinux-common")

    def make_boot_medium(self, folder, kernel_options):
        """Bochs cannot load a kernel by itself."""
        medium, packaged = folder / "medium", self.programs().root / "usr/lib"
        medium.mkdir()
        shutil.copy(packaged / "ISOLINUX/isolinux.bin", medium)
        shutil.copy(packaged / "syslinux/modules/bios/ldlinux.c32", medium)
        for name in ("vmlinuz", "initramfs"):
            shutil.copy(folder / name, medium)
        (medium / "isolinux.cfg").write_text(
            f"default /vmlinuz initrd=/initramfs {KERNEL_OPTIONS} {kernel_options}\n"
        )
        command = [*self.programs().command("xorriso"), "-as", "mkisofs", "-quiet", "-l"]
        command += ["-b", "isolinux.bin", "-no-emul-boot", "-boot-load-size", "4"]
        command += ["-boot-info-table", "-o", folder / "boot.iso", medium]
        subprocess.run(command, check=True, stdin=subprocess.DEVNULL, capture_output=True)
        shutil.rmtree(medium)

    def start(self, folder, port, kernel_options):
        root = self.programs().root
        self.make_boot_medium(folder, kernel_options)
        # The host's clock counts instructions, so a busy machine cannot make its timers expire.
        (folder / "bochsrc").write_text(f"""
            cpu: model={self.cpu}, ips=200000000, reset_on_triple_fault=0
            clock: sync=none, time0=utc
            memory: guest={MEBIBYTES}, host={MEBIBYTES}
            romimage: file={root}/usr/share/bochs/BIOS-bochs-latest, options=fastboot
            vgaromimage: file={root}/usr/share/vgabios/vgabios.bin
            pci: enabled=1, chipset=i440fx
            ata0-master: type=disk, path=disk, mode=flat
            ata1-master: type=cdrom, path=boot.iso, status=inserted
            boot: cdrom
            com1: enabled=1, mode=file, dev=console
            com2: enabled=1, mode=socket-client, dev=127.0.0.1:{port}
            display_library: term
            plugin_ctrl: speaker=0, parallel=0, gameport=0
            sound: driver=dummy
            info: action=ignore
            error: action=ignore
            panic: action=fatal
            """)
        return spawn(
            [*self.programs().command("bochs-bin"), "-q", "-f", "bochsrc"],
            folder,
            LTDL_LIBRARY_PATH=self.programs().libraries / "bochs/plugins",
            TERMINFO=root / "usr/share/terminfo",
            TERM="vt100",
        )
