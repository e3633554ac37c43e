"""E2B's data plane on the wire: what the Python SDK does differently, ports, and bad requests.

The Python SDK is not run. Its requests are written here as its source makes them.
"""

import contextlib
import gzip
import json
import signal
import socket
import struct
from base64 import b64decode, b64encode

import pytest
from harness import PATIENCE, Sandbox, wait_until
from service_harness import Reply, Service, read_message, read_output

START = "/process.Process/Start"
# Answers each connection on port 8000 by the path in its first line.
SERVER = r"""#!/bin/sh
read -r method path rest
head=
while read -r line && [ "${#line}" -gt 1 ]; do head="$head$line\n"; done
case $path in
/head*) printf 'HTTP/1.1 103 Hint\r\n\r\nHTTP/1.1 201 Made\r\nSet-Cookie: a=1\r\n'
        printf "Set-Cookie: b=2\r\n\r\n$method %s\n$head" "$path" ;;
/sum) sum=$(head -c 300000 | md5sum)
      printf 'HTTP/1.1 200 OK\r\nContent-Length: 32\r\n\r\n%s' "$sum" ;;
/events) printf 'HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n5\r\nfirst\r\n'
         cat /tmp/gate ;;
/socket) printf 'HTTP/1.1 101 Yes\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n\r\nhello'
         exec cat ;;
*) echo SSH-2.0 ;;
esac
"""


def envelope(message, flags=0):
    text = json.dumps(message, indent=2).encode()
    return struct.pack(">BI", flags, len(text)) + text


class Envd:
    """One sandbox of a service."""

    def __init__(self, service, **options):
        self.service = service
        self.sandbox = service.create(**options)
        self.name = self.sandbox["sandboxID"]

    def headers(self, more=None):
        return self.service.envd_headers(self.sandbox) | (more or {})

    def request(self, method, path, body=None, headers=None, status=None):
        return self.service.request(
            method, path, body=body, headers=self.headers(headers), key="", status=status
        )

    def call(self, method, status=200, **message):
        about_files = "Watcher" in method or method == "Move"
        service = "filesystem.Filesystem" if about_files else "process.Process"
        headers = {"Content-Type": "application/json", "Content-Encoding": "identity"}
        body = json.dumps(message, indent=2)
        return self.request("POST", f"/{service}/{method}", body, headers, status).json

    @contextlib.contextmanager
    def stream(self, path, *messages, headers=None):
        own = {"Content-Type": "application/connect+json", "Connect-Content-Encoding": "identity"}
        body = b"".join(m if isinstance(m, bytes) else envelope(m) for m in messages)
        with contextlib.closing(self.service.connection()) as connection:
            connection.request("POST", path, body, self.headers(own | (headers or {})))
            with connection.getresponse() as response:
                yield response

    def refusal(self, path, *messages, headers=None):
        """The error at the end of a stream."""
        with self.stream(path, *messages, headers=headers) as response:
            return list(iter(lambda: read_message(response), None))[-1]["error"]

    def start(self, script, **options):
        """Starts a script and leaves it. Returns its process."""
        with self.stream(START, start_message(script) | options) as response:
            return read_message(response)["event"]["start"]["pid"]

    def shell(self, script):
        return self.service.shell(self.sandbox, script)

    def host(self, port=8000):
        return {"Host": f"{port}-{self.name}.localhost:{self.service.port}"}

    def browse(self, method, path, port=8000, headers=None, **options):
        headers = self.host(port) | (headers or {})
        return self.service.request(method, path, headers=headers, key="", **options)


def start_message(script):
    return {"process": {"cmd": "/bin/sh", "args": ["-ec", script]}}


@pytest.fixture(scope="module")
def service(module_cordon):
    with Service(module_cordon) as service:
        service.wait_until_ready()
        yield service


@pytest.fixture(scope="module")
def envd(service):
    return Envd(service)


@pytest.fixture(scope="module")
def web(envd):
    envd.request("POST", "/files?path=server", SERVER, status=200)
    envd.start("mkfifo /tmp/gate; exec nc -ll -p 8000 -e sh server", tag="web")
    wait_until(lambda: envd.browse("GET", "/head").status == 201)
    return envd


