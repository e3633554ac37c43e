"""`cordon image import`, `ls`, `rm` and `gc`. Nothing here boots a guest."""

import gzip
import json
import lzma
import os
import random
import subprocess
import tarfile

import pytest
import zstandard
from harness import OTHER_PLATFORM, PLATFORM, Cordon
from oci_images import (
    Image,
    Root,
    digest,
    directory,
    file,
    hard_link,
    images,
    layout,
    member,
    stored,
    symlink,
    tar,
    write_out,
)

LAYERS = (tar(file("kept", b"one"), file("gone", b"two")), tar(file(".wh.gone"), file("new", b"3")))


@pytest.fixture
def cordon(tmp_path_factory):
    """With an empty store."""
    return Cordon(tmp_path_factory.mktemp("store"))


def import_bytes(cordon, data, name="app", **options):
    cordon("image", "import", "-", name, input=data, **options)
    return Root(cordon, f"{name}:latest")


def docker_save(image):
    """As Docker wrote it before version 25, with a link for a layer that it has already."""
    config = image.config["digest"].removeprefix("sha256:") + ".json"
    manifest = {"Config": config, "RepoTags": ["app:1"], "Layers": ["a/layer.tar", "b/layer.tar"]}
    return [
        file("a/layer.tar", LAYERS[0]),
        file("c/layer.tar", LAYERS[1]),
        symlink("b/layer.tar", "../c/layer.tar"),
        file(config, image.blobs[image.config["digest"]]),
        file("manifest.json", json.dumps([manifest]).encode()),
    ]


@pytest.mark.parametrize(
    "archive",
    [
        tar(*layout(only=Image(*LAYERS))),
        tar(*layout(only=Image(*LAYERS, compress=zstandard.compress))),
        tar(*layout(only=Image(*LAYERS, compress=bytes))),
        tar(*layout(only=Image(*LAYERS).behind_index(Image(tar(), architecture=OTHER_PLATFORM)))),
        tar(*docker_save(Image(*LAYERS))),
        gzip.compress(tar(*docker_save(Image(*LAYERS)))),
    ],
    ids=["gzip", "zstd", "plain", "index", "docker", "docker-gzip"],
)
def test_archive_of_an_image(cordon, archive):
    root = import_bytes(cordon, archive)
    assert [root.read(name) for name in ("kept", "gone", "new")] == [b"one", b"", b"3"]
    assert stored(cordon) == {"names/app:latest.json", f"roots/{Image(*LAYERS).config['digest']}"}


def test_one_of_several_images_is_chosen_by_tag(cordon, tmp_path):
    versions = {tag: Image(tar(file("version", tag.encode()))) for tag in ("old", "new")}
    write_out(tmp_path, layout(**versions))
    assert "PATH:TAG with one of its tags: old new" in cordon.refusal(
        "image", "import", tmp_path, "a"
    )
    assert "no image in it has" in cordon.refusal("image", "import", f"{tmp_path}:newer", "a")
    assert cordon("image", "import", f"{tmp_path}:old", "docker.io/library/a").out == "a:latest\n"
    cordon("image", "import", tmp_path, "a:new")
    assert Root(cordon, "a:latest").read("version") == b"old"
    assert Root(cordon, "a:new").read("version") == b"new"


def test_root_tar_is_addressed_by_its_content(cordon):
    archive = tar(file("etc/motd", b"hello"), file(".wh.plain", b"!"), file("manifest.json", b"[]"))
    root = import_bytes(cordon, archive)
    assert root.read("etc/motd") + root.read(".wh.plain") == b"hello!"
    assert root.path.name == digest(root.path.read_bytes())
    inode = root.path.stat().st_ino
    assert import_bytes(cordon, lzma.compress(archive), "twin").path.stat().st_ino == inode


