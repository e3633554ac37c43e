"""Projects on the host, as their user works in them, for the tests of branches."""

import json
import os
import subprocess

from harness import PATIENCE

IDENTITY = ("-c", "user.name=Ada", "-c", "user.email=ada@example.com")


def populate(directory, *names):
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(f"{name}\n")


def numbered(count=1000, name="line"):
    return "".join(f"{name} {number}\n" for number in range(1, count + 1))


def edit_line(path, number, text):
    lines = path.read_text().splitlines(keepends=True)
    lines[number - 1] = f"{text}\n"
    path.write_text("".join(lines))


def tree(directory):
    def describe(path):
        if path.is_symlink():
            return os.readlink(path)
        return path.is_dir() or (path.read_bytes(), path.stat().st_mode & 0o100)

    return {path.relative_to(directory): describe(path) for path in directory.rglob("*")}


def git(directory, *arguments, input=None):
    return subprocess.run(
        ["git", *IDENTITY, "-c", "protocol.file.allow=always", *map(str, arguments)],
        cwd=directory,
        env={"PATH": os.defpath, "GIT_CEILING_DIRECTORIES": str(directory.parent)},
        input=input,
        stdout=subprocess.PIPE,
        timeout=PATIENCE,
        check=True,
    ).stdout.decode()


def commit_all(directory, message):
    git(directory, "add", "-A")
    git(directory, "commit", "-qm", message)


def make_repository(directory, *options):
    """With `a`, of a thousand lines, and `b` committed on `main`."""
    directory.mkdir(exist_ok=True)
    (directory / "a").write_text(numbered())
    (directory / "b").write_text("b\n")
    git(directory, "init", "-qb", "main", *options)
    git(directory, "config", "user.name", "Ada")
    git(directory, "config", "user.email", "ada@example.com")
    commit_all(directory, "first")
    return directory


def changes(cordon, *arguments):
    report = cordon("diff", "--json", *arguments)
    return {change["path"]: change for change in json.loads(report.data)["changes"]}
