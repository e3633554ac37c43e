"""Two nodes under Nomad behind HAProxy, set up as docs/fleet.md says, and driven by E2B's SDK.

The tests share the fleet and run in order. The last leaves it with one node.
"""

import contextlib
import json
import os
import signal
from types import SimpleNamespace

import clients
import nomad
import pytest
from harness import BINARY, Cordon, accelerator, wait_until
from manual import example
from oci_registries import docker_registry
from servers import PROXY, Server, fill_in, get, shell

ADDRESSES = {"one": "127.0.0.2", "two": "127.0.0.3"}
# Of each node. tests/clients/fleet.test.js fills them.
CAPACITY = 2

PRELUDE = """
import { Sandbox } from "e2b";
const patient = { requestTimeoutMs: 3_600_000, timeoutMs: 3_600_000 };
const on = (node) => ({ ...patient, headers: { "Cordon-Node": node } });
const run = async (id, script) =>
  (await (await Sandbox.connect(id, patient)).commands.run(script, patient)).stdout;
async function list() {
  const ids = [];
  for (const pages = Sandbox.list(); pages.hasNext; )
    ids.push(...(await pages.nextItems()).map((info) => info.sandboxId));
  return ids;
}
const create = async (options = patient) => (await Sandbox.create(options)).sandboxId;
"""


@pytest.fixture(scope="module")
def registry(tmp_path_factory):
    with docker_registry(tmp_path_factory.mktemp("registry")) as running:
        yield running


@pytest.fixture(scope="module")
def warmed(tmp_path_factory, folder, registry):
    """What the one warm-up left in /tmp/warmed. Its machine is gone before any node starts."""
    root = tmp_path_factory.mktemp("workstation")
    cordon = Cordon(root)
    policy = root / "home/.config/cordon/policy.yaml"
    policy.parent.mkdir(parents=True)
    policy.write_text("image: tiny\nresources: {memory: 128M}\n")
    script = "cat /proc/sys/kernel/random/uuid | tee /tmp/warmed; sleep 99999 &>/dev/null &"
    (folder / "warm-up.sh").write_text(script)
    env = cordon.environment | {"PATH": f"{BINARY.parent}:/usr/bin:/bin", "REGISTRY": registry.host}
    try:
        return shell(example("fleet.md", "warm-up"), folder, env).out.splitlines()[0]
    finally:
        cordon("emulate", "--stop", "--force")


@pytest.fixture(scope="module")
def fleet(tmp_path_factory, folder, registry, warmed):
    root = tmp_path_factory.mktemp("fleet")
    fill_in(
        folder / "service.yaml",
        {
            "registry.example.com": registry.host,
            "memory: 12G": f"sandboxes: {CAPACITY}",
            "minimum: 2": "minimum: 1",
        },
    )
    fill_in(folder / "nodes.cfg", {"192.0.2.1": ADDRESSES["one"], "192.0.2.2": ADDRESSES["two"]})
    key = shell(example("fleet.md", "keys"), folder).out.strip()
    operator = {
        "NOMAD_ADDR": f"http://{nomad.API}",
        "NOMAD_VAR_program": str(BINARY),
        "NOMAD_VAR_user": "",
        "NOMAD_VAR_state": str(root / "state"),
        "NOMAD_VAR_network": "fleet",
        "NOMAD_VAR_memory": "1024",
        "NOMAD_VAR_environment": json.dumps({"CORDON_ACCEL": accelerator()}),
    }
    urls = dict.fromkeys(
        ("E2B_API_URL", "E2B_SANDBOX_URL", "E2B_VOLUME_API_URL"), f"http://{PROXY}"
    )
    client = urls | {"E2B_API_KEY": key, "E2B_DOMAIN": "localhost", "HOME": str(root)}
    with contextlib.ExitStack() as stack:
        server = stack.enter_context(nomad.Agent("server", "127.0.0.1", root / "server"))
        # A client that comes sooner is refused, and tries again only after a quarter of a minute.
        server.wait_until(lambda: "initialized keyring" in server.log.read_text())
        agents = {}
        for name, address in ADDRESSES.items():
            stack.callback(switch_off, root / "state" / name)
            agent = nomad.Client(name, address, root / name, example("fleet.md", "nomad-client"))
            agents[name] = stack.enter_context(agent)
        for agent in agents.values():
            agent.wait_until(agent.node)
        shell(example("fleet.md", "nomad"), folder, operator)
        for name, agent in agents.items():
            agent.wait_until(lambda name=name: room(name) == "ready")
        proxy = stack.enter_context(Server("haproxy", example("fleet.md", "proxy"), folder))
        proxy.wait_until(lambda: get(PROXY, "/healthz") == "ok\n")
        yield SimpleNamespace(
            agents=agents,
            proxy=proxy,
            state=root / "state",
            client=client,
            operate=lambda script: shell(script, folder, operator),
        )


