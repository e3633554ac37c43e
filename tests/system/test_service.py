"""E2B's control plane and our additions, on the wire and with real guests."""

import contextlib
import fcntl
import json
import os
import re
import select
import signal
import socket
import ssl
import urllib.parse
from datetime import datetime

import pytest
from harness import PATIENCE, TINY, Sandbox, wait_until
from mock_servers import ALIAS, files, make_tls, serve
from service_harness import LONG, Service, addition, read_message, read_output

# What the Python SDK's models refuse to be without.
IDENTITY = {"sandboxID", "templateID", "clientID", "envdVersion"}
LISTED = IDENTITY | {"startedAt", "endAt", "cpuCount", "memoryMB", "diskSizeMB", "state"}
SAMPLE = {"timestamp", "timestampUnix", "cpuCount", "cpuUsedPct", "memUsed", "memTotal"}
SAMPLE |= {"memCache", "diskUsed", "diskTotal"}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return tmp_path_factory.mktemp("root")


@pytest.fixture(scope="module")
def ports(root):
    """Two servers that the pool `open` may reach, and one that it may not."""
    (root / "page").write_text("served")
    with serve(files(root)) as first, serve(files(root)) as second, serve(files(root)) as third:
        yield first.port, second.port, third.port


@pytest.fixture(scope="module")
def configuration(root, ports):
    policy = root / "open.yaml"
    policy.write_text(json.dumps({"network": {"allow": [f"{ALIAS}:{port}" for port in ports[:2]]}}))
    shape = "image: tiny, memory: 128M, minimum: 0"
    return (
        f"workspace_roots: [{root}]\n"
        f"pools: {{base: {{{shape}}}, open: {{{shape}, policy: {policy}}}}}\n"
    )


@pytest.fixture(scope="module")
def module_service(module_cordon, configuration):
    # So that booting the template and warming the pools each get the harness's whole patience.
    module_cordon("run", *TINY, "--no-workspace", "--", "true")
    with Service(module_cordon, configuration) as running:
        running.wait_until_ready()
        yield running


@pytest.fixture
def service(module_service, cordon, configuration):
    """With a new key, and so with nothing of any other test's in sight."""
    if module_service.process.poll() is not None:
        module_service.start()
    module_service.reload(configuration)
    module_service.key, module_service.key_id = module_service.add_key()
    return module_service


def name(sandbox):
    return sandbox["sandboxID"]


def state(cordon, sandbox):
    return cordon.sandboxes().get(name(sandbox), {}).get("state")


def listed(service, query="", key=None):
    return list(
        map(name, service.request("GET", f"/v2/sandboxes?{query}", key=key, status=200).json)
    )


def seconds_leased(service, sandbox):
    info = service.info(sandbox)
    start, end = (datetime.fromisoformat(info[member]) for member in ("startedAt", "endAt"))
    return (end - start).total_seconds()


def fork(service, sandbox, count):
    results = service.act(sandbox, "fork", 201, count=count, timeout=LONG).json
    return [result["sandbox"] for result in results]


def test_the_life_of_a_sandbox(cordon, service):
    body = {"templateID": "base", "timeout": LONG, "envVars": {"WORD": "s3cret"}, "secure": True}
    box = service.request("POST", "/sandboxes", body, status=201).json
    assert box.keys() >= IDENTITY | {"envdAccessToken", "domain"}
    assert service.shell(box, "echo $WORD; echo kept > /tmp/note") == "s3cret\n"
    assert cordon("exec", name(box), "--", "cat", "/tmp/note").out == "kept\n"
    info = service.info(box)
    assert info.keys() >= LISTED
    assert (info["state"], info["memoryMB"], info["templateID"]) == ("running", 128, "base")
    [sample] = service.request("GET", f"/sandboxes/{name(box)}/metrics", status=200).json
    assert sample.keys() >= SAMPLE and 0 < sample["memUsed"] < sample["memTotal"] <= 128 << 20
    many = service.request("GET", f"/sandboxes/metrics?sandbox_ids={name(box)},gone", status=200)
    assert list(many.json["sandboxes"]) == [name(box)]

    assert seconds_leased(service, box) == LONG
    assert service.act(box, "connect", 200, timeout=1).json == box
    assert seconds_leased(service, box) == LONG
    service.act(box, "timeout", 204, timeout=3 * LONG)
    assert seconds_leased(service, box) >= 3 * LONG
    service.act(box, "resume", 409, timeout=LONG)

    service.act(box, "pause", 204)
    service.act(box, "pause", 409)
    assert service.info(box)["state"] == state(cordon, box) == "paused"
    assert listed(service, "state=paused") == listed(service, "state=running&state=paused")
    assert listed(service, "state=running,paused") == [name(box)]
    assert listed(service, "state=running") == service.request("GET", "/sandboxes").json == []
    assert service.request("GET", "/health", headers=service.envd_headers(box)).status == 502
    service.request("POST", f"/v2/sandboxes/{name(box)}/connect", {"timeout": LONG}, status=201)
    assert service.shell(box, "cat /tmp/note") == "kept\n"

    service.kill(box)
    service.kill(box, status=404)
    assert state(cordon, box) is None
    assert not list((cordon.home / "service/leases").glob(name(box)))
    assert "s3cret" not in json.dumps(service.log())
    assert box["envdAccessToken"] not in json.dumps(service.log())


