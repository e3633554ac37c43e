"""A live share of the file server: edits on the host, rules, and the requests that it takes."""

import collections
import errno
import os
import subprocess

import pytest
from fuse_harness import (
    GUEST,
    HOST,
    NO_EXPIRY,
    Server,
    fails_with,
    isolated,
    let_times_settle,
    make_tree,
    shell,
)


@pytest.mark.parametrize("mode", ["rw", "ro"])
@pytest.mark.parametrize("settled", [False, True])
@isolated
def test_host_edits_show_at_the_next_open(mode, settled):
    edits = [
        "echo one >d/file",
        "echo two >>d/file",
        "printf ONE 1<>d/file",
        "touch -r d/file time; printf 111 1<>d/file; touch -r time d/file",
        "echo replaced >d/new; mv d/new d/file",
        "rm d/file; echo reborn >d/file",
        "ln d/file d/other",
        "rm d/file",
        "mv d/other d/file",
        "mv d/file d/other",
        "mv d old; mkdir d; echo fresh >d/file",
        "ln -s file d/link; echo else >d/else",
        "rm d/link; ln -s else d/link",
    ]
    look = "ls d; cat d/other d/link d/file 2>/dev/null || true"
    (HOST / "d").mkdir()
    with Server(*NO_EXPIRY, mode=mode):
        for edit in edits:
            shell(edit, HOST)
            if settled:
                let_times_settle()
            assert shell(look, GUEST) == shell(look, HOST), edit


@isolated
def test_appends_from_both_sides_are_kept():
    with Server(), open(GUEST / "log", "ab", 0) as guest, open(HOST / "log", "ab", 0) as host:
        for _ in range(3):
            guest.write(b"g")
            host.write(b"h")
    assert (HOST / "log").read_bytes() == b"ghghgh"


@isolated
def test_opening_a_file_that_the_guest_keeps_replacing():
    (HOST / "file").write_text("whole")
    with Server():
        script = "for i in $(seq 300); do printf whole >new; mv new file; done"
        replacer = subprocess.Popen(["sh", "-ec", script], cwd=GUEST)
        while replacer.poll() is None:
            assert (GUEST / "file").read_text() == "whole"
        assert replacer.returncode == 0


@isolated
def test_rules_through_the_kernel():
    shell("mkdir -p state sub; echo secret >sub/.env; echo rules >policy", HOST)
    rules = ["--deny", ".env", "--protect", "policy*", "--unprotect", "*.old"]
    with Server(*rules, "--hide", HOST / "state"):
        shell("ln -s sub/.env link; cp policy policy.old", GUEST)
        assert shell("ls -A . sub", GUEST).split() == (
            [".:", "link", "policy", "policy.old", "sub", "sub:"]
        )
        with fails_with(errno.EACCES):
            (GUEST / "link").read_text()
        with fails_with(errno.EACCES):
            (GUEST / "policy.old").rename(GUEST / "policy")


@isolated
def test_reserved_touch_refreshes_and_changes_nothing():
    (HOST / "file").write_text("a")
    with Server(*NO_EXPIRY, mode="ro"):
        assert (GUEST / "file").stat().st_size == 1
        (HOST / "file").write_text("abc")
        before = (HOST / "file").stat()
        shell("touch -c -h -m -d @7.707070707 file", GUEST)
        assert (GUEST / "file").stat().st_size == 3
        assert (GUEST / "file").stat().st_mtime_ns == before.st_mtime_ns
    assert (HOST / "file").stat().st_ctime_ns == before.st_ctime_ns


@isolated
def test_requests_in_a_live_share():
    make_tree(HOST, 1, 200)
    let_times_settle()
    with Server(*NO_EXPIRY) as server:
        shell("cat d0/*; echo warm >warm", GUEST)
        directory = os.open(GUEST / "d0", os.O_PATH)

        def requests_for(flags, action):
            server.requests()
            for i in range(200):
                file = os.open(f"n{i}" if flags & os.O_CREAT else f"f{i}", flags, dir_fd=directory)
                action(file)
                os.close(file)
            return server.requests()

        requests_for(os.O_RDONLY, lambda file: os.read(file, 99))
        assert requests_for(os.O_RDONLY, lambda file: os.read(file, 99)) == (
            {"OPEN": 200, "RELEASE": 200}
        )
        creating = requests_for(os.O_WRONLY | os.O_CREAT, lambda file: os.write(file, b"data"))
        assert creating <= collections.Counter(
            dict.fromkeys(["LOOKUP", "GETATTR", "CREATE", "GETXATTR", "WRITE", "RELEASE"], 200)
        )
