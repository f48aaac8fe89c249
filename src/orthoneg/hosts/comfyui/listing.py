"""The text box: concepts between commas or on lines of their own, with ComfyUI's weights."""

import re

from ...errors import OrthonegError
from ...families.tokens import SEPARATORS, check_count, is_blank, not_among
from ...guidance.settings import checked_strength
from ...negations import split_negations, things_denied

DECIMAL_COMMA = re.compile(r"(:\s*\d+),(\d+\s*\))")
BARE_WEIGHT = re.compile(r"[^\d\s]\s*:\s*-?[\d.]+$")  # not a ratio, such as 16:9


def weighted_concepts(text: str) -> dict[str, float]:
    """A weight on any word of a concept is the concept's. One that is named twice takes the higher."""
    from comfy.sd1_clip import escape_important, token_weights

    items: list[list[tuple[str, float]]] = [[]]
    for segment, weight in token_weights(escape_important(DECIMAL_COMMA.sub(r"\1.\2", text)), 1.0):
        first, *others = SEPARATORS.split(segment)
        items[-1].append((first, weight))
        items += [[(piece, weight)] for piece in others]
    concepts: dict[str, float] = {}
    for pieces in items:
        name = "".join(piece for piece, _ in pieces).strip()
        if "(" in name or ")" in name:
            raise OrthonegError(f"the brackets in {name[:40]!r} do not match. Write a plain bracket as \\( or \\).")
        if BARE_WEIGHT.search(name):
            raise OrthonegError(f"a weight needs brackets: write ({name[-40:]})")
        name = name.replace("\0\1", "\\)").replace("\0\2", "\\(")
        if not is_blank(name):
            weights = [weight for piece, weight in pieces if weight != 1 and not is_blank(piece)]
            for weight in weights:
                checked_strength(weight, f"the weight of {name[:40]!r}")
            concepts[name] = max(concepts.get(name, 0), max(weights, default=1.0))
    check_count(len(concepts))
    return {name: weight for name, weight in concepts.items() if weight}


def without_denials(concepts: dict[str, float]) -> tuple[dict[str, float], list[str]]:
    """With "no bathtub" read as "bathtub", and notes of that for the report."""
    has_plain_items = not all(map(things_denied, concepts))
    result: dict[str, float] = {}
    notes = []
    for name, weight in concepts.items():
        if things := things_denied(name, among_flaws=has_plain_items):
            notes.append(f'Read "{name}" in the negative as "{", ".join(things)}".')
        elif (found := split_negations(name)).moved or found.unsure:
            notes.append(f'Used "{name[:40]}" in the negative as typed. To keep a thing out, name only the thing.')
        for thing in things or [name]:
            result[thing] = max(result.get(thing, 0), weight)
    return result, notes


def with_things(concepts: dict[str, float], things: tuple[str, ...]) -> dict[str, float]:
    """One that the box names already keeps its weight."""
    result = concepts | dict.fromkeys(not_among(concepts, things), 1.0)
    check_count(len(result))
    return result


def joined(concepts: dict[str, float]) -> dict[str, float]:
    """For the paper's rule, which takes a list as one text."""
    return {", ".join(x for x in concepts if concepts[x] == weight): weight for weight in concepts.values()}