def test_a_watcher_is_polled_and_lasts_through_a_pause(service, envd):
    envd.shell("mkdir polled")
    watcher = envd.call("CreateWatcher", path="polled", recursive=True, includeEntry=True)
    assert envd.call("GetWatcherEvents", **watcher) == {"events": []}
    envd.shell("echo text > polled/a")
    service.act(envd.sandbox, "pause", 204)
    assert envd.call("GetWatcherEvents", 502, **watcher)["code"] == "unavailable"
    service.act(envd.sandbox, "connect", 201, timeout=3600)
    events = envd.call("GetWatcherEvents", **watcher)["events"]
    assert [(event["name"], event["type"], event["entry"]["path"]) for event in events] == [
        ("a", "EVENT_TYPE_CREATE", "/home/user/polled/a"),
        ("a", "EVENT_TYPE_WRITE", "/home/user/polled/a"),
    ]
    assert envd.call("GetWatcherEvents", watcher_id=watcher["watcherId"]) == {"events": []}
    envd.call("RemoveWatcher", **watcher)
    assert envd.call("GetWatcherEvents", 404, **watcher)["code"] == "not_found"
    assert envd.call("CreateWatcher", 400, path="polled/a")["code"] == "invalid_argument"


def test_pythons_form_escapes_with_backslashes(envd):
    form = (
        b'--edge\r\nContent-Disposition: form-data; name="file"; filename="/tmp/a\\\\b%22"\r\n'
        b"Content-Type: application/octet-stream\r\n\r\nbytes\r\n--edge--\r\n"
    )
    headers = {"Content-Type": "multipart/form-data; boundary=edge"}
    written = envd.request("POST", "/files?username=root", form, headers, status=200).json
    assert written == [{"name": 'a\\b"', "path": '/tmp/a\\b"', "type": "file"}]
    assert envd.shell("cat /tmp/a?b?; stat -c %U /tmp/a?b?") == "bytesroot\n"


def test_a_time_out_kills_the_command_and_its_children(envd):
    message = start_message("setsid sleep 7777 & sleep 7777")
    error = envd.refusal(START, message, headers={"Connect-Timeout-Ms": "500.0"})
    assert error["code"] == "deadline_exceeded"
    wait_until(lambda: "sleep 7777" not in envd.shell("ps"))


def test_a_quiet_stream_is_kept_alive_and_input_can_be_streamed(envd):
    message = start_message("cat") | {"tag": "echo"}
    with envd.stream(START, message, headers={"Keepalive-Ping-Interval": "1"}) as command:
        assert "start" in read_message(command)["event"]
        assert read_message(command) == {"event": {"keepalive": {}}}
        pieces = [{"data": {"input": {"stdin": b64encode(p).decode()}}} for p in (b"a", b"bc")]
        opening = {"start": {"process": {"tag": "echo"}}}
        with envd.stream("/process.Process/StreamInput", opening, *pieces) as feeding:
            assert list(iter(lambda: read_message(feeding), None)) == [{}, {}]
        envd.call("CloseStdin", process={"tag": "echo"})
        assert read_output(command) == "abc"


def test_a_client_that_does_not_read_holds_up_only_its_own_command(envd):
    with envd.stream(START, start_message("exec cat /dev/zero") | {"tag": "flood"}) as flood:
        assert "start" in read_message(flood)["event"]
        assert envd.shell("echo alive") == "alive\n"
        with envd.stream("/process.Process/Connect", {"process": {"tag": "flood"}}) as second:
            assert "start" in read_message(second)["event"]
            envd.call("SendSignal", process={"tag": "flood"}, signal="SIGNAL_SIGTERM")
            *_, ending, _ = iter(lambda: read_message(second), None)
        assert ending["event"]["end"]["status"] == "signal: Terminated"


def test_input_that_is_not_read_holds_nothing_once_its_client_leaves(service, envd):
    process = {"pid": envd.start("exec sleep 7778")}
    message = {"process": process, "input": {"stdin": b64encode(bytes(700_000)).decode()}}
    headers = envd.headers({"Content-Type": "application/json"})
    with contextlib.closing(service.connection()) as connection:
        connection.request("POST", "/process.Process/SendInput", json.dumps(message), headers)
    wait_until(lambda: any("SendInput" in line["path"] for line in service.log("request")))
    envd.call("SendSignal", process=process, signal=signal.SIGKILL)


