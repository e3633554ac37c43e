"""`cordon image pull`, from registries on loopback. Nothing here boots a guest."""

import contextlib
import json
import os
import random
import threading
import time
import urllib.parse

import pytest
import zstandard
from harness import OTHER_PLATFORM, PATIENCE, Cordon, Result, read_until, wait_until
from mock_servers import make_tls
from oci_images import Image, Root, file, images, stored, tar
from oci_registries import BASIC, Tokens, configure_docker, docker_registry, mock_registry

BULK = random.Random(0).randbytes(200_000)
LAYERS = [tar(file("bulk", BULK)), tar(file("motd", b"hello"))]
IMAGE = Image(*LAYERS)
FIRST = IMAGE.layers[0]["digest"]


@pytest.fixture
def cordon(tmp_path_factory):
    """With an empty store."""
    return Cordon(tmp_path_factory.mktemp("store"))


def pull(cordon, name, **options):
    result = cordon("image", "pull", name, **options)
    assert result.out == f"{name}\n"
    assert Root(cordon, name).read("bulk") == BULK
    return result


def fail(cordon, name, **options):
    """Returns the last line, which may follow notices."""
    result = cordon("image", "pull", name, status=1, **options)
    assert result.out == "" and name not in images(cordon)
    return result.err.splitlines()[-1]


def ranges(registry):
    return [request.headers["Range"] for request in registry.seen if request.reference == FIRST]


def test_private_docker_registry(cordon, tmp_path):
    foreign = Image(tar(file("bulk", b"foreign")), architecture=OTHER_PLATFORM)
    image = Image(*LAYERS, compress=zstandard.compress).behind_index(foreign)
    with docker_registry(tmp_path, private=True) as registry:
        registry.push("team/app", "1", image.top, image.blobs.get)
        name = f"{registry.host}/team/app"
        assert f"`docker login {registry.host}`" in fail(cordon, f"{name}:1")
        configure_docker(cordon, auths={registry.host: {"username": "user", "password": "wrong"}})
        assert "denies access to team/app" in fail(cordon, f"{name}:1")
        configure_docker(cordon, auths={f"https://{registry.host}/v1/": {"auth": BASIC}})
        assert "has no 2 in team/app (manifest unknown)" in fail(cordon, f"{name}:2")
        assert "pulling" in pull(cordon, f"{name}:1").err
        assert pull(cordon, f"{name}@{image.top['digest']}").err == ""
    listed = images(cordon)[f"{name}:1"]
    assert (listed["id"], listed["digest"]) == (image.config["digest"], image.top["digest"])


def test_anonymous_token_from_a_mirror_of_docker_hub(cordon):
    tokens = Tokens()
    configure_docker(cordon, auths={"https://index.docker.io/v1/": {"auth": BASIC}})
    with tokens.guard(IMAGE) as registry:
        pull(cordon, "python:3.12", env={"CORDON_REGISTRY_MIRROR": f"http://{registry.host}/"})
    assert registry.seen[0].path == "/v2/library/python/manifests/3.12"
    [request] = tokens.service.seen
    query = urllib.parse.parse_qs(request.path.split("?")[1])
    assert query == {"scope": ["repository:library/python:pull"], "service": ["mock"]}
    assert "Authorization" not in request.headers


def test_token_that_expires_during_a_download_is_renewed(cordon):
    def break_off(request):
        return request.reference == FIRST and request.send_blob(stop_after=150_000)

    with Tokens(uses=1).guard(Image(LAYERS[0]), break_off) as registry:
        pull(cordon, registry.name)


@pytest.mark.parametrize(
    ("setting", "answer", "is_authorised"),
    [
        (
            "credsStore",
            {"Username": "user", "Secret": "secret"},
            lambda request: request.headers["Authorization"] == f"Basic {BASIC}",
        ),
        (
            "credHelpers",
            {"Username": "<token>", "Secret": "a&b"},
            lambda request: (
                "grant_type=refresh_token&refresh_token=a%26b" in getattr(request, "form", "")
            ),
        ),
    ],
)
def test_credential_helper(cordon, tmp_path, setting, answer, is_authorised):
    helper = tmp_path / "docker-credential-mock"
    helper.write_text(f"#!/bin/sh\necho $1 $(cat) >>{tmp_path}/asked; echo '{json.dumps(answer)}'")
    helper.chmod(0o755)
    with Tokens(is_authorised).guard(IMAGE) as registry:
        chosen = "mock" if setting == "credsStore" else {registry.host: "mock"}
        (tmp_path / "config.json").write_text(json.dumps({"credsStore": "other", setting: chosen}))
        environment = {"DOCKER_CONFIG": str(tmp_path)}
        result = cordon("image", "pull", registry.name, env=environment, status=1)
        assert "cannot start docker-credential-mock" in result.err and "denies" in result.err
        pull(cordon, registry.name, env=environment | {"PATH": f"{tmp_path}:/usr/bin:/bin"})
    assert (tmp_path / "asked").read_text() == f"get {registry.host}\n"


