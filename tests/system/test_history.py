"""Checkpoints: one after every command, and @K in the commands that take a saved state."""

import json
import os
import random

import pytest
import zstandard
from harness import TINY, Sandbox, read_until, wait_until
from released import released
from service_harness import Service, addition

# A process, a file in memory, one on the root disk and one in the workspace.
PLACES = "/dev/shm/state ~/state state"


@pytest.fixture
def cordon(cordon):
    return cordon.with_history()


def history(box):
    return {each["checkpoint"]: each for each in box.cordon.json("history", box)}


def history_directory(box):
    return box.cordon.home / "history" / box.cordon.sandboxes()[box.name]["id"]


def await_flush(box, name):
    wait_until((history_directory(box) / name / "checkpoint.json").exists)


def changed(cordon, *sides):
    return [change["path"] for change in cordon.json("diff", *sides)["changes"]]


def test_every_command_is_a_checkpoint(cordon, workspace, tmp_path):
    (workspace / "old").write_text("old\n")
    box = cordon.create(*TINY, cwd=workspace)
    box.shell("echo 1 >/dev/shm/state; mkdir d; echo 1 >d/a; touch gone; rm gone; sleep 999 &")
    box.exec(
        *("sh", "-c", "echo 2 >/dev/shm/state; killall sleep; rm old; echo 2 >'b\033'; exit 3"),
        flags=("--result", tmp_path / "result"),
        status=3,
    )
    assert json.loads((tmp_path / "result").read_text())["checkpoint"] == "@2"
    listed = {name: each for name, each in history(box).items() if "." not in name}
    assert [(name, each["status"], each["current"]) for name, each in listed.items()] == [
        ("@0", None, False),
        ("@1", 0, False),
        ("@2", 3, True),
    ]
    assert listed["@1"]["command"][:2] == ["sh", "-ec"]
    assert [each["files"] for each in listed.values()] == [[], ["d/a"], ["b\033", "old"]]
    table = cordon("history", box).out
    assert "@2 (current)" in table and "b\\x1b, old" in table and "\033" not in table

    assert changed(cordon, f"{box}@1") == ["d/a"]
    assert changed(cordon, f"{box}@1", f"{box}@2") == ["b\033", "old"]
    assert changed(cordon, f"{box}@2", box) == []
    assert "fork it or roll back" in cordon.refusal("apply", f"{box}@1")
    assert "SANDBOX@1" in cordon.refusal("diff", box, "@1", status=2)
    assert "name one snapshot" in cordon.refusal("rollback", box, status=2)

    look = "cat /dev/shm/state; pidof sleep >/dev/null && echo alive; ls"
    [fork] = (Sandbox(cordon, name) for name in cordon("fork", f"{box}@1").out.split())
    assert fork.shell(look).split() == ["1", "alive", "d", "old"]
    assert list(history(fork)) == ["@0", "@1"]
    snapshot = cordon("snapshot", "create", f"{box}@1").out.strip()

    cordon("rollback", box, "@1")
    assert box.shell(look).split() == ["1", "alive", "d", "old"]
    assert history(box)["@3"]["parent"] == "@1"
    cordon("undo", box)
    assert history(box)["@2"]["current"]
    cordon("rollback", box, "@0")
    assert box.shell("ls /dev/shm; ls").split() == ["old"]
    cordon("rollback", box, snapshot)
    assert box.shell(look).split() == ["1", "alive", "d", "old"]
    assert history(box)["@5"]["parent"] is None

    assert "has no checkpoint @9" in cordon.refusal("rollback", box, "@9")
    for name in ("@", "@01", "@-1", "@1.0", "@1/../@2"):
        assert "does not name a checkpoint" in cordon.refusal("fork", f"{box}{name}")


def test_a_long_command_is_saved_when_its_workspace_goes_quiet(cordon, workspace):
    box = cordon.create(*TINY, cwd=workspace)
    script = 'echo early >f; read line; echo late >f; echo "$line"'
    with box.start(script, stdin=-1) as command:
        during = wait_until(lambda: history(box).get("@1.1"))
        assert (during["status"], during["files"]) == (None, ["f"])
        assert box.shell("cat f") == "early\n"
        command.stdin.write(b"still here\n")
        command.stdin.flush()
        assert read_until(command.stdout) == b"still here\n"
        assert command.wait() == 0
    assert list(history(box)) == ["@0", "@1.1", "@1", "@2"]
    # Restored, the command would read the end of its input and go on.
    assert "+early" in cordon("diff", f"{box}@1.1").out


def test_a_checkpoint_keeps_its_base(cordon, workspace):
    (workspace / "host").write_text("first\n")
    box = cordon.create(*TINY, cwd=workspace)
    box.shell("echo edit >guest")
    cordon("apply", box)
    (workspace / "host").write_text("second\n")
    assert box.shell("cat host") == "second\n"
    cordon("pause", box)
    cordon("gc")
    assert changed(cordon, f"{box}@1") == ["guest"]
    assert changed(cordon, f"{box}@2") == []
    cordon("rollback", box, "@1")
    assert box.shell("cat host guest") == "first\nedit\n"


