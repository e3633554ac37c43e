"""Path rules and hidden credentials, on a filesystem that ignores case."""

import errno
from pathlib import Path

from caseless import caseless
from fuse_harness import GUEST, HOST, Server, fails_with, isolated
from harness import TINY
from projects import populate

RULES = ("--deny", "/in/private", "--protect", "/in/.git/hooks", "--protect", "/in/cordon.yaml")


@isolated
def test_no_other_spelling_gets_round_a_rule():
    backing = Path("backing")
    populate(backing, "private/a", ".git/hooks/a", ".env", "free")
    populate(HOST, "secret", "SECRET")
    (HOST / "in").mkdir()
    inside = GUEST / "in"
    with caseless(backing, HOST / "in"), Server(*RULES, "--deny", "/secret"):
        assert (inside / "FREE").read_text() == "free\n"
        for name in ("PRIVATE/a", "private./a", "PRIVAT~1/a", "ENV~1"):
            with fails_with(errno.EACCES):
                (inside / name).read_text()
        assert not (inside / ".ENV").exists()
        for name in (".GIT/Hooks/b", ".git/hook\u017f/a", "GIT~1/hooks/b", "Cordon.YAML", ".Env"):
            with fails_with(errno.EACCES):
                (inside / name).write_text("")
        with fails_with(errno.EACCES):
            (inside / ".Git").rename(inside / "moved")
        # Where case counts, it does for the rules too.
        assert (GUEST / "SECRET").read_text() == "SECRET\n"


def test_nor_in_a_branch_or_by_apply(cordon, workspace, in_tmp_path):
    # The host that runs monitors must not start among the test's own mounts.
    cordon("run", *TINY, "--no-workspace", "--", "true")

    @isolated
    def check():
        backing = Path("backing").resolve()
        populate(backing, "Private/a", ".env", "free")
        with caseless(backing, workspace):
            box = cordon.create(*TINY, "--workspace", workspace, "--deny-path", "private")
            assert box.shell("ls -A") == "free\n"
            box.shell("echo x >.ENV; echo x >CORDON.yaml; echo x >new")
            assert "protected: CORDON.yaml" in cordon("apply", box, status=1).err
            box.shell("rm CORDON.yaml")
            assert "hidden credential" in cordon("apply", box, "--force").err
        assert sorted(path.name for path in backing.iterdir()) == [".env", "Private", "free", "new"]
        assert (backing / ".env").read_text() == ".env\n"

    check()
