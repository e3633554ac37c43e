"""`git status` in a fresh branch and in `rw` mode, on the clock that counts instructions."""

import time
from pathlib import Path

import project
from product import require
from results import compare, measurement

FILES = 10_000
SCRIPT = Path(__file__).with_name("walks.sh")
OWN_COPY = "/root/repository"
# Every run starts with the guest's one-second caches expired.
REST_SECONDS = 2


def install(root, plan):
    """In `home`, which the counting host copies into its memory."""
    status = project.create_repository(root / "home/repository", plan.size(FILES))
    (root / "home/status").write_text(status)


class Walker:
    def __init__(self, cordon, mode, expected):
        self.cordon, self.expected = cordon, expected
        self.workspace = cordon.stage / "home/repository"
        self.name = cordon(
            "create", "--workspace", self.workspace, "--mode", mode, "--user", "root"
        )

    def walk(self, directory="/workspace", *options):
        time.sleep(REST_SECONDS)
        command = ("bash", "-c", SCRIPT.read_text(), "walks", directory, *options)
        microseconds, *words = self.cordon("exec", self.name, "--", *command).split()
        require(" ".join(words) == self.expected, f"git status said {words}")
        return int(microseconds) / 1000


def walk_own_disk(cordon, expected, rounds):
    """Returns the samples with cold caches, and those with warm ones."""
    walker = Walker(cordon, "branch", expected)
    cordon("exec", walker.name, "--", "cp", "-a", "/workspace", OWN_COPY)
    pairs = [(walker.walk(OWN_COPY, "cold"), walker.walk(OWN_COPY)) for _ in range(rounds)]
    return zip(*pairs, strict=True)


def walk_fresh_branch(cordon, expected):
    walker = Walker(cordon, "branch", expected)
    return walker.walk(), walker.walk()


def walk_after_edit(walker):
    """The edit must show, and so must its removal at the next walk."""
    path, usual = walker.workspace / project.tracked_path(1), walker.expected
    contents = path.read_text()
    path.write_text("edited on the host\n")
    walker.expected = f"M {project.tracked_path(1)} {usual}"
    try:
        return walker.walk()
    finally:
        project.write(path, contents)
        walker.expected = usual


def walk_live_share(cordon, expected, rounds):
    walker = Walker(cordon, "rw", expected)
    return {
        "rw mode, the first": [walker.walk()],
        "rw mode": [walker.walk() for _ in range(rounds)],
        "rw mode, after a host edit": [walk_after_edit(walker) for _ in range(rounds)],
    }


def measure(cordon, plan):
    rounds, expected = plan.rounds(3, 3), (cordon.stage / "home/status").read_text()
    title, unit = f"`git status`, {plan.size(FILES):,} files", "million instructions"

    fresh = [cordon.despite_hangs(walk_fresh_branch, expected) for _ in range(rounds)]
    first, second = zip(*fresh, strict=True)
    cold, warm = cordon.despite_hangs(walk_own_disk, expected, rounds)
    samples = {"a fresh branch": first, "own disk, cold": cold}
    yield measurement(f"The first {title}", unit, samples, compare(*samples, at_most=2))

    samples = cordon.despite_hangs(walk_live_share, expected, rounds)
    targets = [compare(name, "own disk", at_most=3) for name in samples][1:]
    samples |= {"branch": second, "own disk": warm}
    yield measurement(f"A later {title}", unit, samples, *targets, compare("branch", "own disk"))
