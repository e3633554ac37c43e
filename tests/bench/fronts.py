"""The same operations through each front end, and on the host with no sandbox.

Each method returns its cost and its result. A front end lacks the methods that it does not offer.
`files` is a directory of the host, and arrives in the workspace under its own name.
"""

import contextlib
import http.client
import io
import json
import select
import socket
import subprocess
import time
import types

import service
from product import Hang, milliseconds_since, require, running

MEMORY = "256M"


def contents_of(directory):
    return {
        str(path.relative_to(directory)): path.read_bytes() for path in directory.rglob("*.txt")
    }


def in_total(results):
    """Joins the costs and the texts of several requests."""
    costs, texts = zip(*results, strict=True)
    return sum(costs), b"".join(texts)


def each_file(files, fetch):
    fetched = {name: fetch(f"/workspace/{files.name}/{name}") for name in contents_of(files)}
    return sum(cost for cost, _ in fetched.values()), {n: text for n, (_, text) in fetched.items()}


class Front(contextlib.ExitStack):
    """Entering it starts a sandbox with a branch of `workspace`, and with the file `policy`."""

    cuts_long_texts = False

    def __init__(self, cordon, workspace, policy):
        super().__init__()
        self.cordon, self.workspace, self.policy = cordon, workspace, policy
        self.flags = ("--name", "box", "--memory", MEMORY, "--workspace", workspace)
        self.flags += ("--policy", policy)

    def start(self):
        pass

    def program(self, *command):
        return self.cordon.time_program(command, cwd=self.workspace)

    def await_data(self, source):
        if not select.select([source], [], [], self.cordon.patience)[0]:
            raise Hang("gave up waiting for an answer")


class Host(Front):
    """The floor. Its guest is a copy of the workspace, and its pause a copy of the memory."""

    def start(self):
        self.program("cp", "-al", ".", "../guest")
        self.project, self.workspace = self.workspace, self.workspace.with_name("guest")

    def run(self, script):
        return self.program("sh", "-c", script)

    def copy_in(self, files):
        self.name = files.name
        return self.program("cp", "-r", files, ".")

    def copy_out(self, files):
        back = files.with_name("back")
        return self.program("cp", "-r", files.name, back)[0], contents_of(back)

    def diff(self):
        self.program("git", "add", "--intent-to-add", self.name)
        return self.program("git", "diff", self.name)

    def apply(self):
        return self.program("cp", "-r", self.name, self.project)

    def sync(self):
        return self.program("cp", "-r", self.project / self.name, ".")

    def import_image(self, files):
        image = files.with_name("image")
        cost, _ = self.program(
            "mke2fs", "-qt", "ext4", "-O", "^has_journal", "-d", files, image, "32M"
        )
        return cost, image.read_bytes()

    def pause(self):
        return self.program("cp", "/dev/shm/memory", "saved")

    def resume(self):
        return self.program("cp", "saved", "/dev/shm/memory")


class CommandLine(Front):
    def start(self):
        self.cordon("create", *self.flags)

    def run(self, script):
        return self.cordon.time("exec", "box", "--", "sh", "-c", script)

    def copy_in(self, files):
        return self.cordon.time("cp", files, f"box:/workspace/{files.name}")

    def copy_out(self, files):
        back = files.with_name("back")
        return self.cordon.time("cp", f"box:/workspace/{files.name}", back)[0], contents_of(back)

    def diff(self):
        return self.cordon.time("diff", "box")

    def apply(self):
        return self.cordon.time("apply", "box")

    def sync(self):
        return self.cordon.time("sync", "box")

    def import_image(self, files):
        before = set(self.cordon.home.rglob("*"))
        cost, _ = self.cordon.time("image", "import", files, "imported")
        added = (path for path in set(self.cordon.home.rglob("*")) - before if path.is_file())
        image = max(added, key=lambda path: path.stat().st_size).read_bytes()
        self.cordon("image", "rm", "imported")
        return cost, image

    def pause(self):
        return self.cordon.time("pause", "box")

    def resume(self):
        return self.cordon.time("resume", "box")


