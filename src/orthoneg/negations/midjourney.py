"""Midjourney's `no` parameter, whose list runs to the next parameter or to the end of the line."""

import re
from typing import NamedTuple

from .tokens import Tokens

PARAMETER = re.compile(r"(?<![\w-])(?:--|[—–])([a-zA-Z][\w-]*)|\n")  # phones turn two hyphens into a dash
SEPARATOR = re.compile(r"[,;，]|\b(?:or|and no)\b")
NAME = re.compile(r"(?:(?:an?|the|any|no|and) )*+(\w++(?:[ '’/&-]\w++)*+)", re.IGNORECASE)
MOST_WORDS = 6


class Parameters(NamedTuple):
    text: str  # before the first parameter
    rest: str  # from there on, less the lists that moved
    moved: list[str]
    unsure: list[str]


def split_parameters(prompt: str) -> Parameters:
    tokens = Tokens(prompt)
    enclosed = {token.start for token in tokens.all if token.quoted or token.bracketed}
    marks = [mark for mark in PARAMETER.finditer(prompt) if mark.start() not in enclosed and not is_dash(mark)]
    first = next((mark.start() for mark in marks if mark[1]), len(prompt))
    pieces, moved, unsure, kept_from = [], [], [], first
    for mark, end in zip(marks, [*(mark.start() for mark in marks[1:]), len(prompt)], strict=False):
        if (mark[1] or "").lower() != "no":
            continue
        items = [" ".join(item.split()) for item in SEPARATOR.split(prompt[mark.end() : end].rstrip(". \t\r"))]
        names = [NAME.fullmatch(item) for item in items if item]
        if names and all(name and len(name[1].split()) <= MOST_WORDS for name in names):
            moved += [name[1] for name in names if name]
            pieces.append(prompt[kept_from : mark.start()])
            kept_from = end
        elif names:
            unsure.append(prompt[mark.start() : end].strip())
    return Parameters(prompt[:first], "".join([*pieces, prompt[kept_from:]]), moved, unsure)


def is_dash(mark: re.Match[str]) -> bool:
    """A dash in prose is closed up on both sides, or opens a line, where a parameter has a space before it."""
    return mark[0].startswith(("—", "–")) and mark.string[mark.start() - 1 : mark.start()] != " "
