"""Snapshots between two installations, on emulated hosts with different CPUs."""

import shutil
import subprocess

import pytest
from harness import BINARY, PATIENCE, TINY, Cordon
from manual import example
from oci_registries import docker_registry

MACHINE = (*TINY, "--no-workspace")
EMULATED = {"CORDON_ACCEL": "emulated"}
# Against the usual emulated host it lacks three features and an address bit, and adds XSAVE.
OTHER_CPU = "max,erms=off,fsrm=off,aes=off,adx=off,bmi2=off,phys-bits=39"
# Its sum is in an SSE register for much of the time, and each round needs the timer.
COUNTER = """while :; do
    awk 'BEGIN { for (i = 0; i < 999; i++) sum += 0.5; print sum }' >>/dev/shm/sums; sleep 0.5
done"""
GOES_ON = "wc -l </dev/shm/sums >/tmp/n; while [ $(wc -l </dev/shm/sums) = $(cat /tmp/n) ]; do "
GOES_ON += "sleep 0.2; done; sort -u /dev/shm/sums"


@pytest.fixture(scope="module")
def here(module_cordon):
    return module_cordon.variant(environment=module_cordon.environment | EMULATED)


@pytest.fixture(scope="module")
def there(tmp_path_factory):
    """Its installation has no kernel and no image, so a snapshot must bring its own."""
    root = tmp_path_factory.mktemp("there")
    resources = root / "installed/lib/cordon"
    resources.mkdir(parents=True)
    for path in (BINARY.parent / "lib/cordon").iterdir():
        if path.name == "cordon-image":
            shutil.copy(path, resources)
        elif path.name not in ("vmlinux", "images"):
            (resources / path.name).symlink_to(path)
    node = Cordon(root)
    node.command = [shutil.copy(BINARY, root / "installed")]
    node.environment |= EMULATED | {"CORDON_EMULATOR_CPU": OTHER_CPU}
    yield node
    node("emulate", "--stop", "--force")


@pytest.fixture(scope="module")
def registry(tmp_path_factory):
    with docker_registry(tmp_path_factory.mktemp("registry")) as running:
        yield running.host


def move(registry, source, sandbox, target):
    pinned = source("snapshot", "push", sandbox.snapshot(), f"{registry}/moved").out.strip()
    source("rm", "--force", sandbox)
    return target("snapshot", "pull", pinned).out.strip()


def processor(sandbox):
    lines = sandbox.shell("cat /proc/cpuinfo").splitlines()
    return {key.strip(): value.strip() for key, _, value in (line.partition(":") for line in lines)}


def test_without_a_baseline_the_missing_features_are_named(here, there, registry):
    snapshot = move(registry, here, here.create(*MACHINE), there)
    refusal = there.refusal("create", "--from", snapshot)
    assert "this one lacks: aes, bmi2, adx;" in refusal and "--cpu-baseline" in refusal


def test_with_a_baseline_it_runs_there_and_back(here, there, registry):
    sandbox = here.create(*MACHINE, "--cpu-baseline", "x86-64-v2")
    shown = processor(sandbox)
    assert {"sse4_2", "popcnt", "cx16"} <= set(shown["flags"].split())
    assert not {"aes", "bmi2", "adx", "rdtscp"} & set(shown["flags"].split())
    assert shown["address sizes"] == "36 bits physical, 48 bits virtual"
    sandbox.shell(COUNTER, "--detach")
    sandbox.shell("until [ -s /dev/shm/sums ]; do sleep 0.2; done")
    for source, target in (here, there), (there, here):
        snapshot = move(registry, source, sandbox, target)
        assert target.snapshots()[snapshot]["cpu_baseline"] == "x86-64-v2"
        sandbox = target.create("--from", snapshot)
        assert sandbox.shell(GOES_ON) == "499.5\n"
    assert "--cpu-baseline" in here.refusal("create", "--from", snapshot, "--cpu-baseline", "host")
    here("rm", "--force", sandbox)


def test_host_below_the_baseline_of_its_policy_is_refused(here, tmp_path):
    (tmp_path / "policy.yaml").write_text("cpu_baseline: x86-64-v3\n")
    refusal = here.refusal("create", *MACHINE, "--policy", tmp_path / "policy.yaml")
    assert "below the baseline x86-64-v3, as it lacks fma, xsave, avx, f16c, avx2" in refusal
    assert "not a CPU baseline" in here.refusal("create", "--cpu-baseline", "v3", status=2)


@pytest.mark.soak
def test_example_in_the_manual(here, registry, tmp_path):
    # With the template that is there already.
    configuration = tmp_path / ".config/cordon"
    configuration.mkdir(parents=True)
    (configuration / "policy.yaml").write_text("image: tiny\nresources: {memory: 128M}\n")
    script = example("snapshots.md", "registry").replace("registry.example", registry)
    environment = here.environment | {"HOME": tmp_path, "PATH": f"{BINARY.parent}:/usr/bin:/bin"}
    with here.tidying():
        command = ["sh", "-ec", script]
        output = subprocess.check_output(
            command, env=environment, cwd=here.directory, timeout=PATIENCE, text=True
        )
        _, pinned, pulled, clone = output.split()
        assert pinned.endswith(f"@{here.snapshots()[pulled]['digest']}")
        assert here.sandboxes()[clone]["cpu_baseline"] == "x86-64-v2"