def test_a_client_at_its_limit_of_commands_does_not_shut_exec_out(service):
    envd = Envd(service)
    for _ in range(256):
        envd.start("exec sleep 7779")
    error = envd.refusal(START, start_message("true"))
    assert error["code"] == "resource_exhausted" and "256 commands" in error["message"]
    assert Sandbox(service.cordon, envd.name).shell("echo in") == "in\n"
    service.request("DELETE", f"/sandboxes/{envd.name}", status=204)


def test_a_command_lasts_through_the_death_of_the_service(service, envd):
    envd.shell("mkfifo go")
    process = envd.start("read -r _ < go; head -c 2000000 /dev/zero; echo end; touch over; exit 5")
    service.stop(signal.SIGKILL)
    Sandbox(service.cordon, envd.name).shell("echo > go; until [ -e over ]; do sleep 0.1; done")
    service.start()
    with envd.stream("/process.Process/Connect", {"process": {"pid": process}}) as response:
        *events, last = iter(lambda: read_message(response), None)
    assert last == {} and events.pop()["event"]["end"]["exitCode"] == 5
    kept = b"".join(b64decode(event["event"]["data"]["stdout"]) for event in events[1:])
    assert kept.endswith(b"\0end\n") and 250_000 < len(kept) < 600_000


def test_a_broken_upload_loses_nothing(envd):
    envd.request("POST", "/files?path=precious", b"old", status=200)
    for name in ("precious", "fresh"):
        cut = gzip.compress(b"new" * 100_000)[:-10]
        reply = envd.request("POST", f"/files?path={name}", cut, {"Content-Encoding": "gzip"}, 400)
        assert "ends inside its gzip" in reply.message
    wait_until(lambda: envd.request("GET", "/files?path=fresh").status == 404)
    assert envd.request("GET", "/files?path=precious").data == b"old"


def test_a_small_filesystem_takes_what_fits_and_loses_nothing(envd):
    root = Sandbox(envd.service.cordon, envd.name)
    root.shell("mkdir /small; mount -t tmpfs -o size=64k none /small", "--user", "root")
    reply = envd.request("POST", "/files?path=/small/file", bytes(500_000), status=507)
    assert "No space left" in reply.message

    envd.shell("mkdir -p tree/in; cd tree; ln -s in link; head -c 99999 /dev/zero > in/big")
    move = {"source": "tree", "destination": "/small/tree"}
    assert "No space left" in envd.call("Move", 429, **move)["message"]
    assert envd.shell("ls -A /small; cd tree/link; wc -c < big; echo fits > big") == "99999\n"
    assert envd.call("Move", **move)["entry"]["owner"] == "user"
    assert envd.shell("test ! -e tree; cat /small/tree/link/big") == "fits\n"


def test_ranges_and_files_that_misstate_their_size(envd):
    envd.request("POST", "/files?path=digits", b"0123456789", status=200)
    envd.shell("ln -s digits alias")
    reply = envd.request("GET", "/files?path=alias", headers={"Range": "bytes=2-4"}, status=206)
    assert (reply.data, reply.headers["Content-Range"]) == (b"234", "bytes 2-4/10")
    envd.request("GET", "/files?path=digits", headers={"Range": "bytes=10-"}, status=416)
    assert envd.request("GET", "/files?path=/proc/sys/kernel/ostype").data == b"Linux\n"
    assert envd.request("GET", "/files?path=/sys/class/net/lo/mtu").data == b"65536\n"


def test_only_the_sandboxs_own_token_opens_it(service, envd):
    other = service.create()
    for token in ("", "wrong", other["envdAccessToken"], service.key):
        headers = {"X-Access-Token": token}
        envd.request("GET", "/files?path=/etc/passwd", headers=headers, status=401)
        error = envd.refusal(START, start_message("true"), headers=headers)
        assert error["code"] == "unauthenticated"
    service.request("GET", "/files?path=/etc/passwd&signature=v1_guess", status=401)
    service.request("GET", "/health", headers=envd.host(49983), key="", status=401)
    service.kill(other)


