"""Pools, through `cordon serve`. tests/unit/service has the configuration and the queue."""

import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest
from harness import PATIENCE, TINY, wait_until
from oci_registries import docker_registry
from service_harness import LONG, Service

CONFIGURATION = """\
limits: {{queue: 0}}
workspace_roots: [{root}]
pools:
  base:
    image: tiny
    memory: 128M
    policy: {policy}
    minimum: 1
    maximum: 2
    warm_up:
      - cat /proc/sys/kernel/random/uuid > /tmp/warmed
      - mkfifo /tmp/ask /tmp/answer
      - (while read word < /tmp/ask; do echo noise; echo "$word $STAGE" > /tmp/answer; done) &
    on_claim: test -z "$REFUSE" || {{ echo "$REFUSE"; exit 3; }}; echo "$TASK" > /tmp/claimed
"""
ASK = "echo hello > /tmp/ask; cat /tmp/answer"


@pytest.fixture(scope="module")
def world(module_cordon, tmp_path_factory):
    root, policy = tmp_path_factory.mktemp("root"), tmp_path_factory.mktemp("pool") / "policy.yaml"
    policy.write_text("environment: {set: {STAGE: one}}\n")
    configuration = CONFIGURATION.format(root=root, policy=policy)
    with Service(module_cordon, configuration) as service:
        yield SimpleNamespace(
            service=service, root=root, policy=policy, configuration=configuration
        )


def fill(service, name="base"):
    def is_full():
        pool = service.pools()[name]
        assert pool["error"] is None
        return pool["ready"] == pool["minimum"] and pool

    return wait_until(is_full)


@pytest.fixture
def service(world):
    fill(world.service)
    yield world.service
    for sandbox in world.service.owned():
        world.service.kill({"sandboxID": sandbox["name"]})


def staged(cordon):
    return set(cordon.home.glob("staging/*"))


def settle(cordon):
    """Waits until only the pool's template and its ready sandbox are staged, and returns them."""
    return wait_until(lambda: len(paths := staged(cordon)) == 2 and paths)


def refusal(service, status, **body):
    body = {"templateID": "base", "timeout": LONG} | body
    return service.request("POST", "/v2/sandboxes", body, status=status)


def test_claims_share_the_warm_up_and_nothing_else(module_cordon, service):
    assert service.owned() == [] and module_cordon.sandboxes() == {}
    before = service.pools()["base"]
    with ThreadPoolExecutor() as threads:
        sandboxes = list(threads.map(lambda task: service.create(envVars={"TASK": task}), "ab"))
    script = f"cat /tmp/warmed /tmp/claimed /etc/machine-id; hostname; echo $TASK; {ASK}"
    first, second = (service.shell(sandbox, script).splitlines() for sandbox in sandboxes)
    assert first[0] == second[0] and first[2] != second[2]
    for task, sandbox, lines in zip("ab", sandboxes, (first, second), strict=True):
        assert [lines[1], *lines[3:]] == [task, sandbox["sandboxID"], task, "hello one"]
    pool = service.pools()["base"]
    assert pool["claims_ready"] > before["claims_ready"]
    assert (pool["ready"], pool["claimed"]) == (0, 2)

    full = refusal(service, 429)
    assert "maximum of 2" in full.message and full.headers["Retry-After"]
    module_cordon("rm", sandboxes[0]["sandboxID"])
    assert fill(service)["claimed"] == 1


def test_failed_on_claim_delivers_nothing(service):
    message = refusal(service, 500, envVars={"REFUSE": "not today"}).message
    assert "on_claim failed: it ended with status 3" in message and "not today" in message
    assert service.owned() == []


def test_workspace_comes_only_from_a_root(world, service, tmp_path):
    (world.root / "project").mkdir()
    (world.root / "project/file").write_text("the project's\n")
    (world.root / "way-out").symlink_to(tmp_path)
    for path in (tmp_path, world.root / "way-out", world.root / "..", "project"):
        refusal(service, 403, metadata={"cordon.workspace": str(path)})
    sandbox = service.create(metadata={"cordon.workspace": str(world.root / "project")})
    assert service.shell(sandbox, f"cat /workspace/file; {ASK}") == "the project's\nhello one\n"


def test_no_claim_gets_yesterdays_policy(world, service):
    world.policy.write_text("environment: {set: {STAGE: two}}\n")
    assert service.shell(service.create(), ASK) == "hello two\n"


