"""`cordon snapshot push` and `pull`. Most snapshots here are made up, and boot no guest."""

import contextlib
import json
import os
import random
import struct
import threading
import urllib.parse

import pytest
import xxhash
import zstandard
from harness import BINARY, OTHER_PLATFORM, PATIENCE, PLATFORM, TINY, Cordon, Result, read_until
from mock_servers import make_tls
from oci_images import Image, file, tar
from oci_registries import BASIC, Pushed, Tokens, configure_docker, docker_registry, mock_registry

START, FILE, DATA, END = 1, 2, 3, 4
BLOCK, DATA_OFFSET, DISK = 4096, 65536, 1 << 30
TITLE = "org.opencontainers.image.title"


def text(string):
    return struct.pack("<I", len(string) + 1) + string.encode() + b"\0"


def pack(records):
    stream = b"".join(struct.pack("<II", kind, len(body)) + body for kind, body in records)
    return zstandard.compress(stream + struct.pack("<II", END, 0))


class Plain:
    def __init__(self, data):
        self.size = self.bytes = len(data)
        self.pieces = [(0, data)]
        self.checksum = xxhash.xxh3_64_hexdigest(data)

    def records(self, name):
        yield FILE, text(name) + struct.pack("<Q", self.size)
        yield from ((DATA, struct.pack("<Q", offset) + data) for offset, data in self.pieces)


