"""Boots a described host, and runs commands there. docs/internals/hosts.md explains it."""

import base64
import contextlib
import posixpath
import select
import shlex
import socket
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import roots
from debian import STABLE, Kernel
from emulators import Bochs, Qemu
from harness import PATIENCE, Cordon, Result

# Where init.sh leaves a static busybox, on any root.
TOOLS = "/run/host"
# Templates depend on these, and each one costs a boot.
POLICY = "image: tiny\nresources: {cpus: 2, memory: 128M}\n"


@dataclass(frozen=True)
class Description:
    emulator: Qemu | Bochs = Qemu()
    # The suite of Debian whose kernel it boots, and what that loads and is told besides the usual.
    kernel: str = STABLE
    modules: tuple[str, ...] = ()
    kernel_options: str = "mitigations=off"
    # Writes an ext4 image at the path that it is given. It needs /bin/sh, and setpriv for `user`.
    root: Callable[[Path], None] = roots.disk_of(roots.small_root)
    # The root's own process 1, if it has one.
    init: str = ""
    # A script that root runs once the host is up.
    prepare: str = ""
    # Who runs Cordon.
    user: str = "root"


class HostLost(Exception):
    """The host has died, or hangs."""


class Host:
    """`folder` is on this machine, and holds the host's console and its emulator's log."""

    def __init__(self, description, folder, kernel, connection):
        self.description = description
        self.folder = folder
        self.kernel = kernel
        self.connection = connection
        self.lines = connection.makefile("rb")
        self.is_lost = False

    def read_line(self, doing):
        with contextlib.suppress(OSError):
            if (line := self.lines.readline()).endswith(b"\n"):
                return line.strip()
        self.is_lost = True
        raise HostLost(f"the host stopped answering {doing}\n{logs(self.folder)}")

    def run(self, script, status=0, patience=PATIENCE):
        """Runs a script as root under `sh -e`, and checks its status unless `status` is None."""
        assert not self.is_lost, "the host has stopped answering"
        self.connection.settimeout(patience)
        self.connection.sendall(base64.b64encode(f"set -e\n{script}\n".encode()) + b"\n")
        code, out, err = (self.read_line(f"during: {script}") for _ in range(3))
        result = Result(int(code), base64.b64decode(out), base64.b64decode(err))
        assert status in (None, result.status), f"{script}\n{result}"
        return result

    def run_as_user(self, script, **options):
        """Like `run`, as the description's user."""
        if (user := self.description.user) != "root":
            become = ["setpriv", "--reuid", user, "--regid", user, "--init-groups"]
            script = shlex.join(["exec", *become, "sh", "-ec", script])
        return self.run(script, **options)

    def path(self, path):
        return HostPath(self, str(path))


class HostPath:
    """As much of pathlib's interface as tests need, for a file of the host's user."""

    def __init__(self, host, path):
        self.host = host
        self.path = path

    def __str__(self):
        return self.path

    def __truediv__(self, name):
        return HostPath(self.host, posixpath.join(self.path, name))

    def give_to(self, command, **options):
        return self.host.run_as_user(f"{command} {shlex.quote(self.path)}", **options)

    def read_bytes(self):
        return self.give_to("cat").data

    def read_text(self):
        return self.read_bytes().decode()

    def write_bytes(self, data):
        self.give_to(f"echo {base64.b64encode(data).decode()} | base64 -d >")

    def write_text(self, text):
        self.write_bytes(text.encode())

    def exists(self):
        return self.give_to("test -e", status=None).status == 0

    def mkdir(self):
        self.give_to("mkdir")

    def unlink(self, missing_ok=False):
        self.give_to("rm -f" if missing_ok else "rm")


class HostCordon(Cordon):
    """The system tests' Cordon, for the one installed on a host. It runs one command at a time."""

    def __init__(self, host):
        self.host = host
        self.command = ["cordon"]
        self.directory = host.path(roots.USERS[host.description.user][1])
        self.home = self.directory / ".local/state/cordon"
        self.environment = {"PATH": "/usr/bin:/usr/sbin", "HOME": self.directory}
        host.run(f"chown {host.description.user}: {self.directory}")
        host.run_as_user(f"mkdir -p {self.directory}/.config/cordon")
        (self.directory / ".config/cordon/policy.yaml").write_text(POLICY)

    def __call__(self, *arguments, status=0, env=None, cwd=None, **options):
        settings = [f"{name}={value}" for name, value in (self.environment | (env or {})).items()]
        command = shlex.join(map(str, ["env", "-i", *settings, *self.command, *arguments]))
        script = f"cd {shlex.quote(str(cwd or self.directory))}; exec {command}"
        return self.host.run_as_user(script, status=status, **options)

    def on_host(self, script, **options):
        return self.host.run(f"set +e; {script}", **options).out


def logs(folder):
    paths = [folder / name for name in ("emulator.log", "console")]
    return "\n".join(
        f"--- {path}\n{path.read_text(errors='replace')[-4000:]}" for path in paths if path.exists()
    )


def accept(listener, emulator, folder):
    while not select.select([listener], [], [], 0.1)[0]:
        assert emulator.poll() is None, f"the emulator did not start\n{logs(folder)}"
    connection, _ = listener.accept()
    connection.settimeout(PATIENCE)
    return connection


@contextlib.contextmanager
def boot(description, folder):
    """Yields a Host, and switches it off afterwards. `folder` must be empty."""
    machine, kernel = description.emulator, Kernel(description.kernel)
    (folder / "vmlinuz").symlink_to(kernel.image)
    modules = kernel.modules([*machine.modules, *description.modules])
    roots.write_initramfs(folder / "initramfs", modules)
    description.root(folder / "disk")
    options = f"disk={machine.disk} root_init={description.init} {description.kernel_options}"
    with socket.create_server(("127.0.0.1", 0)) as listener:
        emulator = machine.start(folder, listener.getsockname()[1], options)
        try:
            with accept(listener, emulator, folder) as connection:
                host = Host(description, folder, kernel, connection)
                while not host.read_line("while it booted").endswith(b"ready"):
                    pass
                host.run(description.prepare)
                yield host
        finally:
            emulator.kill()
            emulator.wait()
            for name in ("disk", "boot.iso"):
                (folder / name).unlink(missing_ok=True)