def test_reload_keeps_what_is_unchanged_and_reports_what_fails(module_cordon, world, service):
    before = settle(module_cordon)
    broken = "  broken: {image: tiny, memory: 128M, warm_up: echo no such library; false}\n"
    service.reload(world.configuration + broken)
    error = wait_until(lambda: service.pools()["broken"]["error"])
    assert "warm_up failed" in error and "no such library" in error
    assert "no such library" in refusal(service, 500, templateID="broken").message
    service.request("GET", "/readyz", status=503)
    service.reload(world.configuration)
    wait_until(lambda: staged(module_cordon) == before)
    service.wait_until_ready()

    module_cordon("pool", "refresh", "base")
    wait_until(lambda: not staged(module_cordon) & before)
    fill(service)


def test_killed_service_leaves_no_unclaimed_sandbox(module_cordon, service):
    [lock] = [lock for path in settle(module_cordon) for lock in path.glob("monitor.lock")]
    monitor = int(lock.read_text())
    service.stop(signal.SIGKILL)
    alive = f"grep -s '^State:.[^Z]' /proc/{monitor}/status || true"
    wait_until(lambda: not module_cordon.on_host(alive))
    service.start()
    wait_until(lambda: not lock.parent.exists())
    assert module_cordon.sandboxes() == {}


def test_a_pool_follows_a_snapshot_in_a_registry(cordon, world, service, tmp_path):
    def push(word):
        box.shell(f"echo {word} > /tmp/pushed")
        cordon("snapshot", "push", box.snapshot(), reference)

    def read(script="cat /tmp/pushed", **body):
        sandbox = service.create(templateID="pulled", **body)
        return service.shell(sandbox, script).split()

    box = cordon.create(*TINY, "--no-workspace", "--user", "root")
    (world.root / "claimed").mkdir()
    (world.root / "claimed/file").write_text("project\n")
    with docker_registry(tmp_path) as registry:
        reference = f"{registry.host}/team/warm:1"
        service.reload(world.configuration + f"  pulled: {{snapshot: '{reference}', minimum: 0}}\n")
        assert "team/warm" in wait_until(lambda: service.pools()["pulled"]["error"])
        push("first")
        cordon("pool", "refresh", "pulled")
        metadata = {"cordon.workspace": str(world.root / "claimed")}
        script = "cat /tmp/pushed /workspace/file; id -un"
        assert read(script, metadata=metadata) == ["first", "project", "root"]
        push("second")
        more = "warm_up: echo more >> /tmp/pushed, minimum: 0"
        service.reload(world.configuration + f"  pulled: {{snapshot: '{reference}', {more}}}\n")
        assert read() == ["second", "more"]
    pool = service.pools()["pulled"]
    assert (pool["snapshot"], pool["image"], pool["memory"]) == (reference, "tiny", 128 << 20)

    def copies():
        return [name for name in cordon.snapshots() if name.startswith("pool.")]

    assert len(copies()) == 1
    service.reload(f"limits: {{memory: 100M}}\npools: {{large: {{snapshot: '{reference}'}}}}")
    assert "more than limits.memory" in wait_until(lambda: service.pools()["large"]["error"])
    service.reload(world.configuration)
    wait_until(lambda: not copies())


def test_removing_a_pool_ends_its_pull(world, service):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        silent.settimeout(PATIENCE)
        reference = f"127.0.0.1:{silent.getsockname()[1]}/team/warm:1"
        service.reload(world.configuration + f"  stuck: {{snapshot: '{reference}'}}\n")
        with silent.accept()[0] as connection:
            service.reload(world.configuration)
            # Well before the pull would give up by itself.
            connection.settimeout(20)
            while connection.recv(4096):
                pass
    assert "stuck" not in service.pools()


@pytest.mark.soak
def test_cycles_leave_no_descriptor_thread_or_zombie(module_cordon, world, service):
    process = Path(f"/proc/{service.process.pid}")

    def cycle():
        sandbox = service.create()
        assert service.shell(sandbox, "echo ran") == "ran\n"
        service.kill(sandbox)

    def count():
        children = sum(len(path.read_text().split()) for path in process.glob("task/*/children"))
        return len(list(process.glob("fd/*"))), len(list(process.glob("task/*"))), children

    # With a network, each sandbox has a proxy that is the service's child even under emulation.
    world.policy.write_text("network: {allow: [unused.test]}\n")
    cycle()
    fill(service)
    before = count()
    for _ in range(30):
        cycle()
    fill(service)
    wait_until(lambda: all(now <= then for now, then in zip(count(), before, strict=True)))
    wait_until(lambda: len(list(module_cordon.home.glob("network/*"))) == 1)


@pytest.mark.soak
def test_workspace_with_a_setup_is_warmed_up_at_the_claim(module_cordon, world, service):
    project = world.root / "set-up"
    project.mkdir()
    (project / "cordon.yaml").write_text("setup: echo installed > output\n")
    module_cordon("trust", project)
    sandbox = service.create(metadata={"cordon.workspace": str(project)})
    assert service.shell(sandbox, f"cat /workspace/output; {ASK}").startswith("installed\nhello")
