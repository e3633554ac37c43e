"""A guest that the last release saved serves today's requests, and keeps its processes."""

import errno

from courier import FILE, ask, deliver, listing, step
from harness import TINY, Sandbox
from released import released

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


def test_a_current_guest_needs_none(cordon, workspace):
    sandbox = cordon.create(*TINY, cwd=workspace)
    listing(sandbox)
    assert sandbox.shell(SUCCESSORS) == "0\n"
    # Later releases will put their successors there.
    sandbox.shell("test -d /proc/1/fd/3/merged", "--user", "root")
    sandbox.shell("! test -d /proc/1/fd/3/merged", "--user", "12345")
