"""Random work on a project, as shell commands that do the same on the host and in any guest."""

import itertools
import os
import subprocess

from harness import PATIENCE
from model_trees import EXECUTABLE, LINK, MARKER, PLAIN, File, is_text, is_within, read_tree

# Only these lines are ever edited, so git and Cordon cannot differ on whether a file was renamed.
# Two are neighbours, whose edits overlap.
SLOTS = (3, 4, 15, 30, 45, 60)
LINES = 60
DIRECTORIES = ("", "", "src/", "src/deep/", "doc/")
# Names that both sides may come to create, as files or as directories.
POPULAR = ("notes", "src/extra")
# Never touched, so that `*` always matches.
ANCHOR = "anchor"
# So that the same commands make the same commits anywhere.
PREAMBLE = "export GIT_AUTHOR_DATE='1700000000 +0000' GIT_COMMITTER_DATE='1700000000 +0000'"


def run(directory, script):
    return subprocess.run(
        ["sh", "-ec", f"{PREAMBLE}\n{script}"],
        cwd=directory,
        env={"PATH": os.defpath},
        stdout=subprocess.PIPE,
        timeout=PATIENCE,
        umask=0o022,
        check=True,
    ).stdout.decode()


def first_tree():
    def text(name):
        lines = (f"{number} of {name}\n" for number in range(1, LINES + 1))
        return File(PLAIN, "".join(lines).encode())

    names = (ANCHOR, "a", "b", "src/c", "src/d", "src/deep/e", "doc/f")
    return {name: text(name) for name in names} | {"image": File(PLAIN, b"\0first")}


def make_way(path):
    """An empty directory is no part of a tree, but may be in a new file's way."""
    return f"rm -rf {path}; " + (f"mkdir -p {os.path.dirname(path)}; " if "/" in path else "")


class Editor:
    """Each method in WEIGHTS returns one command for `tree`, or nothing if none fits."""

    WEIGHTS = {
        "edit": 24, "overwrite": 4, "insert": 4, "delete_lines": 2, "add": 5, "add_binary": 1,
        "edit_binary": 2, "link": 1, "rename": 6, "delete": 3, "change_mode": 3,
        "rename_directory": 2, "delete_directory": 1, "file_to_directory": 1,
        "directory_to_file": 1, "empty_directory": 1, "touch": 1,
    }  # fmt: skip

    def __init__(self, random):
        self.random = random
        self.numbers = itertools.count(1)
        self.tree = {}

    def word(self):
        return f"w{next(self.numbers)}"

    def pick(self, fits=lambda file: file.mode != LINK):
        paths = sorted(path for path, file in self.tree.items() if path != ANCHOR and fits(file))
        return paths and self.random.choice(paths)

    def pick_directory(self):
        directories = sorted({os.path.dirname(path) for path in self.tree} - {""})
        return directories and self.random.choice(directories)

    def is_free(self, path):
        return not any(is_within(path, other) or is_within(other, path) for other in self.tree)

    def new_path(self, *also):
        path = self.random.choice([self.random.choice(DIRECTORIES) + self.word(), *also])
        return path if self.is_free(path) else self.word()

    def text_into(self, path):
        return f"{make_way(path)}seq {LINES} | sed 's/$/ of {self.word()}/' >{path}"

    def substitution(self):
        slot = self.random.choice(SLOTS)
        return f"'s/^{slot} .*/{slot} is {self.word()}/'"

    def edit(self):
        return (path := self.pick(is_text)) and f"sed -i {self.substitution()} {path}"

    def overwrite(self):
        """Keeps the inode."""
        path = self.pick(is_text)
        return path and f'text=$(sed {self.substitution()} {path}); echo "$text" >{path}'

    def insert(self):
        path, slot = self.pick(is_text), self.random.choice(SLOTS)
        return path and f"sed -i '/^{slot} /a note {self.word()}' {path}"

    def delete_lines(self):
        path, slot = self.pick(is_text), self.random.choice(SLOTS)
        return path and f"sed -i '/^note /d;/^{slot} /d' {path}"

    def add(self):
        return self.text_into(self.new_path(self.random.choice(POPULAR)))

    def binary_into(self, path):
        return rf"printf '\0%s' {self.word()} >{path}"

    def add_binary(self):
        path = self.new_path()
        return make_way(path) + self.binary_into(path)

    def edit_binary(self):
        return (path := self.pick(lambda file: b"\0" in file.data)) and self.binary_into(path)

    def link(self):
        return self.random.choice([f"ln -sfn nowhere-{self.word()} link"] * 2 + ["rm -f link"])

    def rename(self):
        path, new = self.pick(), self.new_path()
        return path and f"{make_way(new)}mv {path} {new}"

    def delete(self):
        return (path := self.pick()) and f"rm {path}"

    def change_mode(self):
        path = self.pick()
        return path and f"chmod {644 if self.tree[path].mode == EXECUTABLE else 755} {path}"

    def rename_directory(self):
        return (path := self.pick_directory()) and f"mv {path} {self.word()}"

    def delete_directory(self):
        return (path := self.pick_directory()) and f"rm -r {path}"

    def file_to_directory(self):
        return (path := self.pick()) and f"rm {path}; {self.text_into(f'{path}/{self.word()}')}"

    def directory_to_file(self):
        return (path := self.pick_directory()) and self.text_into(path)

    def empty_directory(self):
        return f"mkdir {self.word()}"

    def touch(self):
        return (path := self.pick()) and f"touch {path}"

    def resolve(self):
        path = self.pick(lambda file: MARKER in file.data)
        loser = self.random.choice(["/^<<<<<<</,/^=======/", "/^=======/,/^>>>>>>>/"])
        return path and f"sed -i '{loser}d;/^[<=>]/d' {path}"

    def work(self, directory, count):
        """Does that many things there, after resolving any conflicts, and returns the commands."""
        commands = []
        while count:
            self.tree = read_tree(directory)
            [name] = self.random.choices(list(self.WEIGHTS), self.WEIGHTS.values())
            resolution = self.resolve()
            if command := resolution or getattr(self, name)():
                run(directory, command)
                commands.append(command)
                count -= not resolution
        return commands

    def guest_git(self):
        commit = f"git commit -q --allow-empty -m {self.word()}"
        return self.random.choice(["git add -A", f"git add -A; {commit}", f"git add -u; {commit}"])

    def host_git(self):
        word, branch = self.word(), self.random.choice(["main", "side"])
        commit = f"git add -A; git commit -q --allow-empty -m {word}"
        repack = "git reflog expire --expire=now --all; git gc -q --prune=now"
        return self.random.choice([
            commit,
            commit,
            "git add -A",
            f"{commit} --amend; {repack}",
            repack,
            "git stash -qu",
            "git stash -q; git stash pop -q 2>&1 || git reset -q --hard",
            "git stash pop -q 2>&1 || git reset -q --hard",
            f"{commit}; git checkout -q {branch}",
            f"git checkout -qf {branch}",
            f"{commit}; git rebase -q {branch} 2>&1 || git rebase --abort",
        ])  # fmt: skip
