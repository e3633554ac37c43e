"""Fills a directory so that a plain file server is a registry for pip, apt, npm or containers."""

import base64
import hashlib
import io
import json
import platform
import subprocess
import tarfile
import zipfile

from mock_servers import FileHandler

MANIFEST_TYPE = "application/vnd.oci.image.manifest.v1+json"


def registry(site):
    class Registry(FileHandler):
        """Notes the host and path of each request."""

        def __init__(self, *arguments):
            super().__init__(*arguments, directory=site)

        def send_head(self):
            self.server.seen.append(self.headers["Host"].split(":")[0] + self.path)
            return super().send_head()

        def guess_type(self, path):
            return MANIFEST_TYPE if "/manifests/" in path else super().guess_type(path)

    return Registry


def write(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data if isinstance(data, bytes) else data.encode())
    return path


def tar_of(files, compression=""):
    """`files` maps names to bytes. All are executable."""
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode=f"w:{compression}") as archive:
        for name, data in files.items():
            entry = tarfile.TarInfo(name)
            entry.size, entry.mode = len(data), 0o755
            archive.addfile(entry, io.BytesIO(data))
    return packed.getvalue()


def publish_wheel(site, files_url, name, source, requires=()):
    """The index is /simple, and links to `files_url`. The module's `main` becomes a command."""
    wheel_name, information = f"{name}-1-py3-none-any.whl", f"{name}-1.dist-info"
    metadata = ["Metadata-Version: 2.1", f"Name: {name}", "Version: 1"]
    metadata += [f"Requires-Dist: {other}" for other in requires]
    with zipfile.ZipFile(site / wheel_name, "w") as wheel:
        wheel.writestr(f"{name}.py", source)
        wheel.writestr(f"{information}/METADATA", "\n".join(metadata))
        wheel.writestr(f"{information}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
        wheel.writestr(f"{information}/entry_points.txt", f"[console_scripts]\n{name}={name}:main")
        wheel.writestr(f"{information}/RECORD", "")
    link = f'<!DOCTYPE html><a href="{files_url}/{wheel_name}">{wheel_name}</a>'
    write(site / "simple" / name / "index.html", link)


def publish_debian_package(site, name, script, after_install):
    """The repository is /debian, in the flat layout. It holds this package alone."""
    tree, package = site / "unpacked", site / f"debian/{name}.deb"
    control = f"Package: {name}\nVersion: 1\nArchitecture: all\nMaintainer: A\nDescription: B\n"
    write(tree / "DEBIAN/control", control).parent.chmod(0o755)
    write(tree / "DEBIAN/postinst", f"#!/bin/sh -e\n{after_install}\n").chmod(0o755)
    write(tree / "usr/bin" / name, f"#!/bin/sh\n{script}\n").chmod(0o755)
    package.parent.mkdir()
    build = ["dpkg-deb", "--root-owner-group", "--build", tree, package]
    subprocess.run(build, check=True, capture_output=True)
    data = package.read_bytes()
    location = f"Filename: ./{package.name}\nSize: {len(data)}\n"
    digest = f"SHA256: {hashlib.sha256(data).hexdigest()}\n"
    write(site / "debian/Packages", control + location + digest)


def publish_npm_tarball(site, url, manifest, tarball):
    """The registry is /npm, at `url`. Adds one version of a package."""
    name, version = manifest["name"], manifest["version"]
    path = f"tarballs/{name}-{version}.tgz"
    write(site / path, tarball)
    digest = base64.b64encode(hashlib.sha512(tarball).digest()).decode()
    index = site / "npm" / name
    listing = {"name": name, "dist-tags": {"latest": version}, "versions": {}}
    if index.exists():
        listing = json.loads(index.read_text())
    distribution = {"tarball": f"{url}/{path}", "integrity": f"sha512-{digest}"}
    listing["versions"][version] = manifest | {"dist": distribution}
    write(index, json.dumps(listing))


def publish_npm_package(site, url, name, source, **members):
    manifest = {"name": name, "version": "1.0.0", **members}
    files = {"package/package.json": json.dumps(manifest), "package/index.js": source}
    tarball = tar_of({path: text.encode() for path, text in files.items()}, "gz")
    publish_npm_tarball(site, url, manifest, tarball)


def publish_container_image(site, name, files):
    """As NAME:latest, with one layer."""

    def store(kind, data):
        digest = f"sha256:{hashlib.sha256(data).hexdigest()}"
        write(site / "v2" / name / "blobs" / digest, data)
        return {"mediaType": f"application/vnd.oci.{kind}", "digest": digest, "size": len(data)}

    layer = store("image.layer.v1.tar", tar_of(files))
    configuration = {
        "os": "linux",
        "architecture": {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()],
        "rootfs": {"type": "layers", "diff_ids": [layer["digest"]]},
    }
    manifest = {
        "schemaVersion": 2,
        "mediaType": MANIFEST_TYPE,
        "config": store("image.config.v1+json", json.dumps(configuration).encode()),
        "layers": [layer],
    }
    write(site / "v2" / name / "manifests/latest", json.dumps(manifest))
