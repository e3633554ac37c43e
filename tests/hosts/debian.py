"""Debian's packages of any release, unpacked into the build cache and never installed."""

import contextlib
import fcntl
import functools
import hashlib
import lzma
import os
import pwd
import re
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

CACHE = Path(
    os.environ.get("CORDON_BUILD_CACHE")
    or Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "cordon-build")
).resolve()
OLDSTABLE, STABLE, BACKPORTS = "bookworm", "trixie", "trixie-backports"
KEYS = "/usr/share/keyrings/debian-archive-keyring.gpg"
# In seconds. Old lists name files that the archive has deleted.
LIST_LIFETIME = 12 * 3600


def output_of(*command, **options):
    return subprocess.check_output(command, stdin=subprocess.DEVNULL, text=True, **options)


@contextlib.contextmanager
def locked(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(f"{path}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def cached(name, inputs, fill):
    """A folder of the build cache. `fill(folder)` makes its contents, once for these `inputs`."""
    result = CACHE / f"hosts-{name}-{hashlib.sha256(repr(inputs).encode()).hexdigest()[:16]}"
    with locked(result):
        if not result.exists():
            with tempfile.TemporaryDirectory(dir=CACHE) as work:
                folder = Path(work, "result")
                folder.mkdir()
                fill(folder)
                folder.rename(result)
    return result


@functools.cache
def mirror():
    """Wherever this machine gets Debian from."""
    listing = ("apt-get", "indextargets", "--format", "$(CODENAME) $(REPO_URI)", "Origin: Debian")
    found = re.search(r"^[a-z]+ (?!cdrom:)(\S+)$", output_of(*listing), re.MULTILINE)
    return found[1] if found else "http://deb.debian.org/debian/"


class Archive:
    """An apt with a state of its own, which offers one suite and believes nothing installed."""

    def __init__(self, suite):
        self.state = state = CACHE / f"hosts-apt-{suite}"
        updated = state / "updated"
        with locked(state):
            if updated.exists() and time.time() - updated.stat().st_mtime < LIST_LIFETIME:
                return
            for folder in ("lists/partial", "archives/partial", "nothing"):
                (state / folder).mkdir(parents=True, exist_ok=True)
            (state / "status").touch()
            (state / "sources.list").write_text(f"deb [signed-by={KEYS}] {mirror()} {suite} main\n")
            (state / "apt.conf").write_text(f"""
                #clear APT::Architectures;
                #clear APT::Update;
                #clear APT::Default-Release;
                APT {{ Architecture "amd64"; Architectures {{ "amd64"; }}; }};
                APT::Sandbox::User "{pwd.getpwuid(os.getuid()).pw_name}";
                Acquire {{ Languages "none"; GzipIndexes "false"; }};
                Debug::NoLocking "true";
                Dir::State "{state}";
                Dir::State {{ lists "lists"; status "{state}/status"; }};
                Dir::Cache "{state}";
                Dir::Cache {{ archives "archives"; pkgcache "pkgcache.bin"; srcpkgcache ""; }};
                Dir::Etc {{ sourcelist "{state}/sources.list"; sourceparts "{state}/nothing"; }};
                """)
            self.apt("get", "-qq", "--error-on=any", "update")
            updated.touch()

    def apt(self, tool, *arguments, **options):
        return output_of(f"apt-{tool}", "-c", self.state / "apt.conf", *arguments, **options)

    def files(self, packages):
        """Their names hold the versions."""
        listing = self.apt("get", "download", "--print-uris", *packages, cwd=self.state / "nothing")
        return sorted(line.split()[1] for line in listing.splitlines())

    def unpack(self, packages, root):
        with tempfile.TemporaryDirectory(dir=CACHE) as downloads, ThreadPoolExecutor(2) as pool:
            self.apt("get", "-qq", "download", *packages, cwd=downloads)
            files = Path(downloads).iterdir()
            list(pool.map(lambda file: output_of("dpkg-deb", "--extract", file, root), files))


class Programs:
    """Packages of Debian 13 with all their libraries, libc included, so they run on any system."""

    def __init__(self, *packages):
        archive = Archive(STABLE)
        plan = archive.apt("get", "install", "--simulate", "--no-install-recommends", *packages)
        wanted = {*packages, *re.findall(r"^Inst (z?lib\S+)", plan, re.MULTILINE)}
        fill = functools.partial(archive.unpack, wanted)
        self.root = cached(packages[0], archive.files(wanted), fill)
        self.libraries = self.root / "usr/lib/x86_64-linux-gnu"

    def command(self, program):
        loader = [self.libraries / "ld-linux-x86-64.so.2", "--inhibit-cache"]
        return [*loader, "--library-path", self.libraries, self.root / "usr/bin" / program]


class Kernel:
    """The current kernel of a suite, in the flavour for virtual machines."""

    def __init__(self, suite):
        archive = Archive(suite)
        # Over the releases, the image and the modules have been spread over different packages.
        tree = archive.apt(
            "cache", "depends", "--recurse", "--important", "linux-image-cloud-amd64"
        )
        wanted = set(re.findall(r"^linux-\S+-\d\S*-cloud-amd64$", tree, re.MULTILINE))
        fill = functools.partial(archive.unpack, wanted)
        self.root = cached("kernel", archive.files(wanted), fill)
        self.image = next(path for path in self.root.rglob("vmlinuz*") if not path.is_symlink())
        [builtin] = self.root.rglob("modules.builtin")
        self.release = builtin.parent.name
        self.builtin = {self.name_of(Path(line)) for line in builtin.read_text().split()}
        self.files = {self.name_of(path): path for path in self.root.rglob("*.ko*")}

    @staticmethod
    def name_of(path):
        return path.name.split(".")[0].replace("-", "_")

    def modules(self, names):
        """The contents of these modules and of those that they need, by name, in loading order."""
        loaded = {}
        for name in {name.replace("-", "_"): 0 for name in names if name}:
            if name in self.builtin:
                continue
            contents = self.files[name].read_bytes()
            if self.files[name].suffix == ".xz":
                contents = lzma.decompress(contents)
            needed = re.search(rb"\0depends=([-\w,]*)\0", contents)[1].decode()
            loaded |= self.modules(needed.split(",")) | {name: contents}
        return loaded
