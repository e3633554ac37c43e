"""Scripts that make a commit in a guest. Each prints its hash, and then those of its ancestors."""

from harness import TINY
from projects import git

READ_HEAD = "cat .git/refs/heads/main || sed -n 's| refs/heads/main$||p' .git/packed-refs"


class GuestGit:
    options = ()

    def __init__(self, project):
        pass

    def script(self, number, path, box):
        return f"git add {path}; git commit -qm {number}; git rev-list HEAD"


class HostGit:
    """Has the guest write objects that the host's git made, so that the tiny image will do.

    The commit adds a file that is nowhere else.
    """

    options = TINY

    def __init__(self, project):
        self.project, self.scratch = project, project.with_name("scratch")
        git(project.parent, "clone", "-q", "--shared", "--no-checkout", project, self.scratch)

    def git(self, *arguments, **options):
        return git(self.scratch, *arguments, **options).strip()

    def objects(self):
        return {path.relative_to(self.scratch) for path in self.scratch.glob(".git/objects/??/*")}

    def script(self, number, path, box):
        """Without a `box`, it is for a sandbox that is about to start."""
        parent = box.shell(READ_HEAD) if box else git(self.project, "rev-parse", "HEAD")
        parent, old = parent.strip(), self.objects()
        blob = self.git("hash-object", "-w", "--stdin", input=b"committed %d\n" % number)
        self.git("read-tree", parent)
        self.git("update-index", "--add", "--cacheinfo", f"100644,{blob},committed{number}")
        commit = self.git("commit-tree", "-p", parent, "-m", number, self.git("write-tree"))
        new = self.objects() - old
        lines = [f"mkdir -p .git/refs/heads {' '.join(str(name.parent) for name in new)}"]
        for name in new:
            escaped = "".join(f"\\{byte:03o}" for byte in (self.scratch / name).read_bytes())
            lines.append(f"printf '{escaped}' >{name}")
        lines.append(f"echo {commit} >.git/refs/heads/main")
        return "; ".join([*lines, " ".join(["echo", *self.git("rev-list", commit).split()])])
