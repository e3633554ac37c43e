"""The service's keys, limits and signals. Its pool mounts a missing folder, so nothing boots."""

import contextlib
import hashlib
import http.client
import json
import re
import signal
import socket
import ssl
from pathlib import Path

import pytest
from harness import PATIENCE, Cordon, wait_until
from mock_servers import make_tls
from service_harness import Reply, Service

NO_GUESTS = "pools: {base: {image: tiny, policy: ../policy.yaml, minimum: 0}}\n"


@pytest.fixture
def cordon(tmp_path):
    (tmp_path / "policy.yaml").write_text("mounts: [{host: ./absent, guest: /data}]")
    return Cordon(tmp_path)


@pytest.fixture
def service(cordon):
    with Service(cordon, NO_GUESTS) as running:
        yield running


def dial(service, data=b""):
    client = socket.create_connection(("127.0.0.1", service.port), timeout=PATIENCE)
    client.sendall(data)
    return client


def hear(client):
    response = http.client.HTTPResponse(client)
    response.begin()
    return Reply(response)


def head(service, *lines, key=None):
    lines = [
        "POST /sandboxes HTTP/1.1",
        "Host: here",
        f"X-API-Key: {key or service.key}",
        *lines,
        "",
        "",
    ]
    return "\r\n".join(lines).encode()


def begin_upload(service, key=None):
    """Returns a connection whose handler waits for a body of two bytes."""
    client = dial(service, head(service, "Content-Length: 2", "Expect: 100-continue", key=key))
    expected = b"HTTP/1.1 100 Continue\r\n\r\n"
    assert b"".join(client.recv(1) for _ in expected) == expected
    return client


def is_closed(client):
    with contextlib.suppress(ConnectionResetError):
        return client.recv(1) == b""
    return True


def metric(service, name):
    text = service.request("GET", "/metrics", key="", status=200).data.decode()
    return float(re.search(rf"^{re.escape(name)} (\S+)$", text, re.MULTILINE)[1])


def test_the_first_start_makes_a_key_and_keeps_only_its_hash(cordon):
    with Service(cordon, NO_GUESTS, key=False) as service:
        key = service.printed()["E2B_API_KEY"]
        assert re.fullmatch("e2b_[0-9a-f]{40}", key)
        assert service.request("GET", "/v2/sandboxes", key=key, status=200).json == []
        service.stop()
        stored = b"".join(path.read_bytes() for path in cordon.home.rglob("*") if path.is_file())
        assert hashlib.sha256(key.encode()).hexdigest().encode() in stored
        assert key[4:].encode() not in stored
        assert key[4:] not in json.dumps(service.log())
        service.start()
        assert "E2B_API_KEY" not in service.printed()
        service.request("GET", "/v2/sandboxes", key=key, status=200)


def test_it_loads_one_tls_library(service):
    mapped = Path(f"/proc/{service.process.pid}/maps").read_text()
    assert set(re.findall(r"/lib(ssl|gnutls|mbedtls)\.so", mapped)) == {"gnutls"}


def test_keys_are_added_listed_and_revoked_while_it_runs(cordon, service):
    key = cordon("key", "add", "ci", "--max-sandboxes", "3", "--max-storage", "1G").out.strip()
    usage = service.request("GET", "/cordon/v1/usage", key=key, status=200).json
    assert (usage["max_sandboxes"], usage["max_storage"], usage["storage"]) == (3, 1 << 30, 0)
    service.request(
        "GET", "/snapshots", key="", headers={"Authorization": f"Bearer {key}"}, status=200
    )
    assert re.search(rf"^ci +{usage['key']} +3 +1G", cordon("key", "ls").out, re.MULTILINE)
    assert "sha256" not in cordon.json("key", "ls")[1]
    assert "exists" in cordon.refusal("key", "add", "ci")
    assert "not a valid name" in cordon.refusal("key", "add", "a/b")
    cordon("key", "rm", "ci")
    assert "not valid" in service.request("GET", "/snapshots", key=key, status=401).message
    assert "no key named" in cordon.refusal("key", "rm", "ci")
    service.request("GET", "/snapshots", status=200)


def test_a_damaged_key_file_admits_nobody_and_is_not_overwritten(cordon, service):
    path = cordon.home / "service/keys.json"
    path.write_text("{")
    service.request("GET", "/snapshots", status=401)
    assert "damaged" in cordon.refusal("key", "add")
    assert path.read_text() == "{"


