"""Guests that were saved with a feature that the host no longer has."""

import pytest
from harness import TINY, Sandbox
from projects import changes, populate
from saved_machines import add_features, lose_page_tables
from service_harness import Service

WORK = "echo new >edited; echo new >/var/tmp/file; echo new >/dev/shm/file"
SURVIVORS = "cat edited /var/tmp/file; ls /dev/shm"
BOOTED = "new\nnew\n"


def strand(sandbox):
    """No host offers a guest VT-x."""
    add_features(sandbox, 1, "ecx", 1 << 5)


@pytest.fixture
def sandbox(cordon, workspace):
    populate(workspace, "edited")
    sandbox = cordon.create(*TINY, "--workspace", workspace)
    sandbox.shell(WORK)
    return sandbox


def test_lost_speculation_controls_strand_nothing(cordon, sandbox):
    """No host offers them all: KVM never passes on the bits of srbds_ctrl and tsx_force_abort."""
    cordon("pause", sandbox)
    add_features(sandbox, 7, "edx", 0xFC002600)
    cordon("resume", sandbox)
    assert sandbox.shell(SURVIVORS) == BOOTED + "file\n"


def test_a_paused_sandbox_boots_with_its_work(cordon, sandbox, workspace):
    assert "cordon pause" in cordon.refusal("resume", sandbox, "--cold")
    cordon("pause", sandbox)
    strand(sandbox)
    for command in ("resume", "resume", "fork"):
        line = cordon.refusal(command, sandbox)
        assert "lacks: vmx;" in line and line.endswith(f"run `cordon resume {sandbox} --cold`\n")
    assert "only one" in cordon.refusal("resume", sandbox, "--cold", "--last-saved")

    # A boot that fails leaves it paused.
    kernel = sandbox.directory / "kernel"
    hidden = kernel.rename(sandbox.directory / "hidden-kernel")
    assert "kernel" in cordon.refusal("resume", sandbox, "--cold")
    hidden.rename(kernel)
    assert sandbox.state() == "paused" and "vmx" in cordon.refusal("resume", sandbox)

    cordon("resume", sandbox, "--cold")
    assert not list(sandbox.directory.glob("m[ae]*.0*"))
    assert sandbox.shell(SURVIVORS) == BOOTED
    sandbox.cycle()
    assert "crashed" not in cordon("apply", sandbox).err
    assert (workspace / "edited").read_text() == "new\n"


def test_only_two_failures_after_waking_end_a_pause(cordon, sandbox):
    cordon("pause", sandbox)
    lose_page_tables(sandbox)
    assert "reset itself" in cordon("resume", sandbox, status=1).err

    # Neither of these gets as far as waking it.
    image = sandbox.directory / "image"
    hidden = image.rename(sandbox.directory / "hidden-image")
    for options in ((), ("--cold",)):
        assert "image" in cordon.refusal("resume", sandbox, *options)
        assert sandbox.state() == "paused"
    hidden.rename(image)

    assert "reset itself" in cordon("resume", sandbox, status=1).err
    assert sandbox.state() == "stopped"


def test_a_branch_that_was_not_flushed_keeps_its_doubts_and_spoils_no_other_disk(cordon, workspace):
    populate(workspace, "emptied")
    sandbox = cordon.create("--workspace", workspace)
    # Every flush of the branch waits for this lock, and the kernel writes nothing by itself.
    hold = """echo 0 >/proc/sys/vm/dirty_writeback_centisecs
        exec 3</proc/1/fd/3/branch/0.upper; flock 3; sleep 600 >/dev/null 2>&1 &"""
    sandbox.shell(hold, "--user", "root")
    sandbox.shell(": >emptied; sync emptied; echo new >/var/tmp/file")
    assert "may not show" in cordon("pause", sandbox).err
    lose_page_tables(sandbox)
    assert "--cold" in cordon("resume", sandbox, status=1).err

    cordon("resume", sandbox, "--cold")
    report = cordon.json("apply", sandbox)
    found = report["crashed"], (workspace / "emptied").read_text()
    assert (*found, sandbox.shell("cat /var/tmp/file || :")) == (True, "emptied\n", "new\n")


