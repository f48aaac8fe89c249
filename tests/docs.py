"""The manual's examples and links, read from its Markdown."""

import re
import shlex
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]


class Block(NamedTuple):
    language: str
    code: str


def tokens(page):
    """Those of its blocks, each followed by those of its text."""
    found = MarkdownIt("commonmark").enable("table").parse(page.read_text())
    return [token for block in found for token in (block, *(block.children or ()))]


def blocks(page):
    return [Block(x.info.strip(), x.content) for x in tokens(page) if x.type in ("fence", "code_block")]


def commands(script):
    """Each on one line and without its comment. One goes on past an open quote or a backslash."""
    pending = ""
    for line in script.replace("\\\n", " ").splitlines():
        pending += line
        try:
            words = shlex.split(pending, comments=True)
        except ValueError:
            continue
        if words:
            yield re.sub(r"\s+# .*", "", pending).strip()
        pending = ""
    assert not pending, f"a quote is not closed in {pending}"


def examples(page):
    """Its blocks in order, with one for each shell command."""
    return [
        Block(language, part)
        for language, code in blocks(page)
        for part in (commands(code) if language == "sh" else [code])
    ]


def links(page):
    return [x.attrs.get("href") or x.attrs["src"] for x in tokens(page) if x.type in ("link_open", "image")]


def anchors(page):
    """As GitHub makes them from the headings."""
    found = []
    for opening, heading in pairwise(tokens(page)):
        if opening.type == "heading_open":
            text = "".join(x.content for x in heading.children)
            found.append(re.sub(r"[^\w\- ]", "", text.lower()).replace(" ", "-"))
    return {f"{name}-{n}" if (n := found[:place].count(name)) else name for place, name in enumerate(found)}


def source(page, containing):
    (code,) = (x.code for x in blocks(ROOT / "docs" / page) if x.language == "python" and containing in x.code)
    return code


def example(page, containing, changes):
    """Runs it, and returns what it defines."""
    code, names = source(page, containing), {}
    for old, new in changes.items():
        assert old in code
        code = code.replace(old, new)
    exec(code, names)
    return names
