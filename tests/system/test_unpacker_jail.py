"""Images and snapshots are unpacked in a jail. Nothing here boots a guest."""

import shlex
import shutil
from pathlib import Path

import pytest
from harness import BINARY, Cordon
from intruder import assert_confined
from oci_images import Image, file, images, stored, tar, write_out
from oci_registries import Pushed, mock_registry
from test_snapshot_registry import make

RESOURCES = BINARY.parent / "lib/cordon"
IMAGE, SNAPSHOT = "cordon-unpack-image", "cordon-unpack-snapshot"


@pytest.fixture
def cordon(tmp_path_factory):
    """An installation of its own, in which a test can put a script in an unpacker's place."""
    root = tmp_path_factory.mktemp("installed")
    cordon = Cordon(root)
    cordon.resources = root / "lib/cordon"
    cordon.resources.mkdir(parents=True)
    for name in ("cordon-vmm", IMAGE, SNAPSHOT):
        (cordon.resources / name).symlink_to(RESOURCES / name)
    shutil.copy(RESOURCES / "cordon-image", cordon.resources)
    cordon.command = [shutil.copy(BINARY, root)]
    return cordon


def replace(cordon, program, script):
    """In `script`, $real is the program."""
    path = cordon.resources / program
    path.unlink()
    path.write_text(f"#!/bin/sh\nreal={shlex.quote(str(RESOURCES / program))}\n{script}\n")
    path.chmod(0o755)


def assert_jailed(cordon, program, *arguments, when="true", afterwards=None):
    """An unpacker inherits no variable, so the script has to bring the intruder in."""

    def start(variables):
        settings = shlex.join(f"{name}={value}" for name, value in variables.items())
        replace(cordon, program, f'{when} && exec env {settings} "$real" "$@"; exec "$real" "$@"')
        if cordon(*arguments, status=None).status == 0:
            cordon(*afterwards)

    assert_confined(program, start)


@pytest.mark.parametrize("job", ["decompress", "build"])
def test_pulled_layers(cordon, job):
    with mock_registry(Image(tar(file("motd", b"hello")))) as registry:
        name = registry.name
        pull, remove = ("image", "pull", name), ("image", "rm", name)
        assert_jailed(cordon, IMAGE, *pull, when=f"[ $1 = {job} ]", afterwards=remove)


def test_imported_directory(cordon, tmp_path):
    root = write_out(tmp_path / "root", [file("motd", b"hello")])
    assert_jailed(cordon, IMAGE, "image", "import", root, "app", afterwards=("image", "rm", "app"))


@pytest.mark.parametrize("how", ["import", "pull"])
def test_snapshot(cordon, tmp_path, how):
    with mock_registry(Pushed()) as registry:
        cordon("snapshot", "push", make(cordon, "sent"), registry.name)
        cordon("snapshot", "export", "sent", tmp_path / "archive")
        cordon("snapshot", "rm", "sent")
        source = tmp_path / "archive" if how == "import" else registry.name
        remove = ("snapshot", "rm", "got")
        assert_jailed(cordon, SNAPSHOT, "snapshot", how, source, "got", afterwards=remove)


def test_imports_have_the_layers_that_the_policy_requires(cordon, tmp_path):
    root = write_out(tmp_path / "root", [file("motd", b"hello")])
    cordon("snapshot", "export", make(cordon, "sent"), tmp_path / "archive")
    settings = Path(cordon.environment["HOME"], ".config/cordon")
    settings.mkdir(parents=True)
    (settings / "policy.yaml").write_text("jail: {require: [namespaces]}")
    # The limit is that of a new user namespace, and binds nothing outside it.
    script = 'echo 0 >/proc/sys/user/max_user_namespaces; exec "$@"'
    prefix = ["unshare", "--map-root-user", "sh", "-ec", script, "sh"]
    limited = cordon.variant(command=[*prefix, *cordon.command])
    imports = [
        ("image", "import", root, "app"),
        ("snapshot", "import", tmp_path / "archive", "got"),
    ]
    for command in imports:
        assert "requires the jail's namespaces" in limited(*command, status=1).err
    (settings / "policy.yaml").write_text("jail: {accept_weak: true}")
    for command in imports:
        limited(*command)


def test_unpacker_is_given_no_variable(cordon):
    replace(cordon, IMAGE, 'printf "it has [%s]" "$TOKEN$HOME" >&2; exit 1')
    line = cordon.refusal("image", "import", "-", "app", input=b"", env={"TOKEN": "secret"})
    assert "it has []" in line


def test_other_bytes_from_the_decompressor_are_not_stored_under_the_images_id(cordon, tmp_path):
    (tmp_path / "other").write_bytes(tar(file("motd", b"forged")))
    script = f'[ $1 = decompress ] && exec /bin/cat {tmp_path}/other; exec "$real" "$@"'
    replace(cordon, IMAGE, script)
    with mock_registry(Image(tar(file("motd", b"hello")))) as registry:
        result = cordon("image", "pull", registry.name, status=1)
        assert "tampered" in result.err and registry.name not in images(cordon)
    cordon("image", "gc")
    assert not stored(cordon)


@pytest.mark.parametrize(
    ("deed", "cause"),
    [
        (": >snapshot.json", "no place"),
        (": >pack.0000000000000001", "no place"),
        ("/bin/ln -sf image kernel", "no place"),
        ("/bin/chmod u+s kernel", "no place"),
        ("echo more >>kernel", "fails its checksum"),
    ],
)
def test_what_a_snapshots_unpacker_leaves_is_checked(cordon, tmp_path, deed, cause):
    cordon("snapshot", "export", make(cordon, "sent"), tmp_path / "archive")
    replace(cordon, SNAPSHOT, f'"$real" "$@" && cd "$1" && {deed}')
    assert cause in cordon.refusal("snapshot", "import", tmp_path / "archive", "got")
    assert list(cordon.snapshots()) == ["sent"]