def test_lists_filter_and_come_in_pages(service):
    awkward = "a b&c=d%20+é"
    first = service.create(metadata={awkward: awkward})
    headers = {"Idempotency-Key": "once"}
    second, again = (
        service.request(
            "POST", "/v2/sandboxes", {"timeout": LONG}, headers=headers, status=201
        ).json
        for _ in range(2)
    )
    assert again == second
    page = service.request("GET", "/v2/sandboxes?limit=1", status=200)
    assert page.json[0].keys() >= LISTED and list(map(name, page.json)) == [name(second)]
    rest = service.request("GET", f"/v2/sandboxes?limit=1&nextToken={page.headers['X-Next-Token']}")
    assert list(map(name, rest.json)) == [name(first)] and "X-Next-Token" not in rest.headers
    assert listed(service, "order=asc") == [name(first), name(second)]
    assert listed(service, f"startedAfter={page.json[0]['startedAt']}") == [name(second)]
    assert listed(service, "template=open") == []
    quoted = urllib.parse.quote(awkward)
    form = urllib.parse.urlencode({quoted: quoted})
    assert listed(service, urllib.parse.urlencode({"metadata": form})) == [name(first)]


def test_snapshots_are_templates_and_a_key_sees_only_its_own(cordon, service):
    box = service.create(envVars={"WORD": "saved"})
    service.shell(box, "echo one > /tmp/note")
    snapshot = service.act(box, "snapshots", 201, name="step").json
    assert snapshot["names"] == ["step"] and snapshot["snapshotID"] in cordon.snapshots()
    assert "exists" in service.act(box, "snapshots", 409, name="step").message
    assert "pool" in service.act(box, "snapshots", 409, name="base").message
    service.act(box, "snapshots", 400, name="../step")
    assert service.request("GET", f"/snapshots?sandboxID={name(box)}").json == [snapshot]
    assert service.request("GET", "/snapshots?sandboxID=other").json == []

    stranger, _ = service.add_key()
    assert listed(service, key=stranger) == []
    assert service.request("GET", "/snapshots", key=stranger).json == []
    for template in ("step", snapshot["snapshotID"]):
        service.request("POST", "/sandboxes", {"templateID": template}, key=stranger, status=404)
        service.request("DELETE", f"/templates/{template}", key=stranger, status=404)
    for action in ("connect", "pause", "timeout", "fork", "snapshots"):
        service.act(box, action, 404, key=stranger, timeout=1)
    for path in ("policy", "diff"):
        service.request("GET", f"/cordon/v1/sandboxes/{name(box)}/{path}", key=stranger, status=404)
    service.info(box, key=stranger, status=404)
    service.kill(box, key=stranger, status=404)

    service.shell(box, "echo two > /tmp/note")
    clone = service.create(templateID=snapshot["snapshotID"], envVars={"MORE": "new"})
    assert service.shell(clone, "echo $WORD $MORE; cat /tmp/note") == "saved new\none\n"
    addition(service, "POST", "/rollback", {"snapshotID": "step"}, 204, sandbox=box)
    assert service.shell(box, "cat /tmp/note") == "one\n"
    assert "no workspace" in addition(service, "GET", "/diff", status=409, sandbox=box)["message"]
    assert addition(service, "GET", "/usage")["storage"] > 0
    service.request("DELETE", f"/templates/{snapshot['snapshotID']}", status=204)
    addition(service, "POST", "/rollback", {"snapshotID": "step"}, 404, sandbox=box)
    service.request("DELETE", "/templates/base", status=403)


