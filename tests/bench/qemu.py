"""A peer: Debian's QEMU microvm with virtiofsd, under Cordon's own guest kernel and image."""

import contextlib
import json
import socket
import subprocess
import time

from product import PATIENCE, milliseconds_since, require, running, wait_until
from runner import MEMORY, STREAMS, Runner

PROGRAM = "/usr/bin/qemu-system-x86_64"
VIRTIOFSD = "/usr/lib/qemu/virtiofsd"
FIRMWARE = "/usr/share/qemu/qboot.rom"
FILES = [PROGRAM, VIRTIOFSD, FIRMWARE]
# QEMU's manual turns off the serial port too, but Cordon's kernel has no other console.
MACHINE = "microvm,acpi=off,x-option-roms=off,pit=off,pic=off,rtc=off,memory-backend=ram"
MOUNT_SYSTEM = (
    "mount -t proc proc /proc; mount -t sysfs sys /sys; mount -t devtmpfs dev /dev; "
    "mkdir /dev/shm; mount -t tmpfs shm /dev/shm"
)
MOUNT_WORKSPACE = "mount -t virtiofs workspace /mnt"
# QEMU's own status says nothing of the command's. When init exits, the kernel resets at once.
FINISH = "echo status $?"
# Cordon's templates, too, have run a program before they are saved.
AWAIT_COMMAND = f"stty -echo; /bin/true; echo result ready; read -r command; $command; {FINISH}"
IGNORE_SHARED = {"capabilities": [{"capability": "x-ignore-shared", "state": True}]}


def memory(kind, *properties):
    return ("-object", ",".join([f"memory-backend-{kind},id=ram,size={MEMORY}", *properties]))


def output_of(console):
    output, _, status = console.decode(errors="replace").replace("\r", "").partition("status ")
    require(status.startswith("0\n"), f"QEMU's guest did not run its command: {console[-2000:]}")
    return output.encode()


class Monitor:
    """QEMU's machine protocol, on a socket whose other end QEMU inherits."""

    def __init__(self):
        self.ours, self.theirs = socket.socketpair()
        self.ours.settimeout(PATIENCE)
        self.lines = self.ours.makefile("rb")
        channel = f"socket,id=monitor,fd={self.theirs.fileno()}"
        self.options = [("-chardev", channel), ("-mon", "monitor,mode=control")]
        self.send("qmp_capabilities")

    def close(self):
        for end in (self.lines, self.ours, self.theirs):
            end.close()

    def send(self, command, descriptors=(), **arguments):
        message = {"execute": command, "arguments": arguments, "id": command}
        socket.send_fds(self.ours, [json.dumps(message).encode()], descriptors)

    def await_message(self, key, value):
        self.theirs.close()
        while line := self.lines.readline():
            message = json.loads(line)
            require("error" not in message, f"QEMU refused: {message}")
            if message.get(key) == value:
                return message
        return require(False, "QEMU ended early")

    def call(self, command, *descriptors, **arguments):
        self.send(command, descriptors, **arguments)
        return self.await_message("id", command)["return"]

    def has_migrated(self):
        status = self.call("query-migrate")["status"]
        require(status != "failed", "QEMU could not save its guest")
        return status == "completed"


