"""Guests that run on OCI images."""

import io
import json
import os
import struct
import subprocess
import tarfile

import pytest
from harness import BINARY, PLATFORM, Sandbox
from oci_images import (
    MTIME,
    Image,
    Root,
    directory,
    file,
    hard_link,
    images,
    layout,
    member,
    symlink,
    tar,
)
from oci_registries import docker_registry, mock_registry

PYTHON = ("--image", "python:3.12", "--memory", "128M")
PASSWD = b"root:x:0:0::/root:/bin/sh\nuser:x:1000:1000::/:/bin/sh\napp:x:70:71::/srv:/bin/sh\n"
NET_RAW = struct.pack("<5I", 0x02000001, 1 << 13, 0, 0, 0)


def directories(*names):
    return [directory(f"tree/{name}") for name in names]


def files(*names):
    return [file(f"tree/{name}", name.encode(errors="surrogateescape")) for name in names]


# Below /tree, every way in which a layer can change those under it.
LAYERS = [
    [
        *directories("", "opaque", "opaque/sub", "late", "late/sub", "gone", "gone/sub", "merged"),
        *directories("real", "to-file", "redone"),
        *files("opaque/old", "opaque/sub/old", "late/old", "late/sub/old", "gone/sub/old"),
        *files("merged/old", "to-file/old", "redone/old", "to-directory", "removed", "returns"),
        *files("replaced", "original", "cafe\u0301 \u2603", "latin\udce9", "n" * 255),
        hard_link("tree/replaced-twin", "tree/replaced"),
        hard_link("tree/removed-twin", "tree/removed"),
        symlink("tree/relative", "../tree/real"),
        symlink("tree/absolute", "/tree/real"),
        symlink("tree/to-real-directory", "real"),
        symlink("tree/long", "dangling/" * 30 + "end"),
        file("tree/setuid", b"\0" * 9000 + b"x" * 5000, mode=0o6751, uid=100_000, gid=100_001),
        file("tree/empty", mode=0o444, mtime=(1 << 32) + 5),
        directory("tree/sticky", mode=0o1777, uid=70, gid=71),
        member("tree/fifo", tarfile.FIFOTYPE),
    ],
    [
        *files("opaque/.wh..wh..opq", "opaque/new"),
        *files("late/sub/new", "late/.wh..wh..opq"),
        *directories("late/sub"),
        *files(".wh.gone", ".wh.removed", ".wh.returns", ".wh.never-there", ".wh.redone"),
        *directories("redone", "to-directory", "to-real-directory"),
        *files("redone/new", "to-directory/new", "to-real-directory/new", "to-file", "replaced"),
        *files("relative/one", "absolute/two", "same-layer", ".wh.same-layer"),
        directory("tree/merged", mode=0o750, mtime=MTIME + 1),
        hard_link("tree/from-below", "tree/original"),
    ],
    files("returns", "merged/new", "relative/.wh.one"),
]
# Without root umoci cannot unpack these, so they are compared with what the layer says.
DEVICES = [
    directory("devices"),
    member("devices/character", tarfile.CHRTYPE, devmajor=1, devminor=3),
    member("devices/block", tarfile.BLKTYPE, devmajor=259, devminor=70_000),
]


def umoci(*arguments):
    subprocess.run(["umoci", *arguments], check=True, capture_output=True)


def system_layer(scratch):
    tiny = BINARY.parent / "lib/cordon/images/tiny.erofs"
    subprocess.run(["fsck.erofs", f"--extract={scratch}/tiny", tiny], check=True)
    return [
        file("bin/busybox", (scratch / "tiny/bin/busybox").read_bytes(), mode=0o755),
        *(symlink(f"bin/{name}", "busybox") for name in ("sh", "id", "tar", "stat", "cat")),
        file("etc/passwd", PASSWD),
        file("etc/group", b"app:x:71:\nextra:x:72:app\n"),
        file("opt/enter", b'#!/bin/sh\necho entered; exec "$@"', mode=0o755),
        file("run/app/prepared", b"by the image"),
        *DEVICES,
    ]


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """An OCI layout that umoci made, with the tag `made`."""
    scratch = tmp_path_factory.mktemp("umoci")
    image = ("--image", f"{scratch}/layout:made")
    umoci("init", "--layout", scratch / "layout")
    umoci("new", *image)
    for members in (system_layer(scratch), *LAYERS):
        (scratch / "layer.tar").write_bytes(tar(*members))
        umoci("raw", "add-layer", *image, scratch / "layer.tar")
    umoci(
        *("config", *image, "--architecture", PLATFORM),
        *("--config.user", "app", "--config.workingdir", "/srv/app"),
        *("--config.env", "PATH=/opt:/bin", "--config.env", "GREETING=from the image"),
        *("--config.entrypoint", "enter", "--config.cmd", "id", "--config.cmd", "-un"),
    )
    return scratch / "layout"