def test_fork_review_and_apply(service, root):
    project = root / "project"
    project.mkdir()
    (project / "answer").write_text("0\n")
    box = service.create(metadata={"cordon.workspace": str(project)})
    winner, loser = fork(service, box, 2)
    assert len({each["envdAccessToken"] for each in (box, winner, loser)}) == 3
    service.shell(winner, "echo 42 > /workspace/answer")
    service.shell(loser, "echo 41 > /workspace/answer")
    [change] = addition(service, "GET", "/diff", sandbox=winner)["changes"]
    assert "-0\n+42\n" in change["patch"]
    between = addition(service, "GET", "/diff", query=f"against={name(loser)}", sandbox=winner)
    assert "-42\n+41\n" in between["changes"][0]["patch"]
    assert (project / "answer").read_text() == "0\n"
    assert addition(service, "POST", "/apply", {}, sandbox=winner)["changes"][0]["path"] == "answer"
    assert "conflict" in addition(service, "POST", "/apply", {}, 409, sandbox=loser)["message"]
    assert (project / "answer").read_text() == "42\n"
    service.shell(box, "truncate -s 100M /workspace/hole")
    assert "stat=true" in addition(service, "GET", "/diff", status=409, sandbox=box)["message"]
    assert addition(service, "GET", "/policy", sandbox=box)["workspace"] == str(project)
    assert addition(service, "GET", "/pools")["pools"][0]["claimed"] >= 3

    service.act(winner, "snapshots", 201, name="won")
    elsewhere = {"templateID": "won", "metadata": {"cordon.workspace": str(root)}}
    service.request("POST", "/sandboxes", elsewhere, status=400)
    clone = service.create(templateID="won")
    assert service.shell(clone, "cat /workspace/answer") == "42\n"
    project.symlink_to(project.rename(root / "moved"))
    service.request("POST", "/sandboxes", {"templateID": "won"}, status=403)


def test_a_guest_has_only_the_host_path_that_the_client_gave(service, root):
    project = root / "unmentioned"
    project.mkdir()
    (project / "file").touch()
    (root / "alias").symlink_to(project)
    given = service.create(metadata={"cordon.workspace": str(project)})
    assert service.shell(given, f"ls {project}") == "file\n"
    service.act(given, "snapshots", 201, name="placed")
    traces = f"ls -d {project} 2>&- || grep -rs unmentioned /run/cordon || ls /workspace"
    linked = service.create(metadata={"cordon.workspace": str(root / "alias")})
    for sandbox in (linked, *fork(service, linked, 1), service.create(templateID="placed")):
        assert service.shell(sandbox, traces) == "file\n"


def test_a_client_can_only_narrow_the_network(service, ports):
    first, second, third = (f"{ALIAS}:{port}" for port in ports)

    def reaches(sandbox):
        script = "".join(
            f"wget -qO- http://{host}/page 2>/dev/null || printf refused; echo; "
            for host in (first, second, third)
        )
        return [word == "served" for word in service.shell(sandbox, script).split()]

    def update(status, **body):
        return service.request("PUT", f"/sandboxes/{name(box)}/network", body, status=status)

    narrow = {"denyOut": ["0.0.0.0/0"], "allowOut": [first]}
    box = service.create(templateID="open", network=narrow)
    assert service.info(box)["network"].items() >= narrow.items()
    assert reaches(box) == [True, False, False]
    assert reaches(*fork(service, box, 1)) == [True, False, False]
    assert "policy does not allow" in update(403, allowOut=[third]).message
    update(204, allowOut=[ALIAS])
    assert reaches(box) == [True, True, False]
    update(204, allow_internet_access=False)
    assert reaches(box) == [False, False, False]
    service.act(box, "snapshots", 201, name="net")
    assert reaches(service.create(templateID="net", network={"denyOut": [first]})) == [
        False,
        True,
        False,
    ]
    before = listed(service)
    service.request("POST", "/sandboxes", {"network": narrow}, status=403)
    assert listed(service) == before and len(service.owned()) == len(before)


def test_quotas_and_admission(cordon, service, configuration):
    key, identifier = service.add_key("--max-sandboxes", "1", "--max-storage", "4K")
    box = service.create(key=key)
    assert "quota" in service.request("POST", "/sandboxes", {}, key=key, status=429).message
    assert "quota" in service.act(box, "fork", 429, key=key).message
    assert "quota" in service.act(box, "snapshots", 507, key=key).message
    assert "quota" in service.act(box, "pause", 507, key=key).message
    assert service.request("GET", "/snapshots", key=key).json == []

    service.reload(configuration + "limits: {sandboxes: 1, queue: 0}")
    assert service.request("POST", "/sandboxes", {}, status=429).headers["Retry-After"] == "1"

    service.reload(configuration + "limits: {sandboxes: 1, queue: 1, queue_wait: 1h}")
    with contextlib.closing(service.connection()) as vanishing:
        vanishing.request("POST", "/sandboxes", b"{}", {"X-API-Key": service.key})
        wait_until(lambda: addition(service, "GET", "/pools")["queued"] == 1)
    wait_until(lambda: addition(service, "GET", "/pools")["queued"] == 0)

    cordon("key", "rm", identifier)
    assert service.request("GET", "/health", headers=service.envd_headers(box)).status == 502
    wait_until(lambda: [line for line in service.log("disowned") if line["sandbox"] == name(box)])
    assert state(cordon, box) == "paused"


