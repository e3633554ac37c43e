"""The manual is true to the product, as far as that shows without a guest.

Each example is tied to a test; files go through their real readers; links and options exist.
"""

import functools
import json
import re
import shlex
import socket
from pathlib import Path

import jsonschema
import manual
import pytest
import yaml
from harness import Cordon
from manual import CHECKOUT, DOCS
from manual_reader import first_missing

# No test can run these, and their pages say so.
NOT_RUN = {("e2b.md", "Python")}
COMMAND = re.compile(r"^(\$ |(cordon|make|sudo|curl) [a-z]+( |$))", re.MULTILINE)


@pytest.fixture
def cordon(tmp_path):
    cordon = Cordon(tmp_path)
    yield cordon
    assert not (cordon.home / "emulator").exists()


def fault_in_make_line(line):
    words = shlex.split(line, comments=True)
    rules = re.findall(r"^([\w -]+):(?!=)", (CHECKOUT / "Makefile").read_text(), re.MULTILINE)
    if words[:1] != ["make"]:
        return f"make does not run `{line}`"
    targets = {word for word in words[1:] if "=" not in word}
    if unknown := targets - set(" ".join(rules).split()):
        return f"there is no target {unknown.pop()}"
    absent = [
        path for path in re.findall(r"tests/[\w./-]+", line) if not (CHECKOUT / path).exists()
    ]
    return f"there is no {absent[0]}" if absent else None


def reads(source, block):
    """Whether a test's source asks for the block, by its name or by being named in its comment."""
    if block.name:
        return f'"{block.name}"' in source and f'"{block.page}"' in source
    return bool(re.search(r"\btied_to\(|\breader\b", source))


def fault_in_tie(block):
    if block.test.startswith("make"):
        if block.name:
            sources = (path.read_text() for path in CHECKOUT.glob("tests/*/*.py"))
            if not any(reads(source, block) for source in sources):
                return "no test reads it"
        lines = [block.test] if block.name else [block.test, *block.text.strip().splitlines()]
        return next(filter(None, map(fault_in_make_line, filter(None, lines))), None)
    file, _, function = block.test.partition("::")
    if not (CHECKOUT / file).is_file():
        return f"there is no {file}"
    source = (CHECKOUT / file).read_text()
    if function and f"def {function.split('::')[-1]}(" not in source:
        return f"there is no {function}"
    return None if reads(source, block) else f"{file} does not read it"


def fault_in(block):
    if not block.language:
        return "it has no language"
    if block.language == "text":
        return "it holds a command, so it is not text" if COMMAND.search(block.text) else None
    if block.excuse:
        return None if (block.page, block.name) in NOT_RUN else "it is not among NOT_RUN"
    return fault_in_tie(block) if block.test else "no comment says what tests it"


def test_every_example_is_tied_to_what_runs_it():
    blocks = manual.blocks()
    faults = [f"{block}: {fault}" for block in blocks if (fault := fault_in(block))]
    assert not faults, "see docs/internals/contributing.md\n" + "\n".join(faults)
    assert {(block.page, block.name) for block in blocks if block.excuse} == NOT_RUN
    fences = sum(
        len(re.findall(r"(?m)^[ >]*(```|~~~)", page.read_text())) for page in manual.pages()
    )
    assert fences == 2 * len(blocks)


@pytest.mark.parametrize(
    ("comment", "language", "text", "fault"),
    [
        ("", "", "x", "no language"),
        ("", "sh", "cordon ls", "no comment"),
        ("", "text", "cordon ls", "holds a command"),
        ("not run: too hard", "sh", "cordon ls", "not among"),
        ("tested by: make test", "sh", "cordon ls", "make does not run"),
        ("tested by: make test", "sh", "make tset", "no target tset"),
        ("tested by: make test", "sh", "make test TESTS=tests/absent.py", "no tests/absent.py"),
        ("example: Unread; tested by: make test", "sh", "cordon ls", "no test reads it"),
        ("tested by: tests/absent.py", "sh", "cordon ls", "no tests/absent.py"),
        ("tested by: tests/system/test_usage.py::test_absent", "sh", "ls", "no test_absent"),
        ("tested by: tests/system/test_usage.py", "sh", "cordon ls", "does not read it"),
    ],
)
def test_an_example_that_nothing_runs_is_found(comment, language, text, fault):
    [block] = manual.parse("page.md", f"<!-- {comment} -->\n```{language}\n{text}\n```\n")
    assert fault in fault_in(block)


