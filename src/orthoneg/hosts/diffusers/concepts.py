"""The `negative` argument in one form: for each prompt, its concepts and their strengths."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ...errors import OrthonegError
from ...families.tokens import is_blank
from ...guidance.settings import checked_strength
from .embeddings import Embeddings

OneNegative = str | Embeddings | Mapping[str, float | None] | Mapping[Embeddings, float | None] | None
Negatives = OneNegative | Sequence[OneNegative]


class Concept(NamedTuple):
    text: str | Embeddings
    strength: float | None  # None: the method's default for the schedule


@dataclass(frozen=True)
class Concepts:
    rows: list[list[Concept]]
    shared: bool  # one row serves every prompt

    def __bool__(self) -> bool:
        return any(self.rows)

    def with_strength(self, default: float) -> "Concepts":
        rows = [[Concept(text, strength or default) for text, strength in row] for row in self.rows]
        return Concepts(rows, self.shared)

    def record(self) -> dict[str, Any]:
        """`strength` is None unless every concept has the same."""
        strengths = {concept.strength for row in self.rows for concept in row} or {0.0}
        rows = [[{"text": getattr(text, "text", text), "strength": own} for text, own in row] for row in self.rows]
        return {"negatives": rows, "strength": strengths.pop() if len(strengths) == 1 else None}

    def for_pictures(self, prompts: int, pictures: int) -> list[list[Concept]]:
        if self.shared:
            return self.rows * pictures
        if len(self.rows) != prompts or pictures % prompts:
            raise OrthonegError(
                f"negative has {len(self.rows)} entries, but the call has {prompts} prompt(s). "
                "A list holds one negative for each prompt; put several concepts in one string."
            )
        return [row for row in self.rows for _ in range(pictures // prompts)]


def parse(negative: Negatives, strength: float | None) -> Concepts:
    strength = checked_strength(strength)
    if isinstance(negative, Embeddings) and len(negative.prompt_embeds) > 1:
        negative = negative.rows()
    if isinstance(negative, list | tuple):
        if not negative:
            raise OrthonegError("negative is an empty list, but a list holds one negative for each prompt")
        return Concepts([parse_row(row, strength) for row in negative], shared=False)
    return Concepts([parse_row(negative, strength)], shared=True)


def parse_row(negative: object, strength: float | None) -> list[Concept]:
    """Leaves out what is blank or has no strength."""
    given = negative if isinstance(negative, Mapping) else {}
    if strength and given and None not in given.values():
        raise OrthonegError("strength would have no effect: every concept in the dict has its own")
    concepts = []
    for text, own in given.items() if isinstance(negative, Mapping) else [(negative, None)]:
        if text is not None and not isinstance(text, str | Embeddings):
            raise OrthonegError(
                f"a negative is a string, an orthoneg.Embeddings or a dict of strengths, not {type(text).__name__}"
            )
        if isinstance(text, Embeddings) and len(text.prompt_embeds) > 1:
            raise OrthonegError("an Embeddings inside a list or a dict must have one row")
        own = checked_strength(own, f"the strength of {text!r}" if isinstance(text, str) else "a strength")
        words = text.text if isinstance(text, Embeddings) else text
        if text is not None and (words is None or not is_blank(words)) and own != 0 and strength != 0:
            concepts.append(Concept(text, strength if own is None else own))
    return concepts