def test_leases_expire(cordon, service):
    doomed = service.create(timeout=0)
    sleeper = service.create(autoPause=True, autoResume={"enabled": True})
    service.shell(sleeper, "echo kept > /tmp/note")
    service.act(sleeper, "timeout", 204, timeout=0)
    wait_until(lambda: state(cordon, doomed) is None and state(cordon, sleeper) == "paused")
    service.info(doomed, status=404)
    assert service.info(sleeper)["state"] == "paused"
    assert service.shell(sleeper, "cat /tmp/note") == "kept\n"
    assert service.info(sleeper)["state"] == "running"


def test_a_lease_runs_on_through_a_shutdown_and_ends_even_if_a_pause_fails(cordon, service):
    box = service.create(autoPause=True)
    sandbox, before = Sandbox(cordon, name(box)), service.info(box)
    cordon.on_host(f"kill -TERM {sandbox.monitor()}")
    wait_until(lambda: state(cordon, box) == "paused")
    assert service.info(box) == before
    service.shell(box, "echo kept > /var/tmp/note")

    (sandbox.directory / "control.sock").unlink()
    service.act(box, "timeout", 204, timeout=0)
    wait_until(lambda: state(cordon, box) == "stopped")
    service.act(box, "connect", 201, timeout=LONG)
    assert service.shell(box, "cat /var/tmp/note") == "kept\n"


@contextlib.contextmanager
def locked(cordon, sandbox, operation):
    """As a command does that is using the sandbox, or changing it."""
    directory = os.open(cordon.home / "sandboxes" / name(sandbox), os.O_RDONLY)
    try:
        fcntl.flock(directory, operation)
        yield
    finally:
        os.close(directory)


def test_a_sandbox_in_use_holds_neither_its_lease_nor_all_connections(
    cordon, service, configuration
):
    box = service.create()
    service.reload(configuration + "http: {connections: 8}")
    with locked(cordon, box, fcntl.LOCK_EX), contextlib.ExitStack() as stack:
        address = ("127.0.0.1", service.port)
        clients = [stack.enter_context(socket.create_connection(address)) for _ in range(3)]
        for client in clients:
            client.sendall(f"GET / HTTP/1.1\r\nHost: 80-{name(box)}.localhost\r\n\r\n".encode())
        [refused], _, _ = select.select(clients, [], [], PATIENCE)
        assert b" 429 " in refused.recv(4096)
        assert listed(service) == [name(box)]

    with locked(cordon, box, fcntl.LOCK_SH):
        service.act(box, "timeout", 204, timeout=0)
        service.act(box, "timeout", 404, timeout=LONG)
    wait_until(lambda: state(cordon, box) is None)


def test_an_idle_sandbox_pauses_unseen_and_a_busy_one_does_not(cordon, service, configuration):
    idle, busy = service.create(), service.create()
    with contextlib.closing(service.connection()) as connection:
        script = "until [ -e /tmp/go ]; do sleep 0.2; done; echo done"
        connection.request(**service.start_request(busy, script))
        response = connection.getresponse()
        assert "start" in read_message(response)["event"]
        service.reload(configuration + "leases: {pause_idle: 100ms}")
        wait_until(lambda: state(cordon, idle) == "paused")
        service.reload(configuration)
        assert state(cordon, busy) == service.info(idle)["state"] == "running"
        service.shell(busy, "touch /tmp/go")
        assert read_output(response) == "done\n"
    assert service.shell(idle, "echo awake") == "awake\n"


def test_it_follows_the_command_line(cordon, service):
    box = service.create()
    cordon("pause", name(box))
    assert service.info(box)["state"] == "paused"
    cordon("resume", name(box))
    assert service.info(box)["state"] == "running"
    assert service.shell(box, "echo back") == "back\n"
    cordon("rm", "--force", name(box))
    assert listed(service) == []
    service.info(box, status=404)