def test_output_that_differs_is_found():
    assert first_missing(["a ... c", "...", "d e"], "a b c\nmore\nd   e\n") is None
    assert first_missing(["b", "a"], "a\nb\n") == "a"
    assert first_missing(["a"], "ab\n") == "a"


def tied_to(function):
    return pytest.mark.parametrize("block", manual.tied_to(__file__, function), ids=str)


@tied_to("test_policy_file")
def test_policy_file(cordon, tmp_path, block):
    schema = json.loads((DOCS / "policy.schema.json").read_text())
    jsonschema.validate(yaml.safe_load(block.text), schema)
    for name in ("data", "settings"):
        (tmp_path / name).mkdir()
    (tmp_path / "policy.yaml").write_text(block.text)
    rules = cordon.json("policy", "--accel", "kvm", "--policy", tmp_path / "policy.yaml")["rules"]
    stated = {rule["key"].split(".")[0] for rule in rules if rule["layer"] == "file"}
    assert stated >= yaml.safe_load(block.text).keys()


@tied_to("test_service_file")
def test_service_file(cordon, tmp_path, block):
    """The service reads its file before it listens, and starts no guest if it cannot."""
    document = yaml.safe_load(block.text)
    text = block.text.replace("/srv/projects", str(cordon.directory))
    if "on_claim" in document:
        text = json.dumps({"pools": {"web": document}})
    for name in re.findall(r"policy: (\S+\.yaml)", text):
        (tmp_path / name).write_text("{}")

    def complaint(text):
        (tmp_path / "serve.yaml").write_text(text)
        with socket.create_server(("127.0.0.1", 0)) as taken:
            address = f"127.0.0.1:{taken.getsockname()[1]}"
            arguments = ("--config", tmp_path / "serve.yaml", "--listen", address)
            return cordon("serve", *arguments, status=1).err

    assert "cannot listen" in complaint(text)
    assert "unknown key" in complaint("colour: blue\n")


def prose(page):
    return manual.FENCED.sub("", page.read_text())


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def links(page):
    """Each link within the checkout: as it is written, the file that it names, and its anchor."""
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose(page)):
        path, _, anchor = link.partition("#")
        yield link, (page.parent / path).resolve() if path else page, anchor


def test_links_lead_somewhere():
    broken = []
    for page in manual.pages():
        for link, target, anchor in links(page):
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{manual.name_of(page)}: {link}")
    assert not broken


def test_the_index_has_every_page():
    index = DOCS / "README.md"
    assert set(DOCS.rglob("*.md")) - {target for _, target, _ in links(index)} <= {index}


def test_sources_that_the_manual_names_exist():
    pattern = r"`((?:vmm|devices|guest-init|kernel-config|tests|\.ci)/[a-z0-9_./-]+)`"
    named = {path for page in manual.pages() for path in re.findall(pattern, prose(page))}
    assert named and not [path for path in named if not Path(CHECKOUT, path).exists()]


def test_commands_and_options_in_the_prose_exist(cordon):
    commands = set(re.findall(r"^  (\w+(?: \w+)?) ", cordon("--help").out, re.MULTILINE))
    commands |= {command.split()[0] for command in commands} | {"help"}
    options = functools.cache(lambda command: cordon(*command.split(), "--help").out.split())
    wrong = []
    for page in manual.pages():
        # The likes of `cordon baseline 1` open a file format.
        for line in re.findall(r"`cordon (?!\w+ \d+`)([a-z][^`]*)`", prose(page)):
            words = re.findall(r"[\w-]+", line.split(" -- ")[0])
            command = next((c for c in (" ".join(words[:2]), words[0]) if c in commands), None)
            flags = {word for word in words if word.startswith("--")} - {"--help"}
            if not command or not flags <= set(options(command)):
                wrong.append(f"{manual.name_of(page)}: cordon {line}")
    assert not wrong
    table = (DOCS / "running.md").read_text()
    assert not [c for c in commands if not re.search(rf"[`| ]{c.split()[-1]}\b", table)]