def test_nodes_share_a_file_of_keys(cordon, tmp_path):
    operator = cordon.variant(environment=cordon.environment | {"CORDON_HOME": f"{tmp_path}/own"})
    first = operator("key", "add", "first").out.strip()
    configuration = NO_GUESTS + f"keys: {tmp_path}/own/service/keys.json"
    with Service(cordon, configuration, key=False) as service:
        assert "E2B_API_KEY" not in service.printed()
        service.request("GET", "/sandboxes", key=first, status=200)
        second = operator("key", "add").out.strip()
        operator("key", "rm", "first")
        service.request("GET", "/sandboxes", key=second, status=200)
        service.request("GET", "/sandboxes", key=first, status=401)
        service.request("GET", "/sandboxes", key=service.add_key()[0], status=401)
    (tmp_path / "own/service/keys.json").write_text("{}")
    arguments = ("serve", "--listen", "127.0.0.1:0", "--config", service.configuration)
    assert "own/service/keys.json" in cordon.refusal(*arguments)
    assert "CORDON_NODE: 'a.b' cannot" in cordon.refusal(*arguments, env={"CORDON_NODE": "a.b"})


def test_every_route_of_the_api_needs_a_key(service):
    document = service.request("GET", "/cordon/v1/openapi.json", key="", status=200).json
    routes = [
        (method.upper(), path.replace("{sandboxID}", "box"))
        for path, methods in document["paths"].items()
        for method, operation in methods.items()
        if "security" not in operation
    ]
    routes += [("POST", "/sandboxes"), ("GET", "/v2/sandboxes"), ("DELETE", "/templates/x")]
    for method, path in routes:
        assert "no API key" in service.request(method, path, key="", status=401).message
        service.request(method, path, key=service.key[:-1], status=401)
        assert service.request(method, path).status not in (401, 501)


def test_what_is_not_implemented_says_so(service):
    for method, path in [
        ("POST", "/v3/templates"),
        ("GET", "/volumes"),
        ("GET", "/sandboxes/a/logs"),
    ]:
        assert "not implemented" in service.request(method, path, status=501).message
    for body in [
        {"mcp": {"search": {}}},
        {"volumeMounts": [{"name": "a", "path": "/a"}]},
        {"autoPauseMemory": False},
        {"network": {"rules": {"api.test": [{}]}}},
        {"network": {"maskRequestHost": "a"}},
    ]:
        assert "not implemented" in service.request("POST", "/sandboxes", body, status=501).message


def test_a_bad_request_is_told_what_is_wrong(service):
    for body, status, words in [
        ({"templateID": 1}, 400, "templateID must be a string"),
        ({"templateID": "../base"}, 404, "neither a pool nor a snapshot"),
        ({"templateID": "other"}, 404, "neither a pool nor a snapshot"),
        ({"timeout": -1}, 400, "timeout must be"),
        ({"timeout": 10**9}, 400, "longest lease"),
        ({"envVars": {"A": 1}}, 400, "object of strings"),
        ({"envVars": {"A=": "b"}}, 400, "envVars"),
        ({"metadata": {"a": "b" * 200_000}}, 400, "limit of 128K"),
        ({"metadata": dict.fromkeys(map(str, range(1025)), "")}, 400, "1024 entries"),
        ({"metadata": {"cordon.workspace": "/etc"}}, 403, "workspace_roots"),
        ({"network": {"denyOut": ["not a host"]}}, 400, "denyOut"),
        ([], 400, "JSON object"),
    ]:
        assert words in service.request("POST", "/sandboxes", body, status=status).message
    assert "not valid JSON" in service.request("POST", "/sandboxes", body=b"{", status=400).message
    for query in ("limit=0", "state=asleep", "metadata=a", "startedAfter=soon", "template=%00"):
        service.request("GET", f"/v2/sandboxes?{query}", status=400)
    assert "not found" in service.request("GET", "/sandboxes/%ff", status=404).message


def test_large_heads_and_bodies_are_refused(service):
    assert (
        "16K" in service.request("GET", "/healthz", headers={"A": "a" * 17000}, status=431).message
    )
    with dial(service, head(service, f"Content-Length: {1 << 40}")) as client:
        assert "limit of 1M" in hear(client).message
    with contextlib.closing(service.connection()) as connection:
        connection.request("POST", "/sandboxes", [b" " * 65536] * 32, {"X-API-Key": service.key})
        assert Reply(connection.getresponse()).status == 413
        first = connection.sock
        connection.request("GET", "/healthz")
        assert Reply(connection.getresponse()).status == 200
        assert connection.sock is first


def test_silent_clients_give_way_and_busy_ones_do_not(service):
    other, _ = service.add_key()
    service.reload(NO_GUESTS + "http: {connections: 4, idle: 1h}")
    with contextlib.ExitStack() as stack:
        silent = [stack.enter_context(dial(service, b"GET /healthz HT")) for _ in range(12)]
        busy = [stack.enter_context(begin_upload(service)) for _ in range(2)]
        assert "as many requests" in service.request("GET", "/snapshots", status=429).message
        wait_until(lambda: [line for line in service.log() if line.get("status") == 429])
        busy += [stack.enter_context(begin_upload(service, other)) for _ in range(2)]
        assert all(map(is_closed, silent))
        refusal = service.request("GET", "/healthz", status=503)
        assert refusal.headers["Retry-After"] == "1"
        busy[0].sendall(b"[]")
        assert hear(busy[0]).status == 400
    wait_until(lambda: service.request("GET", "/healthz").status == 200)


