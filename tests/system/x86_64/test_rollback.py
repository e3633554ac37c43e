"""Rolling back in place, where the monitor stays and only what differs is replaced."""

import shutil

import pytest
from harness import TINY, wait_until

LOOK = "cat /dev/shm/state ~/state state; pidof sleep >/dev/null && echo alive || true"


@pytest.fixture
def cordon(cordon):
    """Always emulated, as this machine's own kernel may be too old."""
    cordon = cordon.with_history()
    cordon.environment["CORDON_ACCEL"] = "emulated"
    return cordon


def write(word):
    return f"echo {word} | tee /dev/shm/state ~/state >state"


def holdings(box):
    process = f"/proc/{box.jailed()}"
    return box.cordon.on_host(f"ls {process}/task | wc -l; ls -l {process}/fd | grep -vc sandbox/")


def count_in_monitor(box, word):
    """In the monitor's writable memory, which includes the guest's."""
    process = f"/proc/{box.jailed()}"
    search = f"""
import re
found = 0
with open("{process}/mem", "rb") as memory:
    for start, end in re.findall(r"(\\w+)-(\\w+) rw-p", open("{process}/maps").read()):
        memory.seek(int(start, 16))
        found += memory.read(int(end, 16) - int(start, 16)).count(b"{word}")
print(found)
"""
    return int(box.cordon.on_host(f"/usr/bin/python3 -S - <<'END'\n{search}\nEND"))


def test_the_monitor_stays_and_everything_else_goes_back(cordon, workspace):
    box = cordon.create(*TINY, "--cpus", "2", cwd=workspace)
    monitor = box.monitor()
    box.shell(f"{write('one')}; sleep 999 &")
    box.shell(f"{write('two')}; killall sleep; touch other")
    assert "its changes to other and state; " in cordon("rollback", box, "@1").err
    assert box.shell(LOOK).split() == ["one", "one", "one", "alive"]
    held = holdings(box)

    # Forward, onto another line, with a clock that is ahead.
    assert "its changes" not in cordon("rollback", box, "@2").err
    assert box.shell(f"sleep 0.1; {LOOK}").split() == ["two", "two", "two"]
    cordon("rollback", box, "@1")
    box.shell(write("three"))
    snapshot = box.snapshot()
    cordon("rollback", box, "@2")
    cordon("rollback", box, snapshot)
    assert box.shell(LOOK).split() == ["three", "three", "three", "alive"]
    assert box.monitor() == monitor
    wait_until(lambda: holdings(box) == held)

    assert cordon.json("undo", box)["aside"] == f"{box}-undone"
    assert box.shell(LOOK).split() == ["two", "two", "two"]

    # An undo also brings back the news of files that no checkpoint has yet.
    (workspace.parent / "copied").touch()
    cordon("cp", workspace.parent / "copied", f"{box}:copied")
    assert "copied" in cordon("rollback", box, "@1").err
    assert cordon.json("undo", box)["aside"] == f"{box}-undone-2"
    box.shell("sleep 999", "--detach")
    last = cordon.json("history", box)[-1]
    assert (last["files"], last["status"]) == (["copied"], None)


def test_nothing_of_the_dropped_line_stays_in_memory(cordon, workspace):
    box = cordon.create(*TINY, "--memory", "128M", cwd=workspace)
    box.shell("true")
    box.shell("yes $(echo DROPPED-word | tr A-Z a-z) | head -c 400000 >/dev/shm/words")
    # First the words are in pages of the monitor's own, and then in a layer that it has mapped.
    for prepare in (lambda: None, lambda: (cordon("rollback", box, "@2"), box.cycle())):
        prepare()
        monitor = box.monitor()
        assert count_in_monitor(box, "dropped-word") > 10_000
        cordon("rollback", box, "@1")
        assert box.monitor() == monitor
        assert count_in_monitor(box, "dropped-word") == 0
    assert box.shell("ls /dev/shm; echo runs") == "runs\n"


def test_another_reach_or_much_memory_takes_another_monitor(cordon, workspace):
    (workspace / ".gitignore").write_text("ignored\n")
    (workspace / "ignored").write_text("old\n")
    box = cordon.create(*TINY, "--memory", "256M", cwd=workspace)
    box.shell("true")
    monitors = [box.monitor()]

    def roll_back(name):
        cordon("rollback", box, name)
        assert box.monitor() not in monitors
        monitors.append(box.monitor())

    moved = workspace.rename(workspace.with_name("moved"))
    shutil.copytree(moved, workspace)
    (workspace / "ignored").write_text("new\n")
    roll_back("@1")
    (workspace / "cordon.yaml").write_text("paths: {deny: [secret]}\n")
    roll_back("@1")

    box.shell("dd if=/dev/zero of=/dev/shm/large bs=1M count=66; echo end >>/dev/shm/large")
    cordon("rollback", box, "@1")
    assert box.monitor() == monitors[-1]
    roll_back("@2")
    assert box.shell("tail -c 4 /dev/shm/large") == "end\n"
