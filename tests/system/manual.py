"""The fenced blocks of the manual. docs/internals/contributing.md explains their comments."""

import dataclasses
import os
import re
import textwrap
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[2]
DOCS = CHECKOUT / "docs"
FENCED = re.compile(
    r"^(?: *<!-- (?P<comment>[^\n]*) -->\n)?"
    r" *(?P<fence>```+|~~~+)(?P<language>[^\n]*)\n(?P<text>.*?)^ *(?P=fence)$",
    re.MULTILINE | re.DOTALL,
)


@dataclasses.dataclass(frozen=True)
class Block:
    """The last three come from the comment above it, and are None where that lacks them."""

    page: str
    line: int
    language: str
    text: str
    name: str | None
    test: str | None
    excuse: str | None

    def __str__(self):
        return f"{self.page}:{self.line}"


def pages():
    return [CHECKOUT / "README.md", *sorted(DOCS.rglob("*.md"))]


def name_of(page):
    """A page goes by its path from docs/: "policy.md", "internals/jail.md", "../README.md"."""
    return os.path.relpath(page, DOCS)


def parse(page, markdown):
    for found in FENCED.finditer(markdown):
        notes = dict(re.findall(r"(example|tested by|not run): ([^;]+)", found["comment"] or ""))
        yield Block(
            page=page,
            line=markdown.count("\n", 0, found.start("fence")) + 1,
            language=found["language"],
            text=textwrap.dedent(found["text"]),
            name=notes.get("example"),
            test=notes.get("tested by"),
            excuse=notes.get("not run"),
        )


def blocks():
    return [block for page in pages() for block in parse(name_of(page), page.read_text())]


def example(page, name):
    """The text of the block of `page`, such as "policy.md", whose comment has `example: NAME`."""
    found = [block.text for block in blocks() if (block.page, block.name) == (page, name)]
    assert len(found) == 1, f"{page} has {len(found)} examples named {name!r}"
    return found[0]


def tied_to(file, function):
    """The blocks whose comments name that test, in the order of the manual."""
    test = f"{Path(file).resolve().relative_to(CHECKOUT)}::{function}"
    found = [block for block in blocks() if block.test == test]
    assert found, f"no example is tested by {test}"
    return found
