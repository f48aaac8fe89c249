"""Cuts phrases out of a prompt, each with the one separator that it no longer needs."""

from collections.abc import Iterable

from . import words
from .tokens import COMMAS, SEPARATORS, Tokens


def cut(tokens: Tokens, spans: Iterable[tuple[int, int]]) -> str:
    """The prompt less these spans of tokens, which are in order. The rest keeps its spacing."""
    pieces, kept_from = [], 0
    for first, stop in merged(tokens, spans):
        start, end = characters(tokens, first, stop)
        pieces.append(tokens.prompt[kept_from:start])
        kept_from = max(kept_from, end)
    return "".join([*pieces, tokens.prompt[kept_from:]]).strip()


def merged(tokens: Tokens, spans: Iterable[tuple[int, int]]) -> list[tuple[int, int]]:
    """Spans with only commas between them are one, and so are whole sentences in a row."""
    result: list[tuple[int, int]] = []
    for first, stop in spans:
        if result:
            between = set(tokens.lower[result[-1][1] : first])
            if between <= (SEPARATORS if starts_sentence(tokens, result[-1][0]) else COMMAS):
                first = result.pop()[0]
        result.append((first, stop))
    return result


def starts_sentence(tokens: Tokens, index: int) -> bool:
    return tokens.is_break(index - 1) and tokens[index - 1] not in COMMAS


def characters(tokens: Tokens, first: int, stop: int) -> tuple[int, int]:
    def end_of(index: int) -> int:
        return tokens.all[index].end if index >= 0 else 0

    def start_of(index: int) -> int:
        return tokens.all[index].start if index < len(tokens) else len(tokens.prompt)

    if not (tokens.is_break(first - 1) and tokens.is_break(stop)):
        return end_of(first - 1), end_of(stop - 1)
    if starts_sentence(tokens, first):  # the marks after it go, and a line break only with a whole line
        while tokens[stop] in SEPARATORS and tokens[stop] != "\n":
            stop += 1
        if first and tokens[stop] in ("\n", ""):
            return end_of(first - 1 - (tokens[first - 1] == "\n")), end_of(stop - 1)
        return start_of(first), start_of(stop + (tokens[stop] == "\n"))
    while tokens[first - 1] in COMMAS:
        first -= 1
    aside = tokens[first + 1] in ("with", "without") and tokens[stop] == ","  # "a man, without a hat, walks"
    before_verb = tokens[stop + 1] in words.AUXILIARIES or tokens[stop + 1] in words.VERBS
    return end_of(first - 1), end_of(stop if aside and before_verb else stop - 1)