@pytest.mark.parametrize(
    ("message", "code", "words"),
    [
        (b"", "invalid_argument", "no message"),
        (b"\0\0\0\0\x09{}", "invalid_argument", "ends inside"),
        (b"\0\0\0\0\x02[]", "invalid_argument", "not a JSON object"),
        (b"\0\x7f\0\0\0", "resource_exhausted", "limit of 4"),
        (envelope({}, flags=1), "unimplemented", "compressed"),
        ({"process": {}}, "invalid_argument", "no command"),
        ({"process": {"cmd": "ls", "args": [1]}}, "invalid_argument", "args"),
        ({"process": {"cmd": "ls", "envs": {"A=": ""}}}, "invalid_argument", "envs"),
        ({"process": {"cmd": "ls"}, "pty": {"size": {"cols": -1}}}, "invalid_argument", "65535"),
        ({"process": {"cmd": "missing"}}, "invalid_argument", "command not found"),
    ],
)
def test_a_bad_start_is_explained(envd, message, code, words):
    error = envd.refusal(START, message)
    assert error["code"] == code and words in error["message"], error


def test_what_is_not_implemented_says_so(envd):
    assert envd.call("Teleport", 501)["code"] == "unimplemented"
    assert "not implemented" in envd.request("POST", "/init", b"{}", status=501).message
    binary = {"Content-Type": "application/proto"}
    assert "JSON" in envd.request("POST", "/process.Process/List", b"", binary, 501).json["message"]


def test_commands_and_writes_are_audited(service, envd):
    envd.shell("echo audited")
    envd.request("POST", "/files?path=audited", b"", status=200)
    *_, command, end, write = map(json.loads, service.cordon("audit", envd.name).out.splitlines())
    assert command["arguments"] == ["/bin/sh", "-ec", "echo audited"]
    assert (end["command"], end["status"]) == (command["command"], 0)
    assert (write["operation"], write["path"]) == ("write", "audited")


def test_a_port_is_reached_by_host_and_sees_no_token(web):
    secrets = {"X-API-Key": web.service.key, "X-Access-Token": web.sandbox["envdAccessToken"]}
    reply = web.browse("GET", "/head/a%20b?c=d", headers=secrets | {"X-Mine": "1"}, status=201)
    assert reply.headers.get_all("Set-Cookie") == ["a=1", "b=2"]
    seen = reply.data.decode()
    assert seen.startswith("GET /head/a%20b?c=d\n") and "X-Mine: 1" in seen
    assert not any(secret in seen for secret in secrets.values())
    assert web.browse("HEAD", "/head", status=201).data == b""
    web.request("GET", "/head", headers={"E2b-Sandbox-Port": "8000"}, status=201)


def test_a_port_takes_a_body_and_streams_its_answer(web):
    digest = web.shell("head -c 300000 /dev/zero | md5sum")[:32]
    assert web.browse("POST", "/sum", body=bytes(300_000)).data.decode() == digest
    with contextlib.closing(web.service.connection()) as connection:
        connection.request("GET", "/events", headers=web.host())
        response = connection.getresponse()
        assert response.read(5) == b"first"
        web.shell(r"printf '4\r\nlast\r\n0\r\n\r\n' > /tmp/gate")
        assert Reply(response).data == b"last"


def test_a_port_can_switch_protocols(web):
    headers = web.host() | {"Connection": "Upgrade", "Upgrade": "websocket"}
    head = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    with (
        socket.create_connection(("127.0.0.1", web.service.port), PATIENCE) as connection,
        connection.makefile("rb") as incoming,
    ):
        connection.sendall(f"GET /socket HTTP/1.1\r\n{head}\r\n".encode())
        lines = list(iter(lambda: incoming.readline().strip(), b""))
        assert lines[0].startswith(b"HTTP/1.1 101") and b"Upgrade: websocket" in lines
        assert incoming.read(5) == b"hello"
        connection.sendall(b"\0\xffping")
        assert incoming.read(6) == b"\0\xffping"


def test_a_port_that_fails_is_explained(web):
    assert "start a server" in web.browse("GET", "/", port=8001, status=502).message
    assert "not answer in HTTP" in web.browse("GET", "/other", status=502).message
    assert "unasked" in web.browse("GET", "/socket", status=502).message
    web.browse("GET", "/", port=70000, status=400)
    web.service.request("GET", "/", headers={"Host": "80-gone.localhost"}, key="", status=502)


def test_private_ports_need_the_traffic_token(service):
    private = Envd(service, network={"allowPublicTraffic": False})
    assert "trafficAccessToken" in private.browse("GET", "/", status=403).message
    token = {"E2b-Traffic-Access-Token": private.sandbox["trafficAccessToken"]}
    assert "start a server" in private.browse("GET", "/", headers=token, status=502).message
