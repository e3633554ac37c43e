"""The file server as the base of a branch, under the host's overlayfs."""

import contextlib
import errno
import os
from pathlib import Path

import pytest
from fuse_harness import (
    GUEST,
    HOST,
    LIBC,
    Server,
    check,
    fails_with,
    isolated,
    let_times_settle,
    make_tree,
    shell,
)

BASELINE, PINNED = ["--baseline", "journal"], ["--pinned", "pinned"]


@contextlib.contextmanager
def overlay():
    # A user namespace may have neither the index nor redirects.
    everything_mapped = Path("/proc/self/uid_map").read_text().split()[2] != "1"
    options = "redirect_dir=on,index=on,xino=on,metacopy=off" if everything_mapped else "userxattr"
    shell(
        f"""mkdir -p merged disk; mountpoint -q disk || mount -t tmpfs disk disk
        mkdir -p disk/upper disk/work
        mount -t overlay -o lowerdir={GUEST},upperdir=disk/upper,workdir=disk/work,{options} \
            overlay merged"""
    )
    yield Path("merged")
    shell("umount --lazy merged")


def drop_caches():
    """Remounting drops unused names, and with them their pages, on these mounts alone."""
    for path in b"merged", bytes(GUEST.parent):
        remount_nosuid_nodev = 32 | 2 | 4
        check(LIBC.mount(None, path, None, remount_nosuid_nodev, None))


@pytest.mark.parametrize("base", [[], PINNED])
@isolated
def test_warm_branch_costs_no_requests(base):
    make_tree(HOST, 10, 50)
    (HOST / "link").symlink_to("d0/f0")
    work = "ls -lR >/dev/null; test ! -e missing; cat link d*/* | cksum"
    with Server(*base, mode="branch") as server, overlay() as merged:
        for _ in range(2):
            assert shell(work, merged) == shell(work, HOST)
        server.restore()
        server.requests()
        shell(work, merged)
        assert server.requests() == {}


@pytest.mark.parametrize("base", [BASELINE, PINNED])
@isolated
def test_branch_outlives_its_server(base):
    make_tree(HOST, 3, 3)
    os.link(HOST / "d0/f0", HOST / "alias")
    untouched = shell("find . -printf '%p %s %C@\n'", HOST)
    look = "find . -type f -printf '%p %i\n' -exec cat {} ';' | sort"
    # Later kernels than the guest's reject, without asking the server, a lower file that the
    # overlay has found by its handle alone. Listing its directory gives it a name.
    if not os.uname().release.startswith("6.12."):
        look = f"ls -l ../{GUEST}/d1 >/dev/null; {look}"
    with Server(*base, mode="branch") as server, overlay() as merged:
        shell("echo edit >>d0/f0; rm d0/f1; mv d1/f1 moved; mv d2 d9; echo new >new", merged)
        assert (merged / "alias").read_text() == "0 0\n"
        seen = shell(look, merged)
        drop_caches()
        assert shell(look, merged) == seen
        server.restore()
        drop_caches()
        assert shell(look, merged) == seen
    with Server(*base, mode="branch"), overlay() as merged:
        assert shell(look, merged) == seen
    assert shell("find . -printf '%p %s %C@\n'", HOST) == untouched

    shell(f"cp -a {HOST} copy")
    with Server(*base, mode="branch", directory="copy"), overlay() as merged:
        assert shell("cat d0/f0 moved", merged) == "0 0\nedit\n1 1"


@isolated
def test_branch_never_mixes_two_versions():
    size = 8 << 20
    (HOST / "file").write_bytes(b"o" * size)
    (HOST / "edited").write_text("base\n")
    let_times_settle()
    with Server(*BASELINE, mode="branch"), overlay() as merged:
        shell("echo branch >>edited; test ! -e added", merged)
        with open(merged / "file", "rb", 0) as file, open(merged / "edited") as edited:
            assert file.read(1) == b"o"
            (HOST / "file").write_bytes(b"n" * size)
            shell("echo added >added; echo host >new; mv new edited", HOST)
            with fails_with(errno.EIO, errno.ESTALE):
                os.pread(file.fileno(), 1, size - 1)
            drop_caches()
            shell("ls -l edited; ls", merged)
            assert os.fstat(edited.fileno()).st_size == len("base\nbranch\n")
            with fails_with(errno.EIO, errno.ESTALE):
                os.pread(file.fileno(), 1, size - 1)
        drop_caches()
        assert (merged / "file").read_bytes() == b"n" * size
        assert shell("cat added edited", merged) == "added\nbase\nbranch"
        shell("mv added edited; mv edited file", merged)


@isolated
def test_pinned_branch_stands_still_but_for_what_git_ignores():
    size = 8 << 20
    (HOST / "file").write_bytes(b"o" * size)
    shell("echo build/ >.gitignore; mkdir build d; echo old | tee build/out d/gone >edited", HOST)
    with Server(*BASELINE, *PINNED, mode="branch"), overlay() as merged:
        with open(merged / "file", "rb", 0) as file:
            assert file.read(1) == b"o"
            (HOST / "file").write_bytes(b"n")
            shell("rm -r d; echo new | tee build/out added >edited", HOST)
            drop_caches()
            assert os.pread(file.fileno(), 1, size - 1) == b"o"
        shell("echo branch >>edited; test ! -e added", merged)
        assert shell("cat edited d/gone build/out", merged) == "old\nbranch\nold\nnew"