class Layer(Plain):
    """With one extent, at block 1000. `litter` is in a block that the index does not list."""

    def __init__(self, data, litter=b""):
        blocks = DISK // BLOCK
        index = struct.pack("<III", 1000, len(data) // BLOCK, 1)
        summed = xxhash.xxh3_64_intdigest(index)
        header = struct.pack("<8sIIQQQ", b"CORDONLY", 1, 1, blocks, 1, summed)
        header += struct.pack("<Q", xxhash.xxh3_64_intdigest(header))
        self.size, self.bytes = DATA_OFFSET + DISK + blocks // 4 + len(index), len(data)
        self.pieces = [
            (0, header),
            *([(DATA_OFFSET, litter)] if litter else []),
            (DATA_OFFSET + 1000 * BLOCK, data),
            (self.size - len(index), index),
        ]
        self.checksum = xxhash.xxh3_64_hexdigest(data, summed)


def noise(seed, size=4 * BLOCK):
    return random.Random(seed).randbytes(size)


FIRST = {
    "kernel": Plain(noise("kernel")),
    "image": Plain(noise("image", 200_000)),
    "disk.000000000": Layer(noise("blank")),
    "branch.000000000": Layer(noise("blank")),
    "memory.000000001": Layer(noise("memory") + bytes(56 * BLOCK)),
    "machine.000000001": Plain(b"first"),
}
NEW = {"machine.000000002": Plain(b"second"), "memory.000000002": Layer(noise("more"))}
SECOND = {name: part for name, part in FIRST.items() if "machine" not in name} | NEW


def make(cordon, name, files=FIRST):
    listed = {key: {"checksum": part.checksum, "bytes": part.bytes} for key, part in files.items()}
    manifest = {"format": 1, "name": name, "id": "0", "sandbox": "source", "created": len(files)}
    manifest |= {"architecture": PLATFORM, "image": "tiny", "mode": "none", "files": listed}
    manifest |= {"cpus": 1, "memory": DISK, "disk": DISK}
    start = text("CORDONEX") + struct.pack("<I", 1) + text(json.dumps(manifest))
    records = [record for key, part in files.items() for record in part.records(key)]
    cordon("snapshot", "import", "-", input=pack([(START, start), *records]))
    return name


@pytest.fixture
def sender(tmp_path_factory):
    cordon = Cordon(tmp_path_factory.mktemp("sender"))
    make(cordon, "first")
    return cordon


@pytest.fixture
def receiver(tmp_path_factory):
    return Cordon(tmp_path_factory.mktemp("receiver"))


@pytest.fixture
def mock(sender):
    """A registry that has the first snapshot."""
    with mock_registry(Pushed()) as registry:
        sender("snapshot", "push", "first", registry.name)
        registry.seen.clear()
        yield registry


def fail(cordon, *arguments, **options):
    """Returns the last line, which may follow notices."""
    before = cordon.snapshots()
    result = cordon("snapshot", *arguments, status=1, **options)
    assert result.out == "" and cordon.snapshots() == before
    assert not list(cordon.home.glob("staging/*"))
    return result.err.splitlines()[-1]


def blob_of(registry, name):
    manifest = json.loads(registry.image.blobs[registry.image.top["digest"]])
    return next(layer for layer in manifest["layers"] if layer["annotations"][TITLE] == name)


def test_only_what_is_new_is_moved(sender, receiver, tmp_path):
    with docker_registry(tmp_path, private=True) as registry:
        name = f"{registry.host}/team/app"
        assert f"`docker login {registry.host}`" in fail(sender, "push", "first", name)
        for cordon in sender, receiver:
            configure_docker(cordon, auths={registry.host: {"auth": BASIC}})
        # The two blank disks are one blob.
        distinct = sorted(FIRST.keys() - {"disk.000000000"})
        pushed = sender.json("snapshot", "push", "first", name)
        assert (pushed["reference"], pushed["transferred"]) == (f"{name}:latest", distinct)
        assert pushed["bytes"] < 300_000
        pulled = receiver.json("snapshot", "pull", name)
        assert pulled == pushed | {"name": f"app-{pushed['digest'][7:19]}"}
        memory = receiver.home / "snapshots" / pulled["name"] / "memory.000000001"
        assert memory.stat().st_size > DISK and memory.stat().st_blocks * 512 < 32 * BLOCK
        assert receiver.json("snapshot", "pull", name)["transferred"] == []

        make(sender, "second", SECOND)
        assert sender.json("snapshot", "push", "second", name)["transferred"] == sorted(NEW)
        assert receiver.json("snapshot", "pull", name, "two")["transferred"] == sorted(NEW)
        assert memory.samefile(receiver.home / "snapshots/two" / memory.name)
        assert "exists" in fail(receiver, "pull", f"{name}@{pushed['digest']}", "two")
        assert "has no 9 in team/app" in fail(receiver, "pull", f"{name}:9")

        # Another repository mounts the blobs, and a copy is the same artifact as its original.
        moved = receiver.json("snapshot", "push", pulled["name"], f"{registry.host}/other:1")
        assert (moved["digest"], moved["transferred"]) == (pushed["digest"], [])
        pinned = sender("snapshot", "push", "first", f"{name}:1").out.strip()
        assert pinned == f"{name}:1@{pushed['digest']}"
        assert receiver("snapshot", "pull", pinned, "one").out == "one\n"
    assert receiver("snapshot", "pull", pinned, "one").out == "one\n"
    assert receiver.snapshots()["one"]["digest"] == pushed["digest"]
    receiver("snapshot", "rm", pulled["name"], "one")
    receiver("snapshot", "export", "two", "-")


def test_an_update_needs_room_only_for_what_is_new(sender, receiver, mock, tmp_path):
    large = {f"disk.00000000{at}": Layer(noise(at, 60 * BLOCK)) for at in range(1, 9)}
    for tag, files in ("a", FIRST), ("b", SECOND):
        sender("snapshot", "push", make(sender, tag, files | large), f"{mock.host}/team/app:{tag}")
    script = f"""mount -t tmpfs -o size=4M,mode=700 small {tmp_path}
        for tag in a b; do "$@" snapshot pull {mock.host}/team/app:$tag $tag; done"""
    cramped = receiver.variant(command=["unshare", "-Urm", "sh", "-ec", script, "-", BINARY])
    assert cramped(env={"CORDON_HOME": str(tmp_path / "state")}).out == "a\nb\n"


def test_discarded_blocks_are_not_sent(receiver, mock):
    littered = FIRST | {"disk.000000000": Layer(noise("blank"), litter=b"deleted")}
    top = mock.image.top
    assert not receiver.json("snapshot", "push", make(receiver, "x", littered), mock.name)[
        "transferred"
    ]
    assert mock.image.top == top


def test_damaged_file_is_neither_sent_nor_shared(sender, receiver, mock):
    receiver("snapshot", "pull", mock.name, "first")
    kernel = receiver.home / "snapshots/first/kernel"
    times = kernel.stat()
    with kernel.open("r+b") as damaged:
        damaged.write(b"rot")
    os.utime(kernel, ns=(times.st_atime_ns, times.st_mtime_ns))
    assert "kernel fails its checksum" in fail(receiver, "push", "first", mock.name)
    assert receiver.json("snapshot", "pull", mock.name, "again")["transferred"] == ["kernel"]


@pytest.mark.parametrize("reference", ["app", "team/app:1", "127.0.0.1:1/App", ""])
def test_reference_must_name_its_registry(receiver, reference):
    assert "like registry.example/team/name:tag" in fail(receiver, "pull", reference)


def test_wrong_operands(sender, mock):
    assert "does not name a snapshot in a registry" in fail(sender, "push", "first", "127.0.0.1")
    assert "no snapshot named" in fail(sender, "push", "absent", mock.name)
    assert "give a tag" in fail(sender, "push", "first", f"{mock.name}@sha256:{'0' * 64}")
    assert "not a valid name" in fail(sender, "pull", mock.name, "../up")
    assert not mock.seen
    assert "`cordon snapshot pull`" in sender("image", "pull", mock.name, status=1).err
    mock.image = Image(tar(file("motd", b"hello")))
    assert "`cordon image pull`" in fail(sender, "pull", mock.name)


def test_tokens_that_expire_and_storage_elsewhere(sender, receiver):
    def send_elsewhere(request):
        location = f"http://{storage.host}/upload?signed=1"
        return request.command == "POST" and request.reply(202, Location=location)

    tokens = Tokens(lambda request: request.headers["Authorization"] == f"Basic {BASIC}", uses=3)
    pushed = Pushed()
    with mock_registry(pushed) as storage, tokens.guard(pushed, send_elsewhere) as registry:
        for cordon in sender, receiver:
            configure_docker(cordon, auths={registry.host: {"auth": BASIC}})
        sender("snapshot", "push", "first", registry.name)
        receiver("snapshot", "pull", registry.name)
    scopes = [urllib.parse.parse_qs(asked.path.split("?")[1]) for asked in tokens.service.seen]
    assert scopes[0]["scope"] == ["repository:team/app:pull,push"]
    assert scopes[-1]["scope"] == ["repository:team/app:pull"]
    assert len(storage.seen) == len(FIRST)
    assert not any("Authorization" in request.headers for request in storage.seen)


def test_certificate_is_checked(sender, receiver, tmp_path):
    tls, certificate = make_tls(tmp_path, [])
    trust = {"SSL_CERT_FILE": str(certificate)}
    with mock_registry(Pushed(), tls=tls) as registry:
        assert "SSL_CERT_FILE" in fail(sender, "push", "first", registry.name)
        sender("snapshot", "push", "first", registry.name, env=trust)
        assert "SSL_CERT_FILE" in fail(receiver, "pull", registry.name)
        receiver("snapshot", "pull", registry.name, env=trust)


def test_upload_that_breaks_off_is_begun_again(sender, receiver):
    answers = [503, 404]

    def break_off(request):
        return len(request.body) > 100_000 and answers and request.reply(answers.pop(0))

    with mock_registry(Pushed(), break_off) as registry:
        assert "trying again" in sender("snapshot", "push", "first", registry.name).err
        registry.intercept = lambda _: False
        receiver("snapshot", "pull", registry.name)
    assert not answers


@pytest.mark.parametrize(
    ("method", "status", "headers", "cause"),
    [
        ("POST", 202, {}, "does not say where"),
        ("POST", 202, {"Location": "ftp://127.0.0.1:{port}/"}, "without HTTPS"),
        ("POST", 405, {}, "answers 405"),
        ("PUT", 413, {}, "answers 413"),
        ("PUT", 404, {}, "answers 404"),
    ],
)
def test_refused_push_moves_no_tag(sender, mock, method, status, headers, cause):
    headers = {name: value.format(port=mock.port) for name, value in headers.items()}
    top = mock.image.top
    mock.intercept = lambda request: request.command == method and request.reply(status, **headers)
    assert cause in fail(sender, "push", make(sender, "second", SECOND), mock.name)
    assert mock.image.top == top


class Forgery:
    """The artifact in a mock registry, to be changed and then given digests that pass."""

    def __init__(self, pushed):
        self.pushed = pushed
        self.manifest = json.loads(pushed.blobs[pushed.top["digest"]])
        self.config = json.loads(pushed.blobs[self.manifest["config"]["digest"]])
        self.layers = {layer["annotations"][TITLE]: layer for layer in self.manifest["layers"]}

    def replace(self, name, data):
        self.layers[name].update(self.pushed.add(data))

    def rename(self, name):
        self.layers["kernel"]["annotations"][TITLE] = name
        self.config["files"][name] = self.config["files"].pop("kernel")

    def seal(self):
        compact = json.dumps(self.config, separators=(",", ":"))
        self.manifest["config"].update(self.pushed.add(compact.encode()))
        self.pushed.top = self.pushed.add(json.dumps(self.manifest).encode())


FORGERIES = {
    "newer": (
        lambda it: it.manifest["config"].update(mediaType="application/vnd.cordon.snapshot.v2"),
        "upgrade Cordon",
    ),
    "other architecture": (lambda it: it.config.update(architecture=OTHER_PLATFORM), "saved on"),
    "no description": (lambda it: setattr(it, "config", []), "damaged"),
    "missing layer": (lambda it: it.manifest["layers"].pop(), "disagree"),
    "file is a path": (lambda it: it.rename("../up"), "no place"),
    "file is a record": (lambda it: it.rename("registry.json"), "no place"),
    "file has an escape": (lambda it: it.rename("\x1b[2J"), "lists a file that has no place"),
    "digest is a path": (lambda it: it.layers["kernel"].update(digest="../up"), "valid digest"),
    "longer than stated": (lambda it: it.layers["kernel"].update(size=9), "sends more"),
    "endless blob": (lambda it: it.layers["kernel"].update(size=1 << 62), "free space"),
    "endless file": (lambda it: it.config["files"]["image"].update(bytes=1 << 41), "make room"),
    "description that swells": (
        lambda it: it.config.update(deny=[[255] + [1] * 1_950_000]),
        "over 16 MiB",
    ),
    "not records": (lambda it: it.replace("kernel", b"plain text" * 9), "not a Cordon snapshot"),
    "empty part": (lambda it: it.replace("kernel", pack([])), "should have"),
    "other contents": (
        lambda it: it.replace("kernel", pack(Plain(b"other").records(""))),
        "kernel fails its checksum",
    ),
    "tampered blob": (
        lambda it: it.pushed.blobs.update({it.layers["image"]["digest"]: b"short"}),
        "tampered",
    ),
}


@pytest.mark.parametrize("case", FORGERIES)
def test_forged_artifact_is_refused(receiver, mock, case):
    forge, cause = FORGERIES[case]
    forgery = Forgery(mock.image)
    forge(forgery)
    forgery.seal()
    assert cause in fail(receiver, "pull", mock.name)
    assert not list(receiver.home.rglob("up"))


def test_artifact_cannot_grant_itself_anything(receiver, mock, tmp_path):
    forgery = Forgery(mock.image)
    mount = {"host": str(tmp_path), "guest": "/loot", "writable": True}
    forgery.config.update(mode="rw", workspace=str(tmp_path), mounts=[mount], name="chosen")
    forgery.seal()
    receiver("snapshot", "pull", mock.name, "greedy")
    [(name, pulled)] = receiver.snapshots().items()
    assert (name, pulled["workspace"], pulled["mounts"]) == ("greedy", None, [])


def test_digest_is_verified_and_an_index_is_followed(receiver, mock):
    platforms = [{"os": "linux", "architecture": name} for name in (OTHER_PLATFORM, PLATFORM)]
    entries = [mock.image.add(b"{}"), mock.image.top]
    index = {"manifests": [{**entries[at], "platform": platforms[at]} for at in range(2)]}
    digest = mock.image.add(json.dumps(index).encode())["digest"]
    receiver("snapshot", "pull", f"{mock.name}@{digest}")
    mock.image.blobs[digest] += b" "
    assert "tampered" in fail(receiver, "pull", f"{mock.name}@{digest}", "other")


@contextlib.contextmanager
def stalled(registry):
    """Until the block ends, holds back the end of the image."""
    release, image = threading.Event(), blob_of(registry, "image")["digest"]

    def stall(request):
        if request.reference != image:
            return False
        request.send_blob(stop_after=120_000)
        release.wait(PATIENCE)
        request.wfile.write(registry.image.blobs[image][120_000:])
        return True

    registry.intercept = stall
    try:
        yield
    finally:
        release.set()


def test_killed_pull_shows_progress_and_leaves_only_rubbish(receiver, mock):
    ours, theirs = os.openpty()
    with (
        open(ours, "rb", buffering=0) as terminal,
        open(theirs, "wb") as errors,
        stalled(mock),
        receiver.start("snapshot", "pull", mock.name, stderr=errors),
    ):
        read_until(terminal, b"image [#")
    assert not receiver.snapshots()
    assert receiver.json("gc")["leftovers"] == 1
    assert not [path for path in receiver.home.rglob("*") if path.is_file()]


def test_concurrent_pulls_both_succeed(receiver, mock):
    with contextlib.ExitStack() as stack:
        with stalled(mock):
            command = ("snapshot", "pull", mock.name)
            pulls = [stack.enter_context(receiver.start(*command)) for _ in range(2)]
            for process in pulls:
                read_until(process.stderr, b"fetching image")
            receiver("gc")
        results = {(result.status, result.out) for result in map(Result.of, pulls)}
    [name] = receiver.snapshots()
    assert results == {(0, f"{name}\n")}


def test_copy_for_a_pool_follows_its_tag_and_outlasts_the_registry(sender, receiver):
    helper = receiver.variant(command=[BINARY.parent / "lib/cordon/cordon-image"])

    def provide(status=0):
        return helper("snapshot", "provide", registry.name, status=status).out.splitlines()

    with mock_registry(Pushed()) as registry:
        sender("snapshot", "push", "first", registry.name)
        old = provide()[-1]
        receiver("snapshot", "push", old[1:], f"{registry.host}/team/app:other")
        assert provide() == [old]
        # The user's own, though its name and its record are much like a copy's.
        receiver("snapshot", "pull", registry.name, "pool.mine")
        sender("snapshot", "push", make(sender, "second", SECOND), registry.name)
        registry.intercept = lambda request: (
            "/blobs/" in request.path and request.reply(503, **{"Retry-After": "999"})
        )
        notice, result = provide()
        assert "its last copy is used" in notice and result == old
        registry.intercept = lambda _: False
        *notices, new = provide()
        assert new != old and len(notices) == len(NEW)
        assert receiver.snapshots().keys() == {"pool.mine", new[1:]}
        registry.intercept = lambda request: request.reply(404)
        assert "has no 1 in team/app" in provide(status=1)[-1]
    notice, result = provide()
    assert "its last copy is used" in notice and result == new


def test_second_generation_of_a_guest_with_a_pinned_project(cordon, receiver, workspace, tmp_path):
    (workspace / "file").write_text("frozen\n")
    flags = ["--mode", "copy", "--workspace", workspace, "-e", "TOKEN=private-value"]
    with docker_registry(tmp_path) as registry:
        name = f"{registry.host}/app"
        with cordon.tidying():
            sandbox = cordon.create(*TINY, *flags)
            sandbox.shell("echo disk >/var/tmp/file; echo memory >/dev/shm/file; echo branch >new")
            assert "the variables" in cordon("snapshot", "push", sandbox.snapshot(), name).err
            first = receiver.json("snapshot", "pull", name)
            sandbox.shell("echo later >>/dev/shm/file")
            pushed = cordon.json("snapshot", "push", sandbox.snapshot(), name)
        pulled = receiver.json("snapshot", "pull", name, "second")
    assert pushed["transferred"] == pulled["transferred"]
    assert {"kernel", "image", "base"} <= set(first["transferred"]) - set(pulled["transferred"])
    assert pulled["transferred_bytes"] < first["transferred_bytes"] / 4
    assert "private-" not in (receiver.home / "snapshots/second/snapshot.json").read_text()
    receiver("snapshot", "rm", first["name"])
    receiver("gc")
    # It goes back to where a host is running already.
    cordon("snapshot", "import", "-", input=receiver("snapshot", "export", "second", "-").data)
    clone = cordon.create("--from", "second")
    script = "cat /var/tmp/file /dev/shm/file file new; echo ${TOKEN-unset}"
    assert clone.shell(script) == "disk\nmemory\nlater\nfrozen\nbranch\nunset\n"
