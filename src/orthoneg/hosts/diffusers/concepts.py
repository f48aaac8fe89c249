"""`negative` and `keep` in one form: for each prompt its concepts and their strengths, and the texts to protect."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from ...errors import OrthonegError
from ...families.tokens import check_count, concepts_in, is_blank
from ...guidance.settings import checked_strength
from .embeddings import Embeddings

OneNegative = str | Embeddings | Mapping[str, float | None] | Mapping[Embeddings, float | None] | None
Negatives = OneNegative | Sequence[OneNegative]
Keep = str | Embeddings | Sequence[str | Embeddings] | None


class Concept(NamedTuple):
    text: str | Embeddings
    strength: float | None  # None: the method's default for the schedule


@dataclass(frozen=True)
class Concepts:
    rows: list[list[Concept]]
    shared: bool  # one row serves every prompt
    keep: tuple[str | Embeddings, ...] = ()  # for every prompt
    blank: str | Embeddings = ""

    def __bool__(self) -> bool:
        return any(self.rows)

    def split(self) -> "Concepts":
        """Each item of a list as a concept of its own. One that is named twice takes the higher strength."""
        rows = []
        for row in self.rows:
            pieces = [Concept(piece, strength) for text, strength in row for piece in pieces_of(text)]
            strongest = dict(sorted(pieces, key=lambda concept: concept.strength or 0))
            check_count(len(strongest))
            rows.append([Concept(text, strongest[text]) for text in dict(pieces)])
        return replace(self, rows=rows)

    def with_strength(self, default: float) -> "Concepts":
        rows = [[Concept(text, strength or default) for text, strength in row] for row in self.rows]
        return replace(self, rows=rows)

    def record(self) -> dict[str, Any]:
        """`strength` is None unless every concept has the same."""
        strengths = {concept.strength for row in self.rows for concept in row} or {0.0}
        rows = [[{"text": words_of(text), "strength": own} for text, own in row] for row in self.rows]
        keep = [words_of(text) for text in self.keep]
        return {"negatives": rows, "strength": strengths.pop() if len(strengths) == 1 else None, "keep": keep}

    def for_pictures(self, prompts: int, pictures: int) -> list[list[Concept]]:
        if self.shared:
            return self.rows * pictures
        if len(self.rows) != prompts or pictures % prompts:
            raise OrthonegError(
                f"negative has {len(self.rows)} entries, but the call has {prompts} prompt(s). "
                "A list holds one negative for each prompt; put several concepts in one string."
            )
        return [row for row in self.rows for _ in range(pictures // prompts)]


def words_of(text: str | Embeddings) -> str | None:
    return text if isinstance(text, str) else text.text


def pieces_of(text: str | Embeddings) -> Sequence[str | Embeddings]:
    pieces = concepts_in(words_of(text) or "")
    return pieces if isinstance(text, str) or len(pieces) > 1 else [text]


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


def parse_keep(keep: Keep) -> tuple[str | Embeddings, ...]:
    texts = [] if keep is None else keep if isinstance(keep, list | tuple) else [keep]
    if not all(isinstance(x, str) or (isinstance(x, Embeddings) and len(x.prompt_embeds) == 1) for x in texts):
        raise OrthonegError("keep is a string, an orthoneg.Embeddings of one row, or a list of those")
    return tuple(dict.fromkeys(concept.text for text in texts for concept in parse_row(text, None)))
