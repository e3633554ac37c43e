"""A guest that the last release saved serves today's requests, and keeps its processes."""

import errno
from base64 import b64encode

from courier import FILE, ask, deliver, listing, step
from harness import TINY, Result, Sandbox, read_until
from released import released
from service_harness import LONG, Service, read_message, read_output
from test_e2b_wire import Envd

SUCCESSORS = "cat /proc/[0-9]*/cmdline | tr '\\0' '\\n' | grep -c '^successor$' || :"


def test_an_old_guest_is_given_one_successor(cordon, workspace):
    (workspace / "a").write_text("old\n")
    old = released(cordon).create(*TINY, "--mode", "copy", cwd=workspace)
    sleeper = old.shell("echo mine >b; sleep 1000 >/dev/null 2>&1 & echo $!").strip()
    old.cordon("pause", old)
    sandbox = Sandbox(cordon, old.name)
    cordon("resume", sandbox)

    assert listing(sandbox).entries["b"].data == b"mine\n"
    deliver(sandbox, step(FILE, "a", b"new\n"), manner="idle", identifier=3)
    ask(sandbox, "refresh", "a")
    [fork] = sandbox.fork()
    sandbox.cycle()
    for each in (sandbox, fork):
        assert listing(each).delivery == 3
        assert each.shell(f"kill -0 {sleeper}; cat a; {SUCCESSORS}") == "new\n1\n"

    fork.shell("exec sleep 1000", "--detach")
    deliver(fork, step(FILE, "c", b""), manner="idle", status=errno.EBUSY)
    cordon("discard", fork)
    after = listing(fork)
    assert after.delivery != 3 and "b" not in after.entries

    sandbox.shell("kill -KILL -1 || :", "--user", "root")
    assert listing(sandbox).delivery == 3


def test_commands_in_an_old_guest_can_be_attached_to_after_a_pause(cordon):
    old = released(cordon).create(*TINY, "--no-workspace")
    with Service(cordon) as service:
        old.snapshot(f"{service.key_id}.old")
        envd = Envd(service, templateID="old")
        sandbox = Sandbox(cordon, envd.name)
        process = {"pid": envd.start("until [ -e go ]; do sleep 0.1; done; exec cat")}
        with sandbox.start("echo; until [ -e paused ]; do sleep 0.1; done; echo back") as owner:
            read_until(owner.stdout)
            service.act(envd.sandbox, "pause", 204)
            service.act(envd.sandbox, "connect", 201, timeout=LONG)
            sandbox.shell("touch paused")
            assert Result.of(owner).out == "back\n"

        assert [each["pid"] for each in envd.call("List")["processes"]] == [process["pid"]]
        envd.call("SendInput", process=process, input={"stdin": b64encode(b"kept").decode()})
        envd.call("CloseStdin", process=process)
        with envd.stream("/process.Process/Connect", {"process": process}) as response:
            assert read_message(response)["event"]["start"] == process
            sandbox.shell("touch go")
            assert read_output(response) == "kept"


def test_a_current_guest_needs_none(cordon, workspace):
    sandbox = cordon.create(*TINY, cwd=workspace)
    listing(sandbox)
    assert sandbox.shell(SUCCESSORS) == "0\n"
    # Later releases will put their successors there.
    sandbox.shell("test -d /proc/1/fd/3/merged", "--user", "root")
    sandbox.shell("! test -d /proc/1/fd/3/merged", "--user", "12345")
