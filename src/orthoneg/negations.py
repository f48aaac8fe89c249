"""Takes plain English negations out of a prompt, so that they can join the negative."""

import re
from typing import NamedTuple

_THING = r"(?:(?:an?|any) )?(?!doubt\b)([a-z-]{1,30}(?<!ing)(?: [a-z-]{1,30}(?<!ing))?)"
_NEGATION = re.compile(rf"(?:,? (?:without|with no)|, no| --no) {_THING}(?=[,.]|$)", re.IGNORECASE)


class Negations(NamedTuple):
    """A prompt less its negations, the things they name, and the phrases that were left as unclear."""

    prompt: str
    moved: tuple[str, ...]
    unsure: tuple[str, ...]

    @property
    def note(self) -> str | None:
        """What the user should be told, if anything."""
        sentences = []
        if self.moved:
            sentences.append(f'Moved {_listed(self.moved)} to the negative. The prompt is now "{self.prompt}".')
        if self.unsure:
            sentences.append(
                f"Left {_listed(self.unsure)} in the prompt, where naming a thing tends to draw it. "
                "To leave a thing out, write it in the negative instead."
            )
        return " ".join(sentences) or None


def split_negations(prompt: str) -> Negations:
    """Split "A bathroom without a bathtub" into "A bathroom" and "bathtub"."""
    moved = tuple(_NEGATION.findall(prompt))
    rest = _NEGATION.sub("", prompt).strip()
    if not moved or not rest or '"' in prompt:
        return Negations(prompt, (), ())
    return Negations(rest, moved, ())


def _listed(phrases: tuple[str, ...]) -> str:
    *first, last = (f'"{phrase}"' for phrase in phrases)
    return f"{', '.join(first)} and {last}" if first else last
