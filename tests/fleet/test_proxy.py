"""haproxy.cfg before stand-ins for nodes, for the moments that real ones cannot be held in."""

import contextlib
import http.client
import http.server
import json
import urllib.parse

import pytest
from harness import PATIENCE
from manual import example
from mock_servers import serve
from servers import PROXY, Server, fill_in, get
from service_harness import Reply

IDENTIFIER = "oak-0123456789abcdef012345"


class StandIn(http.server.BaseHTTPRequestHandler):
    """It passes every check, answers all else with `server.status`, and has two pages to list."""

    def answer(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        checking = self.requestline.endswith("HTTP/1.0")
        token = urllib.parse.parse_qs(urllib.parse.urlsplit(self.path).query).get("nextToken", [""])
        body = json.dumps([self.server.node + token[0]]).encode()
        self.send_response(200 if checking else self.server.status)
        if token == [""]:
            self.send_header("X-Next-Token", "/a_b")
        self.send_header("Content-Length", len(body))
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_POST = do_DELETE = answer

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def running(folder):
    with serve(StandIn) as one, serve(StandIn) as two:
        one.node, two.node = "one", "two"
        addresses = {
            "192.0.2.1:7700": f"127.0.0.1:{one.port}",
            "192.0.2.2:7700": f"127.0.0.1:{two.port}",
        }
        fill_in(folder / "nodes.cfg", addresses | {"str(one.two)": "str(one.gone.two)"})
        with Server("haproxy", example("fleet.md", "proxy"), folder) as proxy:
            proxy.wait_until(lambda: get(PROXY, "/healthz") == "ok\n")
            yield one, two


@pytest.fixture
def nodes(running):
    for node in running:
        node.status = 200
    return running


def request(method, path, body=None, **headers):
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    with contextlib.closing(http.client.HTTPConnection(PROXY, timeout=PATIENCE)) as connection:
        connection.request(method, path, body and json.dumps(body), headers)
        return Reply(connection.getresponse())


def create(**headers):
    return request("POST", "/v2/sandboxes", {"templateID": "base"}, **headers)


def test_creates_are_spread_and_a_repeated_one_goes_where_it_went(nodes):
    assert {create().json[0] for _ in range(64)} == {"one", "two"}
    for key in "abcd":
        assert len({create(Idempotency_Key=key).json[0] for _ in range(8)}) == 1


def test_a_node_that_filled_up_since_its_check_passes_the_create_on(nodes):
    one, two = nodes
    one.status = 503
    for key in "abcdefgh":
        assert create().json == create(Idempotency_Key=key).json == ["two"]
    two.status = 503
    assert create().status == 503


@pytest.mark.parametrize("node", ["one", "two"])
def test_every_way_to_name_a_sandbox_or_a_snapshot(nodes, node):
    box, other = f"{IDENTIFIER}-{node}", {"one": "two", "two": "one"}[node]
    for reply in (
        request("DELETE", f"/sandboxes/{box}", Cordon_Node=other),
        request("POST", f"/v2/sandboxes/{box}/connect"),
        request("GET", f"/cordon/v1/sandboxes/{box}/diff"),
        request("POST", "/process.Process/List", E2b_Sandbox_Id=box),
        request("GET", f"/files?path=a&sandboxID={box}"),
        request("GET", f"/sandboxes/{IDENTIFIER}-{other}", Host=f"80-{box}.example.com:7700"),
        request("GET", f"/sandboxes/{IDENTIFIER}", Cordon_Node=node),
        request("POST", "/sandboxes", {"metadata": {"a": "@"}, "templateID": f"key.name@{node}"}),
        request("DELETE", f"/templates/key.name%40{node}"),
        create(Cordon_Node=node),
    ):
        assert reply.json == [node]


def test_a_list_says_that_a_node_is_gone_and_can_go_on(nodes):
    pages, token = [], ""
    while token is not None and len(pages) < 10:
        reply = request("GET", f"/v2/sandboxes?limit=1&nextToken={urllib.parse.quote_plus(token)}")
        pages.append(reply.json if reply.status == 200 else reply.status)
        assert reply.status == 200 or "the node gone is down" in reply.json["message"]
        token = reply.headers["X-Next-Token"]
    assert pages == [["one"], ["one/a_b"], 503, ["two"], ["two/a_b"]]