@pytest.fixture(scope="module")
def python(module_cordon, made, tmp_path_factory):
    """A sandbox whose creation pulled that image. The registry is gone afterwards."""
    [top] = json.loads((made / "index.json").read_text())["manifests"]
    with docker_registry(tmp_path_factory.mktemp("registry")) as registry:
        registry.push(
            *("library/python", "3.12", top),
            lambda digest: (made / "blobs" / digest.replace(":", "/")).read_bytes(),
        )
        mirror = {"CORDON_REGISTRY_MIRROR": f"http://{registry.host}"}
        result = module_cordon("create", *PYTHON, "--no-workspace", env=mirror)
    assert result.err.startswith(f"cordon: pulling python:3.12 from {registry.host} (")
    yield Sandbox(module_cordon, result.out.strip())
    module_cordon("image", "rm", "python:3.12")


def describe(archive):
    """All that an archive says of each file but its owner; and the sets of hard links."""
    files, links = {}, {}
    with tarfile.open(fileobj=io.BytesIO(archive)) as members:
        for info in members:
            links.setdefault(info.linkname if info.islnk() else info.name, set()).add(info.name)
            data = members.extractfile(info).read() if info.isreg() else None
            files[info.name] = (
                files[info.linkname]
                if info.islnk()
                else (info.type, info.mode, info.mtime, info.linkname, data)
            )
    return files, set(map(frozenset, links.values()))


def test_tree_is_what_umoci_unpacks(python, made, tmp_path):
    umoci("unpack", "--rootless", "--image", f"{made}:made", tmp_path / "bundle")
    theirs = describe(subprocess.check_output(["tar", "-cC", tmp_path / "bundle/rootfs", "tree"]))
    ours = describe(python.exec("tar", "-cC", "/", "tree", flags=["--user", "root"]).data)
    assert ours == theirs
    assert "tree/late/sub/new" in ours[0] and "tree/late/sub/old" not in ours[0]
    script = "stat -c %u:%g /tree/setuid /tree/sticky; stat -c '%F %t:%T' /devices/*"
    assert python.shell(script).splitlines() == [
        "100000:100001",
        "70:71",
        "block special file 103:11170",
        "character special file 1:3",
    ]
    Root(python.cordon, "python:3.12").check()


def test_env_user_and_workdir(python):
    script = 'echo "$(id -u) $(id -G) $HOME $PWD $PATH $GREETING"'
    assert python.shell(script) == "70 71 72 /srv /srv/app /opt:/bin from the image\n"
    flags = ("--user", "app:extra", "-e", "GREETING=mine", "--workdir", "..")
    assert python.shell(script, *flags) == "70 72 /srv /srv /opt:/bin mine\n"


def test_what_the_image_has_in_run_is_there(python):
    assert python.shell("cat /run/app/prepared; echo >/run/lock/mine") == "by the image"


def test_entrypoint_and_cmd_offline(cordon, python):
    run = ("run", *PYTHON, "--no-workspace")
    assert cordon(*run).out == "entered\napp\n"
    assert cordon(*run, "--entrypoint", "id").out.startswith("uid=70(app) gid=71(app)")
    assert "no command of its own" in cordon.refusal(*run, "--entrypoint", "")


def test_workspace_is_the_working_directory_and_the_images_user_can_write(
    cordon, python, workspace
):
    command = ("sh", "-c", "echo $PWD >made")
    assert cordon("run", *PYTHON, "--mode", "rw", "--", *command, cwd=workspace).out == "entered\n"
    assert (workspace / "made").read_text() == "/workspace\n"
    assert (workspace / "made").stat().st_uid == os.getuid()


