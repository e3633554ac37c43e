"""Trees of files as values, and what the real git makes of three of them."""

import collections
import io
import os
import re
import shutil
import stat
import subprocess
import tarfile

from harness import PATIENCE
from projects import IDENTITY, git

PLAIN, EXECUTABLE, LINK = "100644", "100755", "120000"
MARKER = b"<<<<<<< sandbox\n"

# A tree maps paths to these. As in git, a directory is only what its files imply.
File = collections.namedtuple("File", "mode data")


def is_text(file):
    return file is not None and file.mode != LINK and b"\0" not in file.data


def is_within(path, directory):
    return f"{path}/".startswith(f"{directory}/")


def mode_of(permissions):
    return EXECUTABLE if permissions & stat.S_IXUSR else PLAIN


def read_tree(directory):
    tree = {}
    for parent, directories, names in os.walk(directory):
        directories[:] = set(directories) - {".git"}
        for path in (directory / parent / name for name in names):
            tree[str(path.relative_to(directory))] = (
                File(LINK, os.readlink(path).encode())
                if path.is_symlink()
                else File(mode_of(path.stat().st_mode), path.read_bytes())
            )
    return tree


def read_archive(data):
    with tarfile.open(fileobj=io.BytesIO(data)) as archive:
        return {
            member.name: File(LINK, member.linkname.encode())
            if member.issym()
            else File(mode_of(member.mode), archive.extractfile(member).read())
            for member in archive
            if not member.isdir()
        }


def write_tree(directory, tree):
    """In place of all but `.git`."""
    directory.mkdir(exist_ok=True)
    for path in set(directory.iterdir()) - {directory / ".git"}:
        (shutil.rmtree if path.is_dir() else os.unlink)(path)
    for name, file in tree.items():
        path = directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if file.mode == LINK:
            path.symlink_to(file.data.decode())
        else:
            path.write_bytes(file.data)
            path.chmod(int(file.mode[-3:], 8))


def differing(first, second):
    return {path for path in first.keys() | second.keys() if first.get(path) != second.get(path)}


def require_same(found, expected, subject):
    def describe(file, other):
        lines = file and file.data.splitlines()
        return file and (file.mode, [x for x in lines if not other or x not in other.data][:8])

    lines = [
        f"{path}: {describe(found.get(path), expected.get(path))},"
        f" not {describe(expected.get(path), found.get(path))}"
        for path in sorted(differing(found, expected))
    ]
    if lines:
        raise AssertionError("\n".join([f"{subject} differs from the model", *lines]))


def with_paths_of(tree, other, paths):
    rest = {path: file for path, file in tree.items() if path not in paths}
    return rest | {path: other[path] for path in paths & other.keys()}


def origins(tree, paths):
    """A file's first line is never edited, and tells which one it is under any name."""
    return [tree[path].data.split(b"\n")[0] for path in paths]


def has_look_alikes(base, first, second):
    """Whether a file that one side has edited has more than one renaming to fit on the other."""

    for one, other in ((first, second), (second, first)):
        gone = origins(base, base.keys() - one.keys())
        new = origins(one, one.keys() - base.keys())
        for origin in origins(base, base.keys() & differing(base, other)):
            if gone.count(origin) * new.count(origin) > 1:
                return True
    return False


class Merge(collections.namedtuple("Merge", "tree marked stuck")):
    """`marked` are the conflicts that have markers. At those that are `stuck`, ours is kept."""

    @property
    def conflicts(self):
        return self.marked | self.stuck


class Referee:
    """A scratch repository, in which the real git merges and patches."""

    def __init__(self, directory):
        self.directory = directory
        directory.mkdir()
        git(directory, "init", "-q", "--template=")

    def commit(self, **trees):
        """Each on a branch of its name. The first is the parent of the others."""
        stream = b""
        for number, (name, tree) in enumerate(trees.items()):
            header = f"reset refs/heads/{name}\ncommit refs/heads/{name}\nmark :{number + 1}\n"
            header += f"committer A <a> 0 +0000\ndata {len(name)}\n{name}\n"
            stream += (header + ("from :1\ndeleteall\n" if number else "")).encode()
            for path, (mode, data) in tree.items():
                stream += f"M {mode} inline {path}\ndata {len(data)}\n".encode() + data + b"\n"
        git(self.directory, "fast-import", "--quiet", "--force", input=stream)

    def run_merge(self, base, ours, theirs):
        """Returns git's messages, and the paths that it leaves unmerged."""
        self.commit(base=base, ours=ours, host=theirs)
        write_tree(self.directory, {})
        git(self.directory, "checkout", "-qf", "--detach", "ours")
        merged = subprocess.run(
            ["git", *IDENTITY, "-c", "merge.directoryRenames=false", "merge", "--no-edit", "host"],
            cwd=self.directory,
            env={"PATH": os.defpath},
            capture_output=True,
            text=True,
            timeout=PATIENCE,
            check=False,
        )
        assert merged.returncode == 0 or "CONFLICT" in merged.stdout, merged
        unmerged = git(self.directory, "ls-files", "-u").splitlines() if merged.returncode else []
        return merged.stdout, {line.split("\t")[1] for line in unmerged}

    def merge(self, base, ours, theirs):
        if base in (ours, theirs):
            return Merge(theirs if base == ours else ours, set(), set())
        messages, unmerged = self.run_merge(base, ours, theirs)
        # No edits overlap there, so Cordon keeps each new name, as if it had been added.
        if sources := re.findall(r"CONFLICT \(rename/(?:rename|delete)\): (\S+)", messages):
            return self.merge(with_paths_of(base, {}, set(sources)), ours, theirs)

        tree, marked = read_tree(self.directory), set()
        for path in filter(lambda path: "~" not in path and is_text(tree.get(path)), unmerged):
            data, count = re.subn(rb"(?m)^<{7} HEAD.*\n", MARKER, tree[path].data)
            tree[path] = tree[path]._replace(data=re.sub(rb"(?m)^(>{7} host):.*", rb"\1", data))
            marked |= {path} if count else set()

        # Git moves a file that is in a directory's way to PATH~SIDE.
        stuck = unmerged - marked
        for obstacle in {path.split("~")[0] for path in stuck if "~" in path}:
            brought = differing(base, theirs) & theirs.keys()
            stuck |= {obstacle} | {path for path in brought if is_within(path, obstacle)}
        # Nor can a file give way to a directory that cannot be made.
        stuck |= {path for path in base if any(is_within(other, path) for other in stuck)}
        # An edited file keeps its old name while the new one cannot be made.
        homeless = origins(theirs, (stuck & theirs.keys()) - base.keys())
        edited = (differing(base, ours) & base.keys() & ours.keys()) - theirs.keys()
        stuck |= {path for path in edited if origins(base, [path])[0] in homeless}
        tree = with_paths_of(tree, ours, stuck)
        return Merge(tree, marked, {path for path in stuck if "~" not in path})

    def patch(self, tree, patch):
        write_tree(self.directory, tree)
        git(self.directory, "apply", "--allow-empty", "--whitespace=nowarn", input=patch)
        return read_tree(self.directory)
