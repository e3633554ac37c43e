"""The jail around what reads a guest's changes. tests/unit/confined/review tries it from inside."""

import os
import re
import resource
import signal
from pathlib import Path

from harness import BINARY, TINY, Result, read_until, wait_until
from projects import populate

MEBIBYTE = 1 << 20


def child_of(process, name):
    children = Path(f"/proc/{process}/task/{process}/children").read_text().split()
    [found] = (int(c) for c in children if Path(f"/proc/{c}/comm").read_text() == f"{name}\n")
    return found


def test_only_the_reader_holds_libgit2():
    maps = (BINARY.parent / "maps").glob("cordon*.map")
    assert [path.stem for path in maps if "/libgit2." in path.read_text()] == ["cordon-reader"]


def test_reader_is_jailed_and_its_limits_lose_nothing(cordon, workspace):
    populate(workspace, "small", "lines")
    sandbox = cordon.create(*TINY, "--workspace", workspace)
    sandbox.shell("seq 100000 >long; echo more >>small")

    # The first patch fills the pipe, so the reader waits for its next question.
    with cordon.start("diff", sandbox, env={"TOKEN": "secret"}) as diff:
        read_until(diff.stdout)
        reader = child_of(child_of(diff.pid, "cordon-reader"), "cordon-reader")
        process = Path(f"/proc/{reader}")
        status, limits = (process / "status").read_text(), (process / "limits").read_text()
        assert re.search(r"CapEff:\t0+\n.*NoNewPrivs:\t1\nSeccomp:\t2\n", status, re.DOTALL)
        assert re.search(r"Max cpu time +1800 .*Max address space +\d+ ", limits, re.DOTALL)
        assert b"secret" not in (process / "environ").read_bytes()
        os.kill(reader, signal.SIGXCPU)
        result = Result.of(diff)
    assert result.status == 1
    assert "small: the jailed reader used too much processor time; nothing is lost" in result.err

    def with_less_memory():
        resource.setrlimit(resource.RLIMIT_AS, (200 * MEBIBYTE, 200 * MEBIBYTE))

    # Each line of a file that has two versions costs libgit2 tens of bytes.
    sandbox.shell("head -c 3000000 /dev/zero | tr '\\0' '\\n' >lines")
    cordon("diff", sandbox, "--", "small")
    for command in ("diff", "apply"):
        refusal = cordon.refusal(command, sandbox, "--", "lines", preexec_fn=with_less_memory)
        assert re.search("lines: the jailed reader needed more than .* nothing is lost", refusal)
    assert (workspace / "lines").read_text() == "lines\n"
    cordon("apply", sandbox, "--", "small", "long", preexec_fn=with_less_memory)
    assert (workspace / "small").read_text() == "small\nmore\n"
    assert sandbox.shell("wc -c <lines") == "3000000\n"


def test_a_file_of_too_many_lines_to_compare_is_still_applied(cordon, workspace):
    sandbox = cordon.create(*TINY, "--workspace", workspace)
    sandbox.shell("head -c 14000000 /dev/zero | tr '\\0' '\\n' >lines")
    assert "too large; `cordon apply` writes it" in cordon("diff", sandbox).err
    cordon("apply", sandbox)
    assert (workspace / "lines").read_bytes() == b"\n" * 14000000


def test_diff_says_so_if_its_reader_has_gone_between_two_questions(cordon, workspace):
    sandbox = cordon.create(*TINY, "--workspace", workspace)
    sandbox.shell("seq 100000 >long; echo text >small")
    with cordon.start("diff", sandbox) as diff:
        read_until(diff.stdout)
        warden = child_of(diff.pid, "cordon-reader")
        os.kill(child_of(warden, "cordon-reader"), signal.SIGKILL)
        wait_until(lambda: ") Z " in Path(f"/proc/{warden}/stat").read_text())
        result = Result.of(diff)
    assert result.status == 1
    assert "small: the jailed reader was killed" in result.err