def test_an_export_has_nothing_that_only_checkpoints_had(cordon, tmp_path):
    def exported(source):
        archive = tmp_path / source
        cordon("snapshot", "export", cordon("snapshot", "create", source).out.strip(), archive)
        return zstandard.ZstdDecompressor().decompressobj().decompress(archive.read_bytes())

    # Made in place, a byte at a time, so that no buffer holds it whole.
    spell = "for part in {}; do printf $part; done | dd bs=1 of=/dev/shm/t conv=notrunc status=none"
    token = b"TOKEN-" * 8
    box = cordon.create(*TINY, "--no-workspace")
    assert "its first command" in cordon.refusal("rollback", box, f"{box}@0")
    box.shell(spell.format("T O K E N - " * 8))
    box.shell(spell.format("x " * len(token)) + "; head -c 4M /dev/zero | md5sum")
    [fork] = box.fork()
    assert token in exported(f"{box}@1")
    for sandbox in (box, fork):
        assert token not in exported(sandbox.name)
    [clone] = box.fork()
    assert clone.shell("cat /dev/shm/t") == "x" * len(token)


def test_thinning_keeps_numbers_and_abandoned_edits(cordon, workspace):
    box = cordon.create(*TINY, cwd=workspace)
    for script in ("true", "echo first >f", "echo abandoned >f"):
        box.shell(script)
    cordon("rollback", f"{box}@1")
    box.shell("true")
    for name in list(history(box)):
        await_flush(box, name)
    cordon.with_history("1K")("gc")
    left = {name: each["restorable"] for name, each in history(box).items()}
    assert (left.pop("@3"), left.pop("@4")) == (False, True)
    assert "@2" not in left
    assert "+abandoned" in cordon("diff", f"{box}@3").out
    assert "only its edits are left" in cordon.refusal("rollback", box, "@3")

    left_behind = history_directory(box) / "edits"
    assert left_behind.stat().st_size > 0
    os.truncate(left_behind, 11 << 20)
    assert "have left over 10G of edits" in cordon.refusal("rollback", box, "@4")

    cordon("discard", "--purge", box)
    assert history(box) == {} and not left_behind.exists()
    box.shell("true")
    assert list(history(box)) == ["@5"]


def test_a_restart_drops_what_was_not_flushed_and_a_purge_drops_all(cordon):
    box = cordon.create(*TINY, "--no-workspace")
    directory = history_directory(box)
    for number, name in ((1, "checkpoint.json"), (2, "checkpoint.pending")):
        box.shell(f"echo {number} >/dev/shm/state")
        await_flush(box, f"@{number}")
        record = directory / f"@{number}/checkpoint.json"
        record.write_text(json.dumps(json.loads(record.read_text()) | {"boot": "earlier"}))
        record.rename(record.with_name(name))
    assert list(history(box)) == ["@0", "@1"]
    assert "has no checkpoint @2" in cordon.refusal("rollback", box, "@2")

    cordon("rm", box)
    cordon("gc")
    cordon("undo", box)
    assert not (directory / "@2").exists()
    cordon("rollback", box, "@1")
    assert box.shell("cat /dev/shm/state") == "1\n"
    cordon("rm", "--purge", box)
    assert not directory.exists()


def test_the_policy_turns_it_off_and_writes_to_the_host_stay(cordon, workspace):
    box = cordon.create(*TINY, "--mode", "rw", cwd=workspace)
    box.shell("echo 1 >/dev/shm/state; echo 1 >f")
    box.shell("echo 2 >/dev/shm/state; echo 2 >f")
    assert "writes straight to a host directory" in cordon("history", box).err
    assert "--share-workspace" in cordon.refusal("rollback", box, "@1")

    (workspace / "cordon.yaml").write_text("history: false\n")
    cordon("rollback", box, "@1", "--share-workspace")
    assert box.shell("cat /dev/shm/state f") == "1\n2\n"
    assert "@3" not in history(box)
    assert "takes no checkpoints" in cordon("history", box).err


def test_a_pool_has_a_history_if_its_policy_says_so(cordon, workspace, tmp_path):
    (tmp_path / "pool.yaml").write_text("history: true\n")
    shape = "image: tiny, memory: 128M, minimum: 0"
    pools = f"base: {{{shape}}}, recorded: {{{shape}, policy: {tmp_path}/pool.yaml}}"
    with Service(cordon, f"workspace_roots: [{workspace}]\npools: {{{pools}}}\n") as service:
        service.wait_until_ready()
        plain = service.create()
        service.shell(plain, "true")
        assert addition(service, "GET", "/history", sandbox=plain) == []

        box = service.create(templateID="recorded", metadata={"cordon.workspace": str(workspace)})
        for name in ("1", "2"):
            service.shell(box, f"touch {name}")
        listed = addition(service, "GET", "/history", sandbox=box)
        assert [each["files"] for each in listed] == [[], ["1"], ["2"]]
        review = addition(service, "GET", "/diff", query="checkpoint=@1&against=@2", sandbox=box)
        assert [change["path"] for change in review["changes"]] == ["2"]
        [fork] = service.act(box, "fork", 201, checkpoint="@1", timeout=600).json
        assert service.shell(fork["sandbox"], "ls") == "1\n"
        service.act(box, "snapshots", 201, checkpoint="@1", name="first")
        service.act(box, "snapshots", 404, checkpoint="@7")
        for target in ("first", "@1"):
            addition(service, "POST", "/rollback", {"snapshotID": target}, 204, sandbox=box)
            assert service.shell(box, "ls; rm 1") == "1\n"


