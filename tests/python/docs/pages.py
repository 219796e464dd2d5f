"""Reads the manual's pages: their fenced blocks, links and headings."""

import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[3]
PAGES = sorted(
    str(path.relative_to(ROOT)) for path in (*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"))
)


@dataclass(frozen=True)
class Block:
    page: str
    line: int  # Of its first line of code.
    language: str
    text: str

    def __str__(self):
        return f"{self.page}:{self.line}"


@cache
def _tokens(page):
    return MarkdownIt().enable("table").parse((ROOT / page).read_text())


def _inline(page, *kinds):
    return [each for token in _tokens(page) for each in token.children or [] if each.type in kinds]


def blocks(page):
    found = [token for token in _tokens(page) if token.type in ("fence", "code_block")]
    return [Block(page, token.map[0] + 2, token.info.strip(), token.content) for token in found]


def code_spans(page):
    return [token.content for token in _inline(page, "code_inline")]


def links(page):
    found = _inline(page, "link_open", "image")
    return [token.attrs.get("href") or token.attrs["src"] for token in found]


def anchors(page):
    """As GitHub makes them from the headings."""
    tokens, names = _tokens(page), []
    for at, token in enumerate(tokens):
        if token.type == "heading_open":
            title = "".join(part.content for part in tokens[at + 1].children)
            names.append(re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-"))
    repeats = [names[:at].count(name) for at, name in enumerate(names)]
    return {f"{name}-{n}" if n else name for name, n in zip(names, repeats, strict=True)}