def test_idle_and_vanished_clients_leave_nothing_behind(service):
    service.reload(NO_GUESTS + "http: {idle: 1h}")
    with (
        dial(service) as silent,
        dial(service, b"GET / HT") as slow,
        begin_upload(service) as stuck,
    ):
        service.reload(NO_GUESTS + "http: {idle: 100ms}")
        assert is_closed(silent) and is_closed(slow) and is_closed(stuck)
    service.reload(NO_GUESTS)
    for _ in range(50):
        begin_upload(service).close()
        dial(service, b"\x16\x03\x01 not HTTP\r\n\r\n").close()
    wait_until(lambda: metric(service, "cordon_http_connections") == 1)
    wait_until(lambda: metric(service, "cordon_http_requests") == 1)
    wait_until(lambda: metric(service, "process_open_fds") < 25)


def test_probes_metrics_and_log(cordon, service):
    service.request("GET", "/healthz", key="", status=200)
    wait_until(lambda: service.pools()["base"]["state"] == "failed")
    service.request("GET", "/readyz", key="", status=503)
    listing = cordon("pool", "ls")
    assert re.search("^base +failed", listing.out, re.MULTILINE) and "absent" in listing.err
    service.request("GET", "/sandboxes/box?signature=hidden", status=404)
    [line] = wait_until(lambda: [line for line in service.log() if line.get("status") == 404])
    assert (line["event"], line["path"], line["key"]) == (
        "request",
        "/sandboxes/box",
        service.key_id,
    )
    wait_until(
        lambda: b'replies_total{status="404"} 1\n' in service.request("GET", "/metrics").data
    )
    assert metric(service, 'cordon_pool_ready{pool="base"}') == 0
    assert "hidden" not in json.dumps(service.log())


def test_a_bad_reload_changes_nothing(cordon, service):
    assert "service.yaml:1" in service.reload("poools: {}")["message"]
    assert [pool["name"] for pool in cordon.json("pool", "ls")] == ["base"]
    assert service.reload(NO_GUESTS.replace("base", "other"))["event"] == "reloaded"
    assert [pool["name"] for pool in cordon.json("pool", "ls")] == ["other"]
    cordon("pool", "refresh", "other")
    assert "base" in cordon.refusal("pool", "refresh", "base")


def test_draining_finishes_what_is_under_way(cordon, service):
    service.reload(NO_GUESTS + "http: {drain: 1h, idle: 1h}")
    with dial(service), begin_upload(service) as client:
        service.process.terminate()
        wait_until(lambda: service.log("draining"))
        assert service.request("GET", "/readyz", status=503).data == b"draining\n"
        assert service.request("POST", "/sandboxes", {}, status=503).headers["Retry-After"]
        client.sendall(b"[]")
        assert hear(client).status == 400
        assert service.process.wait(PATIENCE) == 0
    assert "no service is running" in cordon.refusal("pool", "ls")


@pytest.mark.parametrize("patience", ["1h", "100ms"])
def test_a_drain_ends_with_its_time_or_a_second_signal(service, patience):
    service.reload(NO_GUESTS + f"http: {{drain: {patience}, idle: 1h}}")
    with begin_upload(service) as client:
        service.process.terminate()
        wait_until(lambda: service.log("draining"))
        if patience == "1h":
            service.process.send_signal(signal.SIGINT)
        assert is_closed(client)
        assert service.process.wait(PATIENCE) == 0


def test_a_start_that_cannot_work_says_why(cordon, service, tmp_path):
    free = ("--listen", "127.0.0.1:0")
    assert "a service is running" in cordon.refusal("serve", *free)
    other = {"CORDON_HOME": str(tmp_path / "other")}
    taken = cordon("serve", "--listen", f"127.0.0.1:{service.port}", env=other, status=1)
    assert "in use" in taken.err and taken.out == ""
    assert cordon.json("key", "ls", env=other) == []
    assert "missing.yaml" in cordon.refusal("serve", *free, "--config", "missing.yaml", env=other)
    (tmp_path / "bad.yaml").write_text("tls: {certificate: bad.yaml, key: bad.yaml}")
    assert (
        "PEM" in cordon("serve", *free, "--config", tmp_path / "bad.yaml", env=other, status=1).err
    )


def test_tls(cordon, tmp_path):
    _, certificate = make_tls(tmp_path, ["localhost"])
    configuration = NO_GUESTS + f"tls: {{certificate: {certificate}, key: {tmp_path}/key.pem}}"
    trust = ssl.create_default_context(cafile=certificate)
    with Service(cordon, configuration, tls=trust) as service:
        assert service.url.startswith("https://")
        with dial(service):
            assert service.request("GET", "/v2/sandboxes", status=200).json == []
        plain = dial(service, b"GET /healthz HTTP/1.1\r\n\r\n")
        with plain, contextlib.suppress(ConnectionResetError):
            assert not plain.recv(100).startswith(b"HTTP")