class Microvm:
    def __init__(self, cordon):
        self.cordon = cordon
        # Whatever Cordon's guests gain by their kernel's options, QEMU's gain too.
        options = cordon("run", "--no-workspace", "--", "cat", "/proc/cmdline").split()
        self.kernel_options = [word for word in options if not word.startswith("virtio_mmio.")]

    def command(self, init, *devices):
        """`init` is a shell command line, and `devices` are pairs of arguments, with the memory."""
        resources = self.cordon.binary.parent / "lib/cordon"
        image = resources / "images/base.erofs"
        # There can be no `--` before init's arguments, since QEMU adds its devices at the end.
        root = f'root=/dev/vda rootfstype=erofs ro init=/bin/sh script="{init}" -ec "eval $script"'
        options = [
            ("-machine", MACHINE),
            ("-accel", "kvm"),
            ("-cpu", "host"),
            ("-smp", "1"),
            ("-m", MEMORY),
            ("-global", "virtio-mmio.force-legacy=false"),
            ("-bios", FIRMWARE),
            ("-kernel", resources / "vmlinux"),
            ("-append", " ".join([*self.kernel_options, root])),
            ("-drive", f"id=root,if=none,format=raw,readonly=on,file={image}"),
            ("-device", "virtio-blk-device,drive=root"),
            ("-serial", "stdio"),
            ("-display", "none"),
            *devices,
        ]
        words = [word for option in options for word in option]
        return [PROGRAM, "-nodefaults", "-no-user-config", "-no-reboot", "-async-teardown", *words]

    @contextlib.contextmanager
    def serving_workspace(self):
        """Starts virtiofsd, and yields the devices that use it. QEMU need not wait for it."""
        path = self.cordon.stage / "virtiofsd.socket"
        path.unlink(missing_ok=True)
        options = f"source={self.cordon.workspace},cache=auto,sandbox=chroot"
        with socket.create_server(str(path), family=socket.AF_UNIX) as listener:
            # It wants to be root.
            command = ["unshare", "-Ur", VIRTIOFSD, f"--fd={listener.fileno()}", "-o", options]
            # It complains when QEMU leaves. If it fails itself, QEMU says so.
            server = self.cordon.spawn(
                command, pass_fds=[listener.fileno()], stderr=subprocess.DEVNULL
            )
        with running(server):
            yield [
                memory("memfd", "share=on"),
                ("-chardev", f"socket,id=files,path={path}"),
                ("-device", "vhost-user-fs-device,chardev=files,tag=workspace,queue-size=1024"),
            ]

    @contextlib.contextmanager
    def running_script(self, script, *arguments, devices=(), prepare=":"):
        """Like runner.in_sandbox. The shell command `prepare` comes before the script."""
        init = f"{MOUNT_SYSTEM}; {MOUNT_WORKSPACE}; {prepare}; "
        init += f"exec bash /mnt/{script} /mnt {' '.join(arguments)}"
        with self.serving_workspace() as workspace:
            command = self.command(init, *workspace, *devices)
            with running(self.cordon.spawn(command, **STREAMS)) as process:
                yield process

    def boot(self, command):
        """Returns the milliseconds to start virtiofsd, boot and run `command`, and its output."""
        started = time.perf_counter()
        with self.serving_workspace() as workspace:
            serving = milliseconds_since(started)
            init = f"{MOUNT_WORKSPACE}; cd /mnt; {command}; {FINISH}"
            elapsed, console = self.cordon.time_program(self.command(init, *workspace))
        return serving + elapsed, output_of(console)


class SavedMicrovm:
    """A guest that waits for a command. It has no workspace: QEMU 7.2 cannot save virtio-fs.

    If `mapped`, its memory is a file of its own, mapped copy-on-write, as Cordon's is. Otherwise it
    is read in with the rest of the state.
    """

    def __init__(self, microvm, mapped):
        self.microvm = microvm
        self.mapped = mapped
        self.state = microvm.cordon.stage / f"qemu-{'mapped' if mapped else 'whole'}.state"
        self.save()

    def command(self, monitor, share, *more):
        file = (f"mem-path={self.state.with_suffix('.memory')}", f"share={share}")
        if self.mapped:
            monitor.send("migrate-set-capabilities", **IGNORE_SHARED)
        backend = memory("file", *file) if self.mapped else memory("ram")
        return self.microvm.command(AWAIT_COMMAND, backend, *monitor.options, *more)

    def save(self):
        with contextlib.closing(Monitor()) as monitor, self.state.open("wb") as state:
            process = self.microvm.cordon.spawn(
                self.command(monitor, "on"), pass_fds=[monitor.theirs.fileno()], **STREAMS
            )
            with running(process):
                Runner("QEMU", process)
                monitor.call("getfd", state.fileno(), fdname="state")
                monitor.call("migrate", uri="fd:state")
                wait_until(monitor.has_migrated, "QEMU to save its guest", 0.2)

    def restore(self, command):
        """Returns the milliseconds to restore the guest and run `command`, and its output."""
        with contextlib.closing(Monitor()) as monitor, self.state.open("rb") as state:

            def type_command(process):
                # Sooner, the saved serial port would replace the one that had received it.
                monitor.await_message("event", "RESUME")
                process.stdin.write(f"{command}\n".encode())

            arguments = self.command(monitor, "off", ("-incoming", "defer"))
            monitor.send("migrate-incoming", uri=f"fd:{state.fileno()}")
            inherited = [monitor.theirs.fileno(), state.fileno()]
            elapsed, console = self.microvm.cordon.time_program(
                arguments, type_command, stdin=subprocess.PIPE, bufsize=0, pass_fds=inherited
            )
        return elapsed, output_of(console)