class Service(Front):
    def start(self):
        pool = {"memory": MEMORY, "policy": str(self.policy), "minimum": 0}
        configuration = {"pools": {"base": pool}, "workspace_roots": [str(self.workspace)]}
        self.server = self.enter_context(service.running(self.cordon, configuration))
        # It would wait long for a request to a guest that hangs.
        self.callback(self.server.process.kill)
        self.sandbox = self.server.claim(metadata={"cordon.workspace": str(self.workspace)})
        self.path = f"/sandboxes/{self.sandbox['sandboxID']}"

    def request(self, method, path, body=b"", headers=None):
        """Python's HTTP would cost more than many an answer, so it is left out of the count."""
        headers = headers or {"X-API-Key": self.server.key, "Content-Type": "application/json"}
        headers |= {"Host": "localhost", "Connection": "close", "Content-Length": len(body)}
        lines = [f"{method} {path} HTTP/1.1", *(f"{n}: {value}" for n, value in headers.items())]
        message, pieces = "\r\n".join([*lines, "", ""]).encode() + body, []
        with socket.socket() as connection:
            started = time.perf_counter()
            connection.connect(("127.0.0.1", self.server.port))
            connection.sendall(message)
            while not pieces or pieces[-1]:
                self.await_data(connection)
                pieces.append(connection.recv(1 << 16))
            cost = milliseconds_since(started)
        received = types.SimpleNamespace(makefile=lambda _: io.BytesIO(b"".join(pieces)))
        response = http.client.HTTPResponse(received)
        response.begin()
        data = response.read()
        require(response.status < 300, f"{method} {path}: {response.status}: {data[:300]}")
        return cost, data

    def run(self, script):
        cost, stream = self.request(*service.command_request(self.sandbox, ["sh", "-c", script]))
        return cost, service.output_of(stream)

    def copy_in(self, files):
        part = '--next\r\nContent-Disposition: form-data; name="file"; filename="{}"\r\n\r\n'
        body = b"".join(
            part.format(f"/workspace/{files.name}/{name}").encode() + text + b"\r\n"
            for name, text in contents_of(files).items()
        )
        headers = service.guest_headers(self.sandbox, "multipart/form-data; boundary=next")
        return self.request("POST", "/files", body + b"--next--\r\n", headers)

    def copy_out(self, files):
        headers = service.guest_headers(self.sandbox, "text/plain")
        return each_file(
            files, lambda path: self.request("GET", f"/files?path={path}", b"", headers)
        )

    def diff(self):
        return self.request("GET", f"/cordon/v1{self.path}/diff")

    def apply(self):
        return self.request("POST", f"/cordon/v1{self.path}/apply", b"{}")

    def sync(self):
        return self.request("POST", f"/cordon/v1{self.path}/sync", b"{}")

    def pause(self):
        return self.request("POST", f"{self.path}/pause", b"{}")

    def resume(self):
        return self.request("POST", f"{self.path}/connect", b'{"timeout": 3600}')


class Mcp(Front):
    cuts_long_texts = True

    def start(self):
        streams = {
            "stdin": subprocess.PIPE,
            "stdout": subprocess.PIPE,
            "stderr": subprocess.DEVNULL,
        }
        self.server = self.enter_context(running(self.cordon.start("mcp", *self.flags, **streams)))

    def call(self, tool, **arguments):
        parameters = {"name": tool, "arguments": arguments}
        request = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": parameters}
        message, line = f"{json.dumps(request)}\n".encode(), b""
        started = time.perf_counter()
        self.server.stdin.write(message)
        self.server.stdin.flush()
        while not line.endswith(b"\n"):
            self.await_data(self.server.stdout)
            piece = self.server.stdout.read1(1 << 16)
            require(piece, "the MCP server has ended")
            line += piece
        cost = milliseconds_since(started)
        result = json.loads(line)["result"]
        require(not result.get("isError"), f"{tool}: {result['content']}")
        return cost, result["structuredContent"]

    def run(self, script):
        cost, result = self.call("run", command=script)
        return cost, result["stdout"].encode()

    def copy_in(self, files):
        return in_total(
            (self.call("write_file", path=f"{files.name}/{name}", content=text.decode())[0], b"")
            for name, text in contents_of(files).items()
        )

    def pages_of(self, path):
        page = {"next_offset": 0}
        while "next_offset" in page:
            cost, page = self.call("read_file", path=path, offset=page["next_offset"])
            yield cost, page["content"].encode()

    def copy_out(self, files):
        return each_file(files, lambda path: in_total(self.pages_of(path)))

    def diff(self):
        cost, result = self.call("diff")
        return cost, result["patch"].encode()

    def sync(self):
        return self.call("sync")


FLOOR = "the host"
FRONTS = {"CLI": CommandLine, "service": Service, "MCP": Mcp, FLOOR: Host}