def test_only_a_trusted_project_has_its_image_pulled(cordon, workspace):
    with mock_registry(None, lambda request: request.reply(404)) as registry:
        (workspace / "cordon.yaml").write_text(f"image: {registry.name}")
        rules = cordon.json("policy", cwd=workspace)["rules"]
        assert [rule["value"] for rule in rules if rule["key"] == "image"] == ["base"]
        cordon("trust", cwd=workspace)
        assert "has no 1 in team/app" in cordon.refusal("run", "--", "true", cwd=workspace)


# Prints how it was started; then for PATH the file's first line, and for PATH@NAME that attribute.
PROBE = r"""
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/xattr.h>
#include <unistd.h>

int main(int count, char **arguments)
{
    printf("%d:%d %s %s\n", getuid(), getgid(), getcwd(NULL, 0), getenv("HOME"));
    for (int index = 1; index < count; index++) {
        char text[256] = "", *path = strtok(arguments[index], "@"), *name = strtok(NULL, "");
        if (!name && (!freopen(path, "r", stdin) || scanf(" %255[^\n]", text) != 1))
            return 1;
        int size = name ? getxattr(path, name, text, sizeof text) : strlen(text);
        if (size < 0)
            return 1;
        fwrite(text, 1, size, stdout);
        putchar('\n');
    }
}
"""
BARE = ("--image", "bare", "--memory", "128M", "--no-workspace")


def acl(*entries):
    return struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)


def import_bare_image(cordon, scratch):
    """A program and musl: no shell, no accounts and no certificates."""
    compiler = ["musl-gcc", "-xc", "-", "-o", scratch / "probe"]
    subprocess.run(compiler, input=PROBE.encode(), check=True)
    loader = f"/lib/ld-musl-{os.uname().machine}.so.1"
    # The owner, user 1234, the group, the mask, and the rest.
    readable = acl((1, 6, -1), (2, 4, 1234), (4, 0, -1), (16, 4, -1), (32, 0, -1))
    with open(loader, "rb") as musl:
        layer = tar(
            file(loader, musl.read(), mode=0o755),
            file("usr/bin/probe", (scratch / "probe").read_bytes(), mode=0o755),
            file("ping", xattrs={"security.capability": NET_RAW, "user.long": b"x" * 250}),
            file(
                "shared",
                b"by its ACL",
                mode=0o640,
                gid=5,
                xattrs={"system.posix_acl_access": readable},
            ),
            directory("data", xattrs={"trusted.overlay.redirect": b"/usr"}),
        )
    archive = tar(*layout(only=Image(layer, User="1234", Cmd=["probe"])))
    cordon("image", "import", "-", "bare", input=archive)


def test_bare_musl_image_and_its_snapshots_outlive_removal(cordon, tmp_path):
    import_bare_image(cordon, tmp_path)
    assert cordon("run", *BARE).out == "1234:0 / /\n"
    sandbox = cordon.create(*BARE, "--secret", "TOKEN@api.test", env={"TOKEN": "dummy-secret"})
    assert "BEGIN CERTIFICATE" in sandbox.exec("probe", "/run/cordon/roots.pem").out
    assert "not found" in sandbox.exec("sh", status=127).err
    snapshot = sandbox.snapshot()
    cordon("rm", "--purge", sandbox)
    root = Root(cordon, "bare:latest").path
    inode = root.stat().st_ino
    cordon("image", "rm", "bare")
    assert "bare:latest" not in images(cordon) and not root.exists()
    assert inode not in {path.stat().st_ino for path in cordon.home.glob("templates/*/image")}

    cordon("snapshot", "export", snapshot, tmp_path / "exported")
    cordon("snapshot", "rm", snapshot)
    cordon("gc")
    cordon("snapshot", "import", tmp_path / "exported", "imported")
    clone = cordon.create("--from", "imported")
    result = clone.exec("probe", "/shared", "/ping@security.capability", "/ping@user.long")
    assert result.data.splitlines() == [b"1234:0 / /", b"by its ACL", NET_RAW, b"x" * 250]
    result = clone.exec("probe", "/data@trusted.overlay.redirect", flags=["--user", "root"])
    assert result.out == "0:0 / /\n/usr\n"