def switch_off(home):
    """Ends the guests of that state directory at once, as a power cut would."""
    env = {"CORDON_HOME": str(home), "CORDON_ACCEL": accelerator()}
    if accelerator() == "emulated":
        shell("cordon emulate --stop --force", "/", env)
        return
    for sandbox in json.loads(shell("cordon ls --json", "/", env).out):
        if sandbox["state"] == "running":
            lock = home / "sandboxes" / sandbox["name"] / "monitor.lock"
            os.kill(int(lock.read_text()), signal.SIGKILL)


def room(node):
    return (get(f"{ADDRESSES[node]}:7700", "/readyz/room") or "").strip()


def sdk(fleet, expression):
    """The value of a JavaScript expression, which may use PRELUDE."""
    script = f"{PRELUDE}\nconsole.log(JSON.stringify(await ({expression})));"
    arguments = ("--input-type=module", "--eval", script)
    return json.loads(clients.run_node(*arguments, directory=clients.CLIENTS, env=fleet.client).out)


def refusal(fleet, expression):
    return sdk(fleet, f"{expression}.then(() => 'no error', (error) => error.message)")


def node_of(identifier):
    return identifier.split("-", 2)[2]


def wait_for_proxy(fleet, server, state):
    """Until HAProxy's checks have it UP or DOWN. It logs only changes, and starts with UP."""

    def is_so():
        lines = fleet.proxy.log.read_text().splitlines()
        changes = [line for line in lines if f"Server {server} is " in line]
        return f" is {state}" in (changes[-1] if changes else " is UP")

    fleet.proxy.wait_until(is_so)


def test_the_sdk_sees_one_service(fleet, warmed, tmp_path):
    env = fleet.client | {"WARMED": warmed, "CAPACITY": str(CAPACITY)}
    clients.run_tests("fleet.test.js", directory=tmp_path, env=env)


def test_a_new_key_reaches_every_node(fleet):
    key = fleet.operate("CORDON_HOME=$PWD/operator cordon key add other").out.strip()
    fleet.operate(example("fleet.md", "nomad"))
    for node in ADDRESSES:
        listing = f"Sandbox.list({{ ...on('{node}'), apiKey: '{key}' }}).nextItems()"
        wait_until(lambda listing=listing: refusal(fleet, listing) == "no error")
    assert [len(agent.allocations()) for agent in fleet.agents.values()] == [1, 1]


def test_a_draining_node_serves_what_it_has_and_takes_no_more(fleet):
    agent = fleet.agents["two"]
    kept, paused = sdk(fleet, "Promise.all([create(on('two')), create(on('two'))])")
    sdk(fleet, f"Sandbox.pause('{paused}', patient)")
    wait_for_proxy(fleet, "any_node/one", "UP")
    fleet.operate(f"nomad node drain -enable -yes -detach {agent.node()['ID']}")
    agent.wait_until(lambda: room("two") == "draining")

    others = sdk(fleet, f"Promise.all(Array.from({{ length: {CAPACITY} }}, () => create()))")
    assert list(map(node_of, others)) == ["one"] * CAPACITY
    assert "temporarily unavailable" in refusal(fleet, "create()")
    everything = sorted([kept, paused, *others])
    assert sorted(sdk(fleet, "list()")) == everything
    for identifier in (kept, paused):
        assert sdk(fleet, f"run('{identifier}', 'hostname')") == f"{identifier}\n"

    assert all(sdk(fleet, f"Promise.all({everything}.map((id) => Sandbox.kill(id, patient)))"))
    agent.wait_until(lambda: agent.allocations()[0]["ClientStatus"] == "complete")
    events = agent.allocations()[0]["TaskStates"]["serve"]["Events"]
    assert [event["ExitCode"] for event in events if event["Type"] == "Terminated"] == [0]
    agent.wait_until(lambda: not agent.node()["Drain"])
    fleet.operate(f"nomad node eligibility -enable {agent.node()['ID']}")
    agent.wait_until(lambda: room("two") == "ready")
    wait_for_proxy(fleet, "node_two/two", "UP")


def test_killing_one_node_leaves_the_other_serving(fleet, warmed):
    survivor, lost = sdk(fleet, "Promise.all([create(on('one')), create(on('two'))])")
    agent = fleet.agents["two"]
    [running] = [each for each in agent.allocations() if each["ClientStatus"] == "running"]
    log = agent.directory / f"data/alloc/{running['ID']}/alloc/logs/serve.stderr.0"
    events = map(json.loads, log.read_text().split("\n")[:-1])
    service = next(event["pid"] for event in events if event["event"] == "listening")
    agent.kill()
    os.kill(service, signal.SIGKILL)
    switch_off(fleet.state / "two")

    wait_for_proxy(fleet, "any_node/one", "UP")
    fresh = sdk(fleet, "create()")
    assert node_of(fresh) == "one"
    for identifier in (survivor, fresh):
        assert sdk(fleet, f"run('{identifier}', 'cat /tmp/warmed')") == f"{warmed}\n"
    wait_for_proxy(fleet, "node_two/two", "DOWN")
    assert "that node is down" in refusal(fleet, f"run('{lost}', 'true')")
    assert "the node two is down" in refusal(fleet, "list()")
