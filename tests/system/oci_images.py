"""Makes OCI images for tests, and reads what Cordon has made of them."""

import gzip
import hashlib
import io
import json
import os
import shutil
import subprocess
import tarfile

from harness import PLATFORM

MANIFEST = "application/vnd.oci.image.manifest.v1+json"
INDEX = "application/vnd.oci.image.index.v1+json"
MTIME = 1_600_000_000


def compress_gzip(data):
    return gzip.compress(data, mtime=0)


def digest(data):
    return "sha256:" + hashlib.sha256(data).hexdigest()


def member(name, kind=tarfile.REGTYPE, data=b"", xattrs=None, **fields):
    info = tarfile.TarInfo(name)
    info.type, info.size, info.mtime = kind, len(data), MTIME
    info.pax_headers = {
        f"SCHILY.xattr.{key}": value.decode(errors="surrogateescape")
        for key, value in (xattrs or {}).items()
    }
    for field, value in fields.items():
        setattr(info, field, value)
    return info, data


def file(name, data=b"", **fields):
    return member(name, data=data, **fields)


def directory(name, mode=0o755, **fields):
    return member(name, tarfile.DIRTYPE, mode=mode, **fields)


def symlink(name, target):
    return member(name, tarfile.SYMTYPE, linkname=target, mode=0o777)


def hard_link(name, target):
    return member(name, tarfile.LNKTYPE, linkname=target)


def tar(*members):
    output = io.BytesIO()
    with tarfile.open(fileobj=output, mode="w", format=tarfile.PAX_FORMAT) as archive:
        for info, data in members:
            archive.addfile(info, io.BytesIO(data))
    return output.getvalue()


class Image:
    """`top` describes its manifest or index, and `blobs` has all that this leads to."""

    def __init__(self, *layers, compress=compress_gzip, architecture=PLATFORM, **config):
        self.blobs = {}
        self.platform = {"os": "linux", "architecture": architecture}
        rootfs = {"type": "layers", "diff_ids": [digest(layer) for layer in layers]}
        self.config = self.add(
            self.platform | {"config": config, "rootfs": rootfs},
            "application/vnd.oci.image.config.v1+json",
        )
        self.layers = [
            self.add(compress(layer), "application/vnd.oci.image.layer.v1.tar+gzip")
            for layer in layers
        ]
        manifest = {"config": self.config, "layers": self.layers}
        self.top = self.add({"schemaVersion": 2, "mediaType": MANIFEST} | manifest, MANIFEST)

    def add(self, content, kind):
        data = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.blobs[digest(data)] = data
        return {"mediaType": kind, "digest": digest(data), "size": len(data)}

    def behind_index(self, *others):
        """Makes this the last of several platforms."""
        manifests = [image.top | {"platform": image.platform} for image in (*others, self)]
        for image in others:
            self.blobs |= image.blobs
        self.top = self.add({"schemaVersion": 2, "mediaType": INDEX, "manifests": manifests}, INDEX)
        return self


def layout(**images):
    """The members of an OCI layout that has those tags."""
    manifests = [
        image.top | {"annotations": {"org.opencontainers.image.ref.name": tag}}
        for tag, image in images.items()
    ]
    files = {
        "oci-layout": b'{"imageLayoutVersion": "1.0.0"}',
        "index.json": json.dumps({"schemaVersion": 2, "manifests": manifests}).encode(),
    }
    for image in images.values():
        files |= {f"blobs/{name.replace(':', '/')}": data for name, data in image.blobs.items()}
    return [file(name, data) for name, data in files.items()]


def write_out(path, members):
    for info, data in members:
        (path / info.name).parent.mkdir(parents=True, exist_ok=True)
        (path / info.name).write_bytes(data)
    return path


def images(cordon):
    return {image["name"]: image for image in cordon.json("image", "ls")}


def stored(cordon):
    return {f"{path.parent.name}/{path.name}" for path in cordon.home.glob("images/*/*")}


def e2fsprogs(program, *arguments):
    path = shutil.which(program, path=f"{os.defpath}:/sbin")
    return subprocess.run([path, *arguments], capture_output=True, check=False)


class Root:
    """A stored image, as e2fsprogs reads it without a guest."""

    def __init__(self, cordon, name):
        self.path = cordon.home / "images/roots" / images(cordon)[name]["id"]

    def ask(self, request):
        return e2fsprogs("debugfs", "-R", request, self.path).stdout

    def read(self, path):
        return self.ask(f"cat {path}")

    def check(self):
        result = e2fsprogs("e2fsck", "-fn", self.path)
        complaints = [line for line in result.stdout.decode().splitlines() if line.endswith("? no")]
        # Nothing is ever repaired, so the image gets no directory that it did not ask for.
        assert complaints in ([], ["/lost+found not found.  Create? no"]), result.stdout[:2000]
        assert b"Pass 5" in result.stdout
