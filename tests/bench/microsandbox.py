"""A peer: microsandbox, as its makers ship it on npm, with its own kernel."""

import contextlib
import hashlib
import io
import json
import shutil
import subprocess
import tarfile
from pathlib import Path

from product import require, running
from runner import MEMORY

PACKAGE = Path(__file__).parent / "npm/node_modules/@superradcompany/microsandbox-linux-x64-gnu"
FOLDER = "microsandbox"
# It loads no image without the certificates, even from a file.
FILES = ["/usr/bin/nsenter", "/etc/ssl/certs/ca-certificates.crt"]
IMAGE = "tiny"


def version():
    return json.loads((PACKAGE / "package.json").read_text())["version"]


def write_image(path, tree):
    """As `docker save` would. It can snapshot or branch no sandbox whose root is a directory."""
    layer = io.BytesIO()
    with tarfile.open(fileobj=layer, mode="w") as archive:
        archive.add(tree, ".", filter=as_root)
    digest = "sha256:" + hashlib.sha256(layer.getvalue()).hexdigest()
    config = {"architecture": "amd64", "os": "linux", "config": {}}
    config["rootfs"] = {"type": "layers", "diff_ids": [digest]}
    manifest = [{"Config": "config.json", "RepoTags": [f"{IMAGE}:latest"], "Layers": ["layer.tar"]}]
    members = {
        "layer.tar": layer.getvalue(),
        "config.json": json.dumps(config).encode(),
        "manifest.json": json.dumps(manifest).encode(),
    }
    with tarfile.open(path, "w") as archive:
        for name, contents in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(contents)
            archive.addfile(member, io.BytesIO(contents))


def as_root(member):
    member.uid = member.gid = 0
    return member


def install(root, tree):
    folder = root / FOLDER
    folder.mkdir()
    for path in (PACKAGE / "bin/msb", *PACKAGE.glob("lib/libkrunfw.so.*")):
        shutil.copy2(path, folder)
    write_image(folder / "image.tar", tree)


@contextlib.contextmanager
def offline(cordon):
    """Yields a Microsandbox in an empty network namespace, where it can reach no one.

    All its commands share that namespace, or they could not signal each other's processes.
    """
    hold = ["unshare", "--map-current-user", "--net", "sh", "-c", "echo ready; read -r line"]
    with running(cordon.spawn(hold, stdin=subprocess.PIPE, stdout=subprocess.PIPE)) as holder:
        require(holder.stdout.readline(), "cannot make a network namespace")
        peer = Microsandbox(cordon, holder.pid)
        try:
            peer.time("load", "--quiet", "--input", peer.folder / "image.tar")
            yield peer
        finally:
            peer.remove(*peer.time("list", "--quiet")[1].decode().split())
            cordon.await_teardown(folder=FOLDER)
            shutil.rmtree(peer.folder / "home")


class Microsandbox:
    """The ways to start a sandbox return the milliseconds until `command` ends, and its output."""

    def __init__(self, cordon, holder):
        self.cordon = cordon
        self.folder = cordon.stage / FOLDER
        self.enter = ["nsenter", "--target", holder, "--user", "--net", "--preserve-credentials"]
        [kernel] = self.folder.glob("libkrunfw.so.*")
        self.environment = cordon.environment | {
            "MSB_HOME": str(self.folder / "home"),
            "MSB_PATH": str(self.folder / "msb"),
            "MSB_LIBKRUNFW_PATH": str(kernel),
        }
        self.volume = ["--volume", f"{cordon.workspace}:/workspace"]
        self.shape = ["--pull", "never", "--cpus", 1, "--memory", MEMORY, *self.volume]
        self.running = ["--quiet", "--no-tty", "--workdir", "/workspace"]

    def time(self, *arguments):
        command = [*self.enter, self.folder / "msb", *arguments]
        return self.cordon.time_program(command, env=self.environment)

    def execute(self, sandbox, *command):
        return self.time("exec", *self.running, sandbox, "--", *command)

    def remove(self, *sandboxes):
        if sandboxes:
            self.time("remove", "--quiet", "--force", *sandboxes)

    def leaving_nothing(self):
        return self.cordon.leaving_nothing(FOLDER)

    def boot(self, command):
        """On a directory, from which it boots sooner than from an image."""
        flags = [*self.running, "--no-net", *self.shape]
        with self.leaving_nothing():
            return self.time("run", *flags, self.cordon.stage / "tiny", "--", *command.split())

    def create(self, name):
        # It refuses to branch a sandbox that was made with --no-net.
        self.time("create", "--quiet", "--name", name, *self.shape, IMAGE)

    def save(self, script):
        """Takes the snapshot that `restore` starts from, after running that script."""
        with self.leaving_nothing():
            self.create("source")
            self.execute("source", "sh", "-ec", script)
            self.time(
                "snapshot", "create", "--quiet", "--full", "--from-sandbox", "source", "saved"
            )
            self.remove("source")

    def run_in_clone(self, start, command):
        """No one command both makes a clone and runs something there."""
        with self.leaving_nothing():
            starting, _ = self.time(*start, "--quiet", "--name", "clone", *self.volume)
            elapsed, output = self.execute("clone", *command.split())
            self.remove("clone")
        return starting + elapsed, output

    def restore(self, command):
        return self.run_in_clone(["restore", "source:saved", "--forked"], command)

    def branch(self, parent, command):
        return self.run_in_clone(["branch", parent], command)