@pytest.mark.soak
def test_a_guest_of_the_last_release_gets_checkpoints_without_names(cordon, workspace):
    old = released(cordon).create(*TINY, "--workspace", workspace)
    box = cordon.create("--from", old.snapshot())
    for name in ("1", "2"):
        box.shell(f"touch {name}")
    assert (history(box)["@1"]["files"], history(box)["@1"]["more_files"]) == ([], True)
    assert changed(cordon, f"{box}@1") == ["1"]
    cordon("rollback", box, "@1")
    assert box.shell("ls") == "1\n"


@pytest.mark.soak
def test_a_checkpoint_is_under_todays_rules_and_outlasts_its_machine(cordon, workspace):
    (workspace / "secret").write_text("key\n")
    box = cordon.create(*TINY, cwd=workspace)
    box.shell("cat secret; echo abandoned >f")
    (workspace / "cordon.yaml").write_text("paths: {deny: [secret]}\n")
    cordon("rollback", box, "@0")
    [fork] = (Sandbox(cordon, name) for name in cordon("fork", f"{box}@1").out.split())
    assert fork.shell("cat f; cat secret || echo denied") == "abandoned\ndenied\n"

    for script in ("true", "echo kept >g"):
        box.shell(script)
    await_flush(box, "@3")
    cordon("resume", box, "--ttl", "1s")
    wait_until(lambda: box.state() == "paused")
    assert box.name in cordon.json("gc")["kept"]
    assert list(history(box)) == ["@1", "@3"]
    assert "+abandoned" in cordon("diff", f"{box}@1").out


def used_bytes(directory):
    files = (os.lstat(f"{top}/{name}") for top, _, names in os.walk(directory) for name in names)
    return sum({status.st_ino: status.st_blocks * 512 for status in files}.values())


def search(cordon, workspace, steps, chance_of_going_back):
    """Each state is the list of the steps that led to it, in every place that a guest has."""
    box = cordon.create(*TINY, cwd=workspace)
    chooser = random.Random(1)
    box.shell(f"touch {PLACES}")
    paths, at, sizes = {1: []}, 1, []
    for step in range(2, steps + 2):
        if chooser.random() < chance_of_going_back:
            at = chooser.choice([1, *paths[at]] if chooser.random() < 0.5 else list(paths))
            cordon("rollback", box, f"@{at}")
        seen = box.shell(f"for f in {PLACES}; do echo $(cat $f); echo {step} >>$f; done")
        assert seen.splitlines() == [" ".join(map(str, paths[at]))] * 3
        paths[step], at = [*paths[at], step], step
        if len(paths) % (steps // 4) == 1:
            await_flush(box, f"@{step}")
            sizes.append(used_bytes(history_directory(box)))
    listed = history(box)
    for step, path in list(paths.items())[1:]:
        parent = listed[f"@{step}"]["parent"]
        parent = listed[parent]["parent"] if "." in parent else parent
        assert parent == f"@{[1, *path][-2]}"
    return box, paths, sizes


def verify(box, paths, steps):
    for step in steps:
        box.cordon("rollback", box, f"@{step}")
        seen = box.shell(f"for f in {PLACES}; do echo $(cat $f); done")
        assert seen.splitlines() == [" ".join(map(str, paths[step]))] * 3


def test_a_long_line_is_compacted_and_every_state_stays(cordon, workspace):
    box, paths, _ = search(cordon, workspace, 16, 0)
    wait_until(lambda: len(list(box.directory.glob("memory.*"))) <= 12)
    verify(box, paths, (3, 12, 13, 17))


@pytest.mark.soak
@pytest.mark.timeout(3 * 3600)
def test_a_tree_search_of_a_thousand_steps(cordon, workspace):
    steps = int(os.environ.get("CORDON_SEARCH_STEPS", "1000"))
    box, paths, sizes = search(cordon, workspace, steps, 0.5)
    verify(box, paths, list(paths))
    second_quarter, last_quarter = sizes[1] - sizes[0], sizes[3] - sizes[2]
    print(f"bytes for each step: {4 * second_quarter // steps}, then {4 * last_quarter // steps}")
    assert last_quarter <= 1.25 * second_quarter


def test_purging_a_damaged_sandbox_deletes_its_checkpoints(cordon):
    cordon = cordon.with_history()
    sandbox = cordon.create(*TINY, "--no-workspace")
    sandbox.shell("true")
    history = cordon.home / "history" / cordon.sandboxes()[sandbox.name]["id"]
    assert cordon.json("history", sandbox) and history.exists()
    (sandbox.directory / "sandbox.json").write_text("{")
    cordon("rm", "--purge", sandbox)
    assert not history.exists()
