"""Snapshots, rollback and fork."""

import re
import time

from harness import TINY, Result, Sandbox, read_until, wait_until

BARE = (*TINY, "--no-workspace")
# Adds each number that it is sent to a total that exists only in its memory.
COUNTER = """
import os, random
total = 0
while True:
    total += int(open("/tmp/in").read())
    with open("/tmp/out", "w") as out:
        print(total, os.getpid(), os.urandom(16).hex(), random.random(), file=out)
"""


def write(sandbox, word):
    sandbox.shell(f"echo {word} | tee /var/tmp/word >/dev/shm/word; sync")


def read(sandbox):
    """The word that is both in memory and on the disk itself."""
    script = "dd if=/var/tmp/word iflag=direct bs=4k status=none; cat /dev/shm/word"
    on_disk, in_memory = sandbox.shell(script).split()
    assert on_disk == in_memory
    return on_disk


def test_counter_in_python_diverges_in_three_forks(cordon):
    def add(sandbox, amount):
        return sandbox.shell(f"echo {amount} >/tmp/in; cat /tmp/out").split()

    parent = cordon.create("--no-workspace")
    parent.shell("mkfifo /tmp/in /tmp/out")
    parent.exec("python3", "-c", COUNTER, flags=["--detach"])
    _, process, _, _ = add(parent, 100)
    family = [parent, *parent.fork("-n", 3)]
    answers = [add(sandbox, number) for number, sandbox in enumerate(family)]
    totals, processes, from_kernel, from_python = zip(*answers, strict=True)
    assert totals == ("100", "101", "102", "103") and set(processes) == {process}
    assert [add(sandbox, 10)[0] for sandbox in family] == ["110", "111", "112", "113"]
    assert len(set(from_kernel)) == 4
    # A generator inside a running program is cloned with it.
    assert len(set(from_python)) == 1


def test_rollback_undoes_the_removal_of_usr(cordon):
    sandbox = cordon.create("--no-workspace")
    sleeper = sandbox.shell("sleep 600 >/dev/null 2>&1 & echo $!").strip()
    snapshot = sandbox.snapshot()
    sandbox.shell(f"kill {sleeper}; rm -rf /usr", "--user", "root")
    sandbox.exec("git", "--version", status=127)
    cordon("rollback", sandbox, snapshot)
    assert sandbox.shell(f"kill -0 {sleeper}; python3 -Sc 'print(6 * 7)'") == "42\n"


def test_forks_nest_diverge_and_outlive_their_parents(cordon):
    line = [cordon.create(*BARE)]
    for depth in range(4):
        write(line[-1], depth)
        line += line[-1].fork()
        assert read(line[-1]) == str(depth)
    assert [read(sandbox) for sandbox in line] == ["0", "1", "2", "3", "3"]
    assert cordon.sandboxes()[line[2].name]["parent"] == line[1].name
    cordon("rm", "--purge", line[0], line[2])
    cordon("gc")
    line[4].cycle()
    assert read(line[4]) == "3"
    cordon("rm", "--tree", line[1])
    assert not cordon.sandboxes()


def test_fork_saves_once_and_its_clones_share_memory_and_disk(cordon):
    parent = cordon.create(*BARE)
    parent.shell("dd if=/dev/urandom of=/dev/shm/f bs=1M count=16; cp /dev/shm/f /var/tmp; sync")
    report = cordon.json("fork", parent, "-n", 3, "--name", "kid", "-e", "ROLE=kid")
    clones = [Sandbox(cordon, found["name"]) for found in report["sandboxes"]]
    assert [clone.name for clone in clones] == ["kid-1", "kid-2", "kid-3"]
    assert report["pause_ms"] > 0
    assert len({path.stat().st_ino for path in cordon.home.glob("sandboxes/*/machine.*")}) == 1
    for clone in clones:
        assert clone.shell("dd if=/dev/shm/f of=/dev/null bs=1M; echo $ROLE") == "kid\n"
        assert int(cordon.on_host(f"grep RssAnon /proc/{clone.jailed()}/status").split()[1]) < 16384
        own = [path for path in clone.directory.iterdir() if path.stat().st_nlink == 1]
        assert sum(path.stat().st_blocks for path in own) * 512 < 4 << 20


def test_attached_command_stays_with_the_parent(cordon):
    parent = cordon.create(*BARE)
    with parent.start("echo; until [ -e /tmp/go ]; do sleep 0.1; done; hostname") as process:
        read_until(process.stdout)
        [clone] = parent.fork()
        assert clone.shell("touch /tmp/go; hostname") == f"{clone}\n"
        parent.shell("touch /tmp/go")
        assert Result.of(process).out == f"{parent}\n"


def test_sandbox_of_a_run_forks_whole_before_and_after_its_log_begins(cordon):
    script = "echo; until [ -e /tmp/go ]; do sleep 0.1; done"
    with cordon.start("run", *BARE, "--name", "busy", "--", "sh", "-c", script) as process:
        read_until(process.stdout)
        parent = Sandbox(cordon, "busy")
        for _ in range(2):
            written = parent.shell("cd /dev/shm; seq $$ 300000 >$$; md5sum *")
            [clone] = parent.fork()
            assert clone.shell("cd /dev/shm; md5sum *") == written
        parent.exec("touch", "/tmp/go", status=None)
        assert Result.of(process).status == 0