def test_redirect_to_another_origin_carries_no_credentials(cordon):
    def redirect(request):
        if request.path.startswith("/moved/"):
            return request.reply(307, Location=f"http://{storage.host}/{request.reference}")
        return "/blobs/" in request.path and request.reply(
            302, Location=f"/moved/{request.reference}"
        )

    def demand_login(request):
        return request.reply(401, WWW_Authenticate=f'Bearer realm="http://{storage.host}/token"')

    with mock_registry(IMAGE, demand_login) as storage, Tokens().guard(IMAGE, redirect) as registry:
        configure_docker(cordon, auths={registry.host: {"auth": BASIC}})
        assert "denies access" in fail(cordon, registry.name)
        storage.intercept = lambda _: False
        pull(cordon, registry.name)
    assert {request.reference for request in storage.seen} < IMAGE.blobs.keys()
    assert not any("Authorization" in request.headers for request in storage.seen)


@pytest.mark.parametrize(
    ("location", "cause"),
    [
        # The mock's own socket, by an address that does not count as loopback.
        ("http://[::ffff:127.0.0.1]:{port}/elsewhere", "without HTTPS"),
        ("ftp://127.0.0.1:{port}/elsewhere", "without HTTPS"),
        ("/again", "redirects more than 10 times"),
    ],
)
def test_bad_redirect(cordon, location, cause):
    def redirect(request):
        return request.reply(302, Location=location.format(port=request.server.port))

    with mock_registry(IMAGE, redirect) as registry:
        assert cause in fail(cordon, registry.name)
    assert "elsewhere" not in {request.reference for request in registry.seen}


def test_certificate_is_checked(cordon, tmp_path):
    tls, certificate = make_tls(tmp_path, [])
    with mock_registry(IMAGE, tls=tls) as registry:
        assert "SSL_CERT_FILE" in fail(cordon, registry.name)
        assert registry.connections == 1
        pull(cordon, registry.name, env={"SSL_CERT_FILE": str(certificate)})


def test_retry_after_is_honoured(cordon):
    times = []

    def throttle(request):
        times.append(time.monotonic())
        if len(times) == 1:
            return request.reply(503)
        return len(times) == 2 and request.reply(429, Retry_After=2)

    with mock_registry(IMAGE, throttle) as registry:
        assert "429, too many requests; trying again in 2.0 s" in pull(cordon, registry.name).err
    assert times[2] - times[1] >= 2
    with mock_registry(IMAGE, lambda request: request.reply(429, Retry_After=3600)) as registry:
        assert "pause of 3600 s; try again later" in fail(cordon, registry.name)
    assert len(registry.seen) == 1


@pytest.mark.parametrize("honours_ranges", [True, False])
def test_broken_download_is_resumed(cordon, honours_ranges):
    def break_off(request):
        if request.reference != FIRST:
            return False
        if "Range" not in request.headers:
            return request.send_blob(stop_after=120_000)
        return not honours_ranges and request.reply(200, IMAGE.blobs[FIRST])

    with mock_registry(IMAGE, break_off) as registry:
        pull(cordon, registry.name)
    assert ranges(registry) == [None, "bytes=120000-"]


@contextlib.contextmanager
def stalling_registry():
    """Stops in the middle of its first answer for the first layer, until `release` is set."""

    def stall(request):
        if request.reference != FIRST or registry.release.is_set():
            return False
        request.send_blob(stop_after=120_000)
        registry.release.wait(PATIENCE)
        request.wfile.write(IMAGE.blobs[FIRST][120_000:])
        return True

    with mock_registry(IMAGE, stall) as registry:
        registry.release = threading.Event()
        try:
            yield registry
        finally:
            registry.release.set()