def test_directory(cordon, tmp_path):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/tool").write_text("#!/bin/sh")
    (tmp_path / "bin/tool").chmod(0o4750)
    (tmp_path / "alias").hardlink_to(tmp_path / "bin/tool")
    (tmp_path / "outside").symlink_to("/etc")
    os.mkfifo(tmp_path / "pipe", 0o600)
    with (tmp_path / "sparse").open("wb") as sparse:
        sparse.seek(1 << 20)
        sparse.write(b"middle")
        sparse.truncate(2 << 20)
    cordon("image", "import", f"{tmp_path}/", "app")
    root = Root(cordon, "app:latest")
    root.check()
    assert root.ask("stat alias") == root.ask("stat bin/tool")
    assert b"/104750/0/0/alias/9/" in root.ask("ls -p") and b"/010600/0/0/pipe/" in root.ask(
        "ls -p"
    )
    assert b'dest: "/etc"' in root.ask("stat outside")
    assert root.read("sparse") == (tmp_path / "sparse").read_bytes()


def test_large_directories_and_files_make_a_sound_filesystem(cordon, tmp_path):
    # Five extents, which is more than an inode holds.
    with (tmp_path / "large").open("wb") as large:
        large.seek(513 << 20)
        large.write(b"the end")
    sparse = subprocess.check_output(["tar", "-cSC", tmp_path, "large"])
    many = tar(*(file(f"many/{'n' * (number % 90)}{number}") for number in range(3000)))
    root = import_bytes(cordon, tar(*layout(only=Image(sparse, many))))
    root.check()
    assert len(root.ask("ls -p many").split()) == 3002
    with root.path.open("rb") as image:
        image.seek(4096 * int(root.ask(f"bmap large {513 * 256}")))
        assert image.read(7) == b"the end"
    assert images(cordon)["app:latest"]["bytes"] < 8 << 20


def test_removed_file_takes_no_space_and_cannot_be_recovered(cordon):
    secret = random.randbytes(4 << 20)
    image = Image(tar(file("secret", secret)), tar(file(".wh.secret")), compress=bytes)
    root = import_bytes(cordon, tar(*layout(only=image)))
    root.check()
    assert secret[:64] not in root.path.read_bytes()
    assert images(cordon)["app:latest"]["bytes"] < 1 << 20


def test_layer_whose_last_record_is_short(cordon):
    short = tar(file("motd", b"hello"))[: 512 + len("hello")]
    assert import_bytes(cordon, tar(*layout(only=Image(short)))).read("motd") == b"hello"


def refuse(cordon, archive, **options):
    line = cordon.refusal("image", "import", "-", "app", input=archive, **options)
    assert not stored(cordon)
    return line


HOSTILE = {
    "climbs": ([file("../escaped")], "out of the image"),
    "climbs later": ([file("a/../../escaped")], "out of the image"),
    "climbs by a link": ([symlink("up", "../.."), file("up/escaped")], "out of the image"),
    "links out": ([hard_link("copy", "../../etc/passwd")], "out of the image"),
    "links to the host": ([hard_link("copy", "/etc/passwd")], "is missing"),
    "links to a directory": ([directory("d"), hard_link("d/loop", "d")], "not a file"),
    "whites out above": ([file("../.wh.escaped")], "out of the image"),
    "whites out its parent": ([directory("d"), file("d/.wh...")], "no name"),
    "loops": ([symlink("a", "b"), symlink("b", "a"), file("a/file")], "loop"),
    "nests": ([file("d/" * 300 + "file")], "limit of 256 nested"),
    "is below a file": ([file("file"), file("file/below")], "not a directory"),
    "replaces the root": ([symlink(".", "/")], "must be a directory"),
    "has a long name": ([file("n" * 256)], "limit of 255"),
    "has no target": ([symlink("link", "")], "target must have"),
    "has no owner": ([file("file", uid=1 << 32)], "owner"),
    "is no device": ([member("device", tarfile.CHRTYPE, devmajor=1 << 20)], "device number"),
    "has vast attributes": ([file("file", xattrs={"user.a": b"a" * 5000})], "limit of 4000"),
}


