"""`cordon serve`, as one of its clients sees it."""

import contextlib
import http.client
import io
import json
import struct
import subprocess
import urllib.parse
from base64 import b64decode

from product import PATIENCE, require, wait_until


@contextlib.contextmanager
def running(cordon, configuration):
    """Yields a service whose pool, `base`, is full."""
    path = cordon.stage / "service.yaml"
    path.write_text(json.dumps(configuration))
    key = json.loads(cordon("key", "add", "--json", "--max-sandboxes", 1000))["key"]
    with (
        open(cordon.stage / "service.log", "wb") as log,
        cordon.start(
            *("serve", "--config", path, "--listen", "127.0.0.1:0"),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=log,
            text=True,
        ) as process,
    ):
        try:
            line = next((line for line in process.stdout if line.startswith("E2B_API_URL=")), None)
            require(
                line, f"the service did not start: {(cordon.stage / 'service.log').read_text()}"
            )
            service = Service(process, urllib.parse.urlsplit(line.strip().split("=")[1]).port, key)
            service.await_full_pool()
            yield service
        finally:
            process.terminate()
            process.wait(PATIENCE)


class Service:
    def __init__(self, process, port, key):
        self.process = process
        self.port = port
        self.key = key

    def request(self, method, path, body=None, headers=None):
        headers = {"X-API-Key": self.key, "Content-Type": "application/json"} | (headers or {})
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE)
        with contextlib.closing(connection):
            connection.request(method, path, body, headers)
            response = connection.getresponse()
            data = response.read()
        require(response.status < 300, f"{method} {path}: {response.status}: {data[:300]}")
        return data

    def pool(self):
        [pool] = json.loads(self.request("GET", "/cordon/v1/pools"))["pools"]
        require(pool["state"] != "failed", f"the pool failed: {pool.get('error')}")
        return pool

    def await_full_pool(self):
        def is_full():
            pool = self.pool()
            return pool["state"] == "ready" and pool["ready"] >= pool["minimum"]

        wait_until(is_full, "the pool to fill", 0.5)

    def claim(self, **options):
        body = json.dumps({"templateID": "base", "timeout": 3600} | options)
        return json.loads(self.request("POST", "/v2/sandboxes", body))

    def kill(self, sandbox):
        self.request("DELETE", f"/sandboxes/{sandbox['sandboxID']}")

    def echo(self, sandbox, shell):
        """Has `shell`, a command line, print a word, and checks the word and the status."""
        output = output_of(self.request(*command_request(sandbox, [*shell, "echo done"])))
        require(output == b"done\n", f"a command printed {output}")


def guest_headers(sandbox, content_type):
    return {
        "E2b-Sandbox-Id": sandbox["sandboxID"],
        "E2b-Sandbox-Port": "49983",
        "X-Access-Token": sandbox["envdAccessToken"],
        "Content-Type": content_type,
    }


def command_request(sandbox, command):
    message = json.dumps({"process": {"cmd": command[0], "args": command[1:]}}).encode()
    body = struct.pack(">BI", 0, len(message)) + message
    return (
        "POST",
        "/process.Process/Start",
        body,
        guest_headers(sandbox, "application/connect+json"),
    )


def output_of(stream):
    """The stdout of a command, which must have succeeded."""
    events = list(events_of(stream))
    statuses = [event["end"].get("exitCode", 0) for event in events if "end" in event]
    require(statuses == [0], f"a command failed: {events[-3:]}")
    return b"".join(b64decode(event.get("data", {}).get("stdout", "")) for event in events)


def events_of(stream):
    source = io.BytesIO(stream)
    while head := source.read(5):
        yield json.loads(source.read(struct.unpack(">BI", head)[1])).get("event", {})
