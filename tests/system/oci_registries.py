"""Registries on loopback: Debian's docker-registry, and a mock that can misbehave."""

import contextlib
import hashlib
import http.client
import http.server
import json
import re
import socket
import subprocess
from pathlib import Path

from harness import OWN_HOST, PATIENCE, wait_until
from mock_servers import serve

# `make clients` puts it there.
PROGRAM = Path(__file__).parents[2] / "build/tests/docker-registry"
if OWN_HOST:
    # The emulated arm64 host cannot run that one, and has its own.
    PROGRAM = Path("/usr/bin/docker-registry")
# user:secret
BASIC = "dXNlcjpzZWNyZXQ="
HTPASSWD = "user:$2y$04$yYm/4Zmwx63dfeXkBCABjetRUbShL0mtcahJJULQGUc9Onmk0IIdq\n"


class DockerRegistry:
    def __init__(self, host):
        self.host = host

    def request(self, method, path, body=None, kind="application/octet-stream"):
        headers = {"Content-Type": kind, "Authorization": f"Basic {BASIC}"}
        with contextlib.closing(http.client.HTTPConnection(self.host, timeout=PATIENCE)) as peer:
            peer.request(method, path, body, headers)
            response = peer.getresponse()
            assert response.status in (201, 202), response.read()
            return response.headers

    def push(self, repository, tag, descriptor, read):
        """Sends a manifest or an index, after all that it refers to. `read` takes a digest."""
        data = read(descriptor["digest"])
        document = json.loads(data)
        for manifest in document.get("manifests", []):
            self.push(repository, manifest["digest"], manifest, read)
        for blob in [document["config"], *document["layers"]] if "config" in document else []:
            upload = self.request("POST", f"/v2/{repository}/blobs/uploads/")["Location"]
            self.request("PUT", f"{upload}&digest={blob['digest']}", read(blob["digest"]))
        self.request("PUT", f"/v2/{repository}/manifests/{tag}", data, descriptor["mediaType"])


@contextlib.contextmanager
def docker_registry(directory, private=False):
    configuration = {
        "version": "0.1",
        "storage": {"inmemory": {}},
        "http": {"addr": "127.0.0.1:0", "relativeurls": True},
    }
    if private:
        (directory / "htpasswd").write_text(HTPASSWD)
        configuration["auth"] = {"htpasswd": {"realm": "test", "path": f"{directory}/htpasswd"}}
    path, log = directory / "registry.yaml", directory / "registry.log"
    path.write_text(json.dumps(configuration))
    with (
        log.open("w") as output,
        subprocess.Popen([PROGRAM, "serve", path], stdout=output, stderr=output, env={}) as process,
    ):
        try:
            listening = r"listening on (127\.0\.0\.1:\d+)"
            wait_until(lambda: process.poll() is not None or re.search(listening, log.read_text()))
            assert process.poll() is None, log.read_text()
            yield DockerRegistry(re.search(listening, log.read_text())[1])
        finally:
            process.kill()


class MockHandler(http.server.BaseHTTPRequestHandler):
    """Serves `server.image` under any name, unless `server.intercept(handler)` has answered."""

    def handle(self):
        tls_handshake = b"\x16"
        if self.server.tls or self.connection.recv(1, socket.MSG_PEEK) != tls_handshake:
            super().handle()
        else:
            self.connection.recv(65536)
            self.wfile.write(b"HTTP/1.1 400 Bad Request\r\n\r\n")

    def do_GET(self):
        self.reference = self.path.rsplit("/", 1)[1]
        self.server.seen.append(self)
        if not self.server.intercept(self):
            self.send_blob()

    def do_POST(self):
        self.form = self.rfile.read(int(self.headers["Content-Length"])).decode()
        self.do_GET()

    def reply(self, status, body=b"", stop_after=None, **headers):
        self.send_response(status)
        for name, value in ({"Content_Length": len(body)} | headers).items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(body[:stop_after])
        return True

    def send_blob(self, stop_after=None):
        image = self.server.image
        data = image.blobs.get(self.reference if ":" in self.reference else image.top["digest"])
        if data is None:
            return self.reply(404)
        if "Range" not in self.headers:
            return self.reply(200, data, stop_after)
        start = int(re.fullmatch(r"bytes=(\d+)-", self.headers["Range"])[1])
        extent = f"bytes {start}-{len(data) - 1}/{len(data)}"
        return self.reply(206, data[start:], stop_after, Content_Range=extent)

    def log_message(self, *_):
        pass


class StoringHandler(MockHandler):
    """Takes pushes too, into `server.image`. It checks no digest."""

    protocol_version = "HTTP/1.1"  # which answers "Expect: 100-continue"

    def reply(self, *arguments, **headers):
        return super().reply(*arguments, **headers, Connection="close")

    def do_HEAD(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.reference = re.split("[/=]", self.path)[-1]
        self.server.seen.append(self)
        image = self.server.image
        if self.server.intercept(self):
            pass
        elif self.command == "HEAD":
            self.reply(200 if self.reference in image.blobs else 404)
        elif self.command == "POST":
            self.reply(202, Location="../../upload")
        elif "/manifests/" in self.path:
            image.top = image.add(self.body)
            self.reply(201)
        else:
            image.blobs[self.reference] = self.body
            self.reply(201)

    do_POST = do_PUT = do_HEAD


class Pushed:
    """What a mock registry has been sent."""

    def __init__(self):
        self.blobs, self.top = {}, {"digest": None}

    def add(self, data):
        digest = f"sha256:{hashlib.sha256(data).hexdigest()}"
        self.blobs[digest] = data
        return {"digest": digest, "size": len(data)}


@contextlib.contextmanager
def mock_registry(image, intercept=lambda _: False, tls=None):
    """`seen` has the handler of each request. `name` is one by which to pull the image."""
    with serve(StoringHandler if isinstance(image, Pushed) else MockHandler, tls) as server:
        server.image, server.intercept = image, intercept
        server.host = f"127.0.0.1:{server.port}"
        server.name = f"{server.host}/team/app:1"
        yield server


class Tokens:
    """A token service, and the check of its tokens. Each is good for `uses` requests."""

    def __init__(self, is_authorised=lambda _: True, uses=100):
        self.is_authorised, self.uses = is_authorised, uses
        self.left = {}

    def issue(self, request):
        if not self.is_authorised(request):
            return request.reply(401)
        token = f"token-{len(self.left)}"
        self.left[f"Bearer {token}"] = self.uses
        key = "access_token" if request.command == "POST" else "token"
        return request.reply(200, json.dumps({key: token}).encode())

    def check(self, request):
        if self.left.get(request.headers["Authorization"]):
            self.left[request.headers["Authorization"]] -= 1
            return False
        challenge = (
            f'Bearer error="a, \\"b\\"",realm="http://{self.service.host}/token",service=mock'
        )
        return request.reply(401, WWW_Authenticate=challenge)

    @contextlib.contextmanager
    def guard(self, image, then=lambda _: False):
        with (
            mock_registry(None, self.issue) as self.service,
            mock_registry(image, lambda request: self.check(request) or then(request)) as registry,
        ):
            yield registry


def configure_docker(cordon, **configuration):
    directory = cordon.home.parent / "home/.docker"
    directory.mkdir(exist_ok=True)
    (directory / "config.json").write_text(json.dumps(configuration))