def await_partial(cordon):
    partial = cordon.home / f"images/blobs/{FIRST}.part"
    wait_until(lambda: partial.exists() and partial.stat().st_size == 120_000)
    return partial


@pytest.mark.parametrize("afterwards", ["resumed", "damaged", "collected"])
def test_killed_pull(cordon, afterwards):
    with stalling_registry() as registry:
        with cordon.start("image", "pull", registry.name):
            partial = await_partial(cordon)
        registry.release.set()
        assert registry.name not in images(cordon)
        if afterwards == "damaged":
            partial.write_bytes(bytes(120_000))
        if afterwards == "collected":
            cordon("image", "gc")
            assert not stored(cordon)
        pull(cordon, registry.name)
    resumed = "bytes=120000-"
    expected = {"resumed": [resumed], "damaged": [resumed, None], "collected": [None]}
    assert ranges(registry)[1:] == expected[afterwards]


def test_concurrent_pulls_and_gc_share_one_download(cordon):
    with stalling_registry() as registry, contextlib.ExitStack() as stack:
        names = [f"{registry.host}/app:{tag}" for tag in (1, 1, 2)]
        pulls = [stack.enter_context(cordon.start("image", "pull", name)) for name in names]
        for process in pulls:
            assert b"pulling" in read_until(process.stderr)
        await_partial(cordon)
        collector = stack.enter_context(cordon.start("image", "gc"))
        assert b"waiting" in read_until(collector.stderr)
        registry.release.set()
        assert [Result.of(process).status for process in (*pulls, collector)] == [0] * 4
    assert ranges(registry) == [None]
    assert {Root(cordon, name).read("bulk") for name in names} == {BULK}
    assert sorted(path.split("/")[0] for path in stored(cordon)) == [
        *["blobs"] * 2,
        *["names"] * 2,
        "roots",
    ]


def test_layers_come_in_parallel_with_a_progress_bar(cordon):
    both_asked, bar_seen = threading.Barrier(2, timeout=PATIENCE), threading.Event()

    def meet(request):
        if request.reference in (layer["digest"] for layer in IMAGE.layers):
            both_asked.wait()
            bar_seen.wait(PATIENCE)

    ours, theirs = os.openpty()
    with (
        open(ours, "rb", buffering=0) as terminal,
        open(theirs, "wb") as errors,
        mock_registry(IMAGE, meet) as registry,
        cordon.start("image", "pull", registry.name, stderr=errors) as process,
    ):
        read_until(terminal, b"downloading [    ")
        bar_seen.set()
        read_until(terminal, b"unpacking [" + b"#" * 24)
        assert Result.of(process).status == 0 and not both_asked.broken


def test_moved_tag_fetches_only_its_new_layer(cordon):
    with mock_registry(IMAGE) as registry:
        pull(cordon, registry.name)
        registry.image = Image(*LAYERS, tar(file("motd", b"newer")))
        pull(cordon, registry.name)
    assert ranges(registry) == [None] and Root(cordon, registry.name).read("motd") == b"newer"
    assert cordon.json("image", "gc")["files"] == 1
    cordon("image", "rm", registry.name)
    assert not stored(cordon)


@pytest.mark.parametrize("part", ["index", "manifest", "configuration", "layer"])
def test_every_digest_is_verified(cordon, part):
    image = Image(*LAYERS)
    parts = {"manifest": image.top, "configuration": image.config, "layer": image.layers[0]}
    parts["index"] = image.behind_index().top
    victim = parts[part]["digest"]
    image.blobs[victim] = image.blobs[victim][:-1] + b"?"
    with mock_registry(image) as registry:
        line = fail(cordon, f"{registry.host}/app@{image.top['digest']}")
    assert f"should have the digest {victim}" in line
    assert not any(victim in path for path in stored(cordon))


def test_sizes_are_bounded(cordon):
    def overrun(request):
        return request.reference == FIRST and request.reply(200, bytes(1 << 20))

    with mock_registry(IMAGE, overrun) as registry:
        assert "limit of 64K" in fail(cordon, registry.name, env={"CORDON_IMAGE_LIMIT": "64K"})
        assert not ranges(registry)
        assert "sends more than" in fail(cordon, registry.name)
    with mock_registry(IMAGE, lambda request: request.reply(200, bytes(5 << 20))) as registry:
        assert "sends more than" in fail(cordon, registry.name)
