"""The disk of a real Debian 13, with systemd and an SSH server, and Cordon's package to install."""

import subprocess
import tempfile
from pathlib import Path

import intruder
from debian import KEYS, STABLE, cached, mirror, output_of
from harness import BINARY
from roots import VECTORS

PACKAGES = (
    *("systemd", "systemd-sysv", "udev", "dbus", "libpam-systemd", "apparmor"),
    *("openssh-server", "openssh-client", "busybox", "procps"),
    # What Cordon's package depends on, since the host has no network to fetch it from.
    *("e2fsprogs", "git", "ca-certificates", "libcurl4t64", "libssl3t64", "libarchive13t64"),
    *("libmicrohttpd12t64", "libnettle8t64", "libext2fs2t64", "zlib1g"),
)
SETTINGS = """
    useradd --create-home --uid 1000 --groups kvm --password '*' user
    ssh-keygen -q -t ed25519 -N '' -f /etc/ssh/test_key
    cp /etc/ssh/test_key.pub /etc/ssh/authorized_keys
    echo AuthorizedKeysFile /etc/ssh/authorized_keys >/etc/ssh/sshd_config.d/test.conf
    echo 127.0.0.1 localhost host >/etc/hosts
    echo host >/etc/hostname
    : >/etc/resolv.conf
    systemctl mask getty.target timers.target
"""
PACKAGE = "/root/cordon.deb"
TEST_PROGRAMS = (VECTORS, intruder.LIBRARY)


def bootstrap(folder):
    command = [
        *("mmdebstrap", "--quiet", "--variant=apt", f"--keyring={KEYS}"),
        f"--include={','.join(PACKAGES)}",
        f'--customize-hook=chroot "$1" sh -ec "{SETTINGS}"',
        *(STABLE, "-", f"deb {mirror()} {STABLE} main"),
    ]
    with open(folder / "root.tar", "wb") as archive:
        subprocess.run(command, check=True, stdin=subprocess.DEVNULL, stdout=archive)
    pack = """
        mkdir tree
        tar -x --numeric-owner -f root.tar -C tree
        /sbin/mke2fs -q -t ext4 -d tree -E assume_storage_prezeroed=1 disk 8G
        rm -r tree root.tar
    """
    output_of("fakeroot", "sh", "-ec", pack, cwd=folder)


def write_disk(path):
    """The package is at PACKAGE there, and TEST_PROGRAMS are beside it."""
    bare = cached("systemd", (STABLE, PACKAGES, SETTINGS), bootstrap) / "disk"
    output_of("cp", "--reflink=auto", bare, path)
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        output_of("cpack", "-B", folder, cwd=BINARY.parent, umask=0o022)
        [package] = Path(folder).glob("*.deb")
        commands = [f'write "{package}" {PACKAGE}']
        commands += [f'write "{file}" /root/{file.name}' for file in TEST_PROGRAMS]
        Path(folder, "commands").write_text("\n".join([*commands, ""]))
        edit = ("/sbin/debugfs", "-w", "-f", Path(folder, "commands"), path)
        output_of(*edit, stderr=subprocess.STDOUT)