@pytest.mark.parametrize(("members", "cause"), HOSTILE.values(), ids=HOSTILE)
def test_hostile_layer(cordon, members, cause):
    assert cause in refuse(cordon, tar(*layout(only=Image(tar(*members)))))


def test_absolute_paths_and_links_stay_in_the_image(cordon, tmp_path):
    layer = tar(symlink("out", str(tmp_path)), file("out/a", b"a"), file(f"{tmp_path}/b", b"b"))
    root = import_bytes(cordon, tar(*layout(only=Image(layer))))
    assert root.read(tmp_path / "a") + root.read(tmp_path / "b") == b"ab"
    assert not list(tmp_path.iterdir())


def test_bombs(cordon):
    claim = file("bomb", size=33 << 30)[0].tobuf(tarfile.GNU_FORMAT)
    assert "limit of 32G" in refuse(cordon, tar(*layout(only=Image(claim))))
    half = tar(file("half", bytes(600_000)))
    for layers in ([half, half], [tar(file("small")) + bytes(2 << 20)]):
        archive = tar(*layout(only=Image(*layers)))
        line = refuse(cordon, archive, env={"CORDON_IMAGE_LIMIT": "1M"})
        assert "limit of 1M" in line and "raise CORDON_IMAGE_LIMIT" in line
    assert "limit of 256 layers" in refuse(cordon, tar(*layout(only=Image(*[tar()] * 257))))


def test_damaged_or_unsuitable_input(cordon):
    whole = tar(file("file", random.randbytes(50_000)))
    assert "is empty" in refuse(cordon, b"")
    assert "not a tar archive" in refuse(cordon, b"words " * 1000)
    assert "Truncated" in refuse(cordon, whole[:30_000])
    assert "cut short" in refuse(cordon, gzip.compress(whole)[:30_000])
    foreign = Image(*LAYERS, architecture=OTHER_PLATFORM)
    line = refuse(cordon, tar(*layout(only=foreign)))
    assert f"for linux/{OTHER_PLATFORM}; use an image for linux/{PLATFORM}" in line
    line = refuse(cordon, tar(*layout(only=foreign.behind_index())))
    assert f"no image for linux/{PLATFORM}, only for linux/{OTHER_PLATFORM}" in line
    swapped = Image(*LAYERS, compress=lambda _: gzip.compress(whole))
    assert "tampered" in refuse(cordon, tar(*layout(only=swapped)))


def test_saved_image_cannot_name_a_file_outside_its_directory(cordon, tmp_path):
    saved = write_out(tmp_path / "saved", docker_save(Image(*LAYERS)))
    (tmp_path / "private.tar").write_bytes(LAYERS[1])
    (saved / "b/layer.tar").unlink()
    (saved / "b/layer.tar").symlink_to(tmp_path / "private.tar")
    assert "out of the directory" in cordon.refusal("image", "import", saved, "app")


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("import absent app", "No such file"),
        ("import . tiny", "built-in"),
        ("import . ../app", "not an image's name"),
        (f"import . app@{digest(b'')}", "give a tag"),
        ("pull base", "built-in"),
        ("rm base", "built in"),
        ("rm absent", "cordon image ls"),
    ],
)
def test_bad_name(cordon, command, cause):
    assert cause in cordon.refusal("image", *command.split())


def test_ls_rm_and_gc(cordon):
    old = import_bytes(cordon, tar(file("old")))
    new = import_bytes(cordon, tar(file("new")))
    import_bytes(cordon, tar(file("new")), "alias")
    rows = [line.split() for line in cordon("image", "ls").out.splitlines()]
    assert {row[0]: row[-1] for row in rows}.items() >= {
        ("NAME", "SOURCE"),
        ("tiny", "built-in"),
        ("app:latest", "imported"),
    }
    assert cordon.json("image", "gc")["files"] == 1 and not old.path.exists()
    cordon("image", "rm", "app")
    assert new.path.exists() and "app:latest" not in images(cordon)
    cordon("image", "rm", "docker.io/library/alias:latest")
    assert not stored(cordon)