def test_no_sandbox_is_lost_to_a_kill_or_a_drain(cordon, service, configuration):
    box = service.create(metadata={"mine": "yes"})
    [stray] = fork(service, box, 1)
    service.shell(box, "sleep 100000 >/dev/null 2>&1 & echo $! > /tmp/pid")
    before = service.info(box)
    service.stop(signal.SIGKILL)
    (cordon.home / "service/leases" / name(stray)).write_text("")
    service.configuration.write_text(configuration + "http: {drain: 1h}")
    service.start()
    assert service.info(box) == before
    assert service.pools()["base"]["claimed"] == 2
    assert service.shell(service.act(stray, "connect", 200).json, "echo found") == "found\n"

    with contextlib.closing(service.connection()) as connection:
        script = "until [ -e /tmp/go ]; do sleep 0.2; done; kill -0 $(cat /tmp/pid); echo alive"
        connection.request(**service.start_request(box, script))
        response = connection.getresponse()
        service.process.terminate()
        wait_until(lambda: service.log("draining"))
        cordon("exec", name(box), "--", "touch", "/tmp/go")
        assert read_output(response) == "alive\n"
    assert service.process.wait(PATIENCE) == 0
    assert state(cordon, box) == "running"


def test_a_node_marks_what_it_makes_and_drains_for_its_sandboxes(cordon, service, configuration):
    older = service.create()
    service.shell(older, "sleep 100000 >/dev/null 2>&1 & echo $! > /tmp/pid")
    service.stop()
    node = "a-name-of-the-full-28-length"
    configuration += f"node: {node}\nleases: {{drain: 1h}}\n"
    service.configuration.write_text(configuration)
    service.start().wait_until_ready()
    snapshot = service.act(older, "snapshots", 201, name="kept").json["snapshotID"]
    assert snapshot == f"{service.key_id}.kept@{node}"
    service.request("POST", "/sandboxes", {"templateID": "kept@elsewhere"}, status=404)
    for box in (service.create(), service.create(templateID=snapshot), *fork(service, older, 1)):
        assert re.fullmatch(f"[a-z]+-[0-9a-f]{{22}}-{node}", name(box))
        assert len(f"65535-{name(box)}") <= 63
        service.kill(box)

    assert service.request("GET", "/readyz/room", status=200).data == b"ready\n"
    service.reload(configuration + "limits: {sandboxes: 1, queue_wait: 1h}")
    assert service.request("GET", "/readyz/room", status=503).data == b"full\n"
    service.request("GET", "/readyz", status=200)
    service.request("POST", "/sandboxes", {}, headers={"Cordon-Try-Elsewhere": "1"}, status=503)
    service.reload(configuration)

    service.process.terminate()
    wait_until(lambda: service.log("draining"))
    assert service.request("GET", "/readyz/room", status=503).data == b"draining\n"
    for template in ("base", snapshot):
        service.request("POST", "/sandboxes", {"templateID": template}, status=503)
    service.act(older, "fork", 503)
    service.request("DELETE", f"/templates/{urllib.parse.quote(snapshot)}", status=204)
    service.stop()
    assert state(cordon, older) == "paused"
    service.start()
    assert service.shell(older, "kill -0 $(cat /tmp/pid); echo alive") == "alive\n"
    service.kill(older)
    service.stop()
    service.configuration.write_text(configuration.split("node:")[0])


@pytest.mark.soak
def test_an_upgraded_connection_under_tls_ends_with_its_client(service, configuration, tmp_path):
    box = service.create()
    reply = r"HTTP/1.1 101 Yes\r\nUpgrade: echo\r\nConnection: Upgrade\r\n\r\n"
    service.shell(
        box,
        f"""printf '{reply}' > /tmp/reply
        nc -ll -p 8000 -e sh -c 'read line; cat /tmp/reply -' >/dev/null 2>&1 &
        until grep -q :1F40 /proc/net/tcp*; do sleep 0.1; done""",
    )
    service.stop(signal.SIGKILL)
    _, certificate = make_tls(tmp_path, ["localhost"])
    tls = f"tls: {{certificate: {certificate}, key: {tmp_path}/key.pem}}"
    trust = ssl.create_default_context(cafile=certificate)
    with Service(service.cordon, configuration + tls, tls=trust) as secure:
        plain = socket.create_connection(("127.0.0.1", secure.port), timeout=PATIENCE)
        with trust.wrap_socket(plain, server_hostname="localhost") as client:
            head = f"Host: 8000-{name(box)}.localhost\r\nConnection: Upgrade\r\nUpgrade: echo"
            client.sendall(f"GET / HTTP/1.1\r\n{head}\r\n\r\n".encode())
            with client.makefile("rb") as lines:
                assert b" 101 " in lines.readline()
                client.sendall(b"hello\n")
                assert b"hello\n" in lines
        wait_until(lambda: b"cordon_http_requests 1\n" in secure.request("GET", "/metrics").data)