def test_memory_that_changes_during_a_save_is_forked_as_of_one_instant(cordon):
    parent = cordon.create(*BARE)
    churn = """
        cd /dev/shm; seq 400000 >0
        until [ -e stop ]; do cp 0 1; cmp 0 1 && mv 1 0 || touch torn; done; touch stopped
    """
    parent.shell(churn, "--detach")
    expected = parent.shell("seq 400000 | md5sum")
    check = "cd /dev/shm; touch stop; until [ -e stopped ]; do sleep 0.1; done; ls; md5sum <0"
    for _ in range(3):
        [clone] = parent.fork()
        assert clone.shell(check) == f"0\nstop\nstopped\n{expected}"


def test_rollback_ends_a_command_that_the_snapshot_never_knew(cordon):
    sandbox = cordon.create(*BARE)
    snapshot = sandbox.snapshot()
    with sandbox.start("echo; touch /tmp/ran; sleep 600") as process:
        read_until(process.stdout)
        cordon("rollback", sandbox, snapshot)
        assert Result.of(process).status == 125
    sandbox.shell("test ! -e /tmp/ran")


def test_every_way_of_restoring_gives_fresh_randomness_and_the_right_time(cordon):
    def observe(sandbox):
        before = int(time.time())
        now, noise = sandbox.shell("date +%s; od -An -N16 /dev/urandom").splitlines()
        assert before - 1 <= int(now) <= time.time() + 1
        return noise

    sandbox = cordon.create(*BARE)
    cordon("pause", sandbox)
    snapshot = sandbox.snapshot()
    time.sleep(3)
    seen = [observe(clone) for clone in sandbox.fork("-n", 2)]
    for _ in range(2):
        seen.append(observe(cordon.create("--from", snapshot)))
        cordon("rollback", sandbox, snapshot)
        seen.append(observe(sandbox))
    assert len(set(seen)) == 6


def test_snapshots_form_a_tree_of_changes_and_outlive_their_parents(cordon):
    sandbox = cordon.create(*BARE)
    write(sandbox, "root")
    sandbox.snapshot("root")
    sandbox.shell("dd if=/dev/urandom of=/var/tmp/big bs=1M count=8")
    write(sandbox, "large")
    sandbox.snapshot("large")
    cordon("rollback", sandbox, "root")
    write(sandbox, "small")
    sandbox.snapshot("small")
    assert "exists" in cordon.refusal("snapshot", "create", sandbox, "small")

    root, large, small = (cordon.snapshots()[name] for name in ("root", "large", "small"))
    assert (root["parent"], large["parent"], small["parent"]) == (None, "root", "root")
    assert small["added_bytes"] < 8 << 20 < large["added_bytes"] < large["total_bytes"]
    assert re.search(r"^root .*\n- large .*\n- small ", cordon("snapshot", "ls").out, re.M)

    cordon("rm", "--purge", sandbox)
    cordon("snapshot", "rm", "root")
    cordon("gc")
    clones = [cordon.create("--from", name) for name in ("large", "small")]
    cordon("snapshot", "rm", "large", "small")
    clones[0].cycle()
    assert [read(clone) for clone in clones] == ["large", "small"]


def test_long_chain_is_compacted_and_every_link_still_restores(cordon):
    sandbox = cordon.create(*BARE)
    for number in range(16):
        sandbox.shell(f"echo {number} | tee /var/tmp/n{number:02} >/dev/shm/n{number:02}; sync")
        sandbox.snapshot(f"link{number}")
    for kind in ("memory", "disk"):
        assert len(list(sandbox.directory.glob(f"{kind}.*"))) <= 13
    script = "echo 3 >/proc/sys/vm/drop_caches; cat /var/tmp/n* /dev/shm/n*"
    restored = {last: cordon.create("--from", f"link{last}") for last in (0, 11, 15)}
    for last, clone in [*restored.items(), (15, sandbox)]:
        assert clone.shell(script, "--user=root").split() == 2 * [str(n) for n in range(last + 1)]


def test_writable_workspace_is_cloned_only_on_request(cordon, workspace):
    sandbox = cordon.create(*TINY, "--mode", "rw", "--workspace", workspace)
    sandbox.shell("exec >log; while :; do hostname; sleep 0.2; done", "--detach")
    wait_until((workspace / "log").exists)
    snapshot = sandbox.snapshot()
    (workspace / "later").write_text("not in the snapshot\n")
    for command in (["fork", sandbox], ["create", "--from", snapshot]):
        assert "--share-workspace" in cordon.refusal(*command)
        clone = Sandbox(cordon, cordon(*command, "--share-workspace").out.strip())
        clone.shell(f"cat later >{clone}")
        assert (workspace / clone.name).read_text() == "not in the snapshot\n"
        cordon("rm", clone)
    assert "not part of a snapshot" in cordon.refusal("rollback", sandbox, snapshot)
    cordon("rollback", sandbox, snapshot, "--share-workspace")
    assert sandbox.shell("cat later") == "not in the snapshot\n"


def test_clone_keeps_the_snapshots_mode_workspace_and_shape(cordon, workspace):
    (workspace / "file").write_text("here\n")
    snapshot = cordon.create(*TINY, "--mode", "ro", "--workspace", workspace).snapshot()
    assert cordon.create("--from", snapshot).shell("cat file; ! touch new") == "here\n"
    assert "keeps its mode" in cordon.refusal("create", "--from", snapshot, "--mode", "rw")
    assert "--memory" in cordon.refusal("create", "--from", snapshot, "--memory", "1G")
