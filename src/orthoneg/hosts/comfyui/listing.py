"""The text box: concepts between commas or on lines of their own, with ComfyUI's weights."""

import re

from ...errors import OrthonegError
from ...families.tokens import SEPARATORS, check_count, is_blank
from ...guidance.settings import checked_strength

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


def joined(concepts: dict[str, float]) -> dict[str, float]:
    """For the paper's rule, which takes a list as one text."""
    return {", ".join(x for x in concepts if concepts[x] == weight): weight for weight in concepts.values()}
