"""What a newcomer's first guesses at the command line are answered with. No guest is involved."""

import re

import pytest
from harness import Cordon


@pytest.fixture(scope="module")
def cordon(tmp_path_factory):
    return Cordon(tmp_path_factory.mktemp("usage"))


@pytest.mark.parametrize(
    ("line", "hint"),
    [
        ("lss", "no command 'lss'; did you mean `cordon ls`?"),
        ("ps", "did you mean `cordon ls`?"),
        ("images", "did you mean `cordon image ls`?"),
        ("snap ls", "did you mean `cordon snapshot`?"),
        ("snapshot list", "no command 'snapshot list'; did you mean `cordon snapshot ls`?"),
        ("key stop", "no command 'key stop'; see `cordon key --help`"),
        ("frobnicate", "see `cordon --help`"),
        ("help frobnicate", "no command 'frobnicate'"),
        ("--accel emulated ls", "--accel needs a command before it"),
        ("create --alow=x", "no option --alow=x; did you mean --allow?"),
        ("create --mem 1G", "did you mean --memory?"),
        ("ls -json", "did you mean --json?"),
        ("ls --json=true", "--json takes no value"),
        ("ls -x", "see `cordon ls --help`"),
        ("ls ---", "see `cordon ls --help`"),
        ("run -it -- sh", "leave it out"),
        ("run", "no command to run; usage: cordon run [OPTIONS] -- COMMAND..."),
        ("create box", "--name box"),
        ("pause a b", "'b' is one argument too many"),
        ("diff", "an argument is missing; usage: cordon diff"),
    ],
)
def test_a_wrong_guess_gets_a_hint(cordon, line, hint):
    words = line.split()
    assert hint in cordon.refusal(*words, status=125 if words[0] == "run" else 2)


def test_every_command_has_help_either_way_round(cordon):
    listing = cordon("--help").out
    assert cordon("help").out == cordon("help", "version").out == cordon(status=2).err == listing
    commands = re.findall(r"^  (\w+(?: \w+)?) ", listing, re.MULTILINE)
    assert {"run", "image pull", "emulate"} <= set(commands)
    for command in [*commands, "snapshot"]:
        text = cordon(*command.split(), "--help").out
        assert text.startswith(f"usage: cordon {command} ")
        assert cordon("help", *command.split()).out == text