def test_a_snapshot_boots_with_all_that_was_written_before_it(cordon, sandbox):
    clone = cordon.create("--from", sandbox.snapshot(), "--cold", "--cpu-baseline", "x86-64-v2")
    assert clone.shell(SURVIVORS + "; hostname") == f"{BOOTED}{clone}\n"
    assert cordon.sandboxes()[clone.name]["cpu_baseline"] == "x86-64-v2"
    assert list(changes(cordon, clone)) == ["edited"]
    assert not cordon.json("diff", clone)["crashed"]


def test_a_snapshot_of_a_checkpoint_does_too(cordon, workspace, tmp_path):
    cordon = cordon.with_history()
    sandbox = cordon.create(*TINY, "--workspace", workspace)
    sandbox.shell(f"{WORK}; exec 3>open; echo half >&3; sleep 600 >/dev/null 2>&1 &")
    assert cordon("snapshot", "create", f"{sandbox}@1", "first").err == ""
    cordon("snapshot", "export", "first", tmp_path / "archive")
    cordon("snapshot", "import", tmp_path / "archive", "second")

    cold, warm = (
        cordon.create("--from", "second", "--workspace", workspace, *flags)
        for flags in (["--cold"], [])
    )
    assert cold.shell(SURVIVORS) == BOOTED
    report = cordon.json("diff", cold)
    assert (report["crashed"], report["doubtful"]["paths"]) == (False, ["open"])
    assert warm.shell(f"{SURVIVORS}; pidof sleep >/dev/null; sync") == BOOTED + "file\n"

    [machine] = cordon.home.glob(f"history/{cordon.sandboxes()[sandbox.name]['id']}/@1/machine.*")
    machine.unlink()
    machine.write_text("unfit for this host")
    assert "may lack its last seconds" in cordon("snapshot", "create", f"{sandbox}@1").err


@pytest.mark.soak
@pytest.mark.parametrize("mode", ["branch", "ro", "rw", "none"])
def test_a_cold_rollback_to_a_checkpoint_has_its_last_writes(cordon, workspace, mode):
    cordon = cordon.with_history()
    options = ("--no-workspace",) if mode == "none" else ("--workspace", workspace, "--mode", mode)
    sandbox = cordon.create(*TINY, *options)
    for word in ("first", "second"):
        sandbox.shell(f"echo {word} >/var/tmp/file")
    result = cordon("rollback", sandbox, "@1", "--cold", "--share-workspace")
    assert "may lack" not in result.err
    assert sandbox.shell("cat /var/tmp/file") == "first\n"


def test_a_stranded_snapshot_can_be_rolled_back_to(cordon, sandbox):
    cordon("pause", sandbox)
    strand(sandbox)
    sandbox.snapshot("old")
    assert "run `cordon create --from old --cold`" in cordon.refusal("create", "--from", "old")
    other = cordon.create(*TINY, "--workspace", cordon.sandboxes()[sandbox.name]["workspace"])
    assert f"run `cordon rollback {other} old --cold`" in cordon.refusal("rollback", other, "old")
    cordon("rollback", other, "old", "--cold")
    assert other.shell(SURVIVORS) == BOOTED
    assert list(changes(cordon, other)) == ["edited"]


def test_a_client_of_the_service_can_boot_them(cordon):
    with Service(cordon, "pools: {base: {image: tiny, memory: 128M, minimum: 0}}\n") as service:
        service.wait_until_ready()
        box = service.create()
        service.shell(box, f"cd; {WORK}")
        service.act(box, "pause", 204)
        strand(Sandbox(cordon, box["sandboxID"]))
        old = service.act(box, "snapshots", 201).json["snapshotID"]

        assert "connect with memory: false" in service.act(box, "connect", 500).message
        service.act(box, "connect", 201, memory=False, timeout=3600)
        assert service.shell(box, f"cd; {SURVIVORS}; rm edited") == BOOTED

        path = f"/cordon/v1/sandboxes/{box['sandboxID']}/rollback"
        assert "memory: false" in service.request("POST", path, {"snapshotID": old}).message
        service.request("POST", path, {"snapshotID": old, "memory": False}, status=204)
        assert service.shell(box, f"cd; {SURVIVORS}") == BOOTED

        cold = {"cordon.memory": "false"}
        assert "cordon.memory" in service.request("POST", "/sandboxes", {"templateID": old}).message
        service.request("POST", "/sandboxes", {"templateID": "base", "metadata": cold}, status=400)
        clone = service.create(templateID=old, metadata=cold)
        assert service.shell(clone, f"cd; {SURVIVORS}") == BOOTED
