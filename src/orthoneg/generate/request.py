"""What to draw. Imports nothing heavy, so that a wrong request is refused before any model loads."""

import re
from contextlib import suppress
from dataclasses import dataclass, replace

from ..demo.world import check_words
from ..errors import OrthonegError
from ..families.base import Preset
from ..families.tokens import concepts_in, is_blank, not_among
from ..negations import split_negations

MAX_SEED = 2**63 - 1
MAX_STEPS = 500
MAX_STRENGTH = 100
MAX_GUIDANCE = 100
MAX_CHARACTERS = 10_000
SIDES = (16, 4096)
DENOISE = 0.6
MAX_SWEEP = 12
SWEEP = (0, 1, 2, 4, 6)
SWEEPS = {"cfg": (0, 2, 3.5, 5, 7), "nag": (0, 2, 4, 6, 9), "nasa": (0, 0.1, 0.2, 0.3, 0.5)}  # their scales are not α
TRIES, LEAST_SCORE = 6, 4  # of verified removal
NUMBERS: dict[str, tuple[type[float], int, int]] = {  # each one's kind, greatest and least
    "strength": (float, MAX_STRENGTH, 0),
    "guidance": (float, MAX_GUIDANCE, 0),
    "seed": (int, MAX_SEED, 0),
    "steps": (int, MAX_STEPS, 1),
    "start_step": (int, MAX_STEPS, 0),
    "end_step": (int, MAX_STEPS, 1),
    "width": (int, SIDES[1], SIDES[0]),
    "height": (int, SIDES[1], SIDES[0]),
}


def sweep_for(method: str | None) -> tuple[float, ...]:
    return SWEEPS.get((method or "").partition("@")[0], SWEEP)


def parse_number(text: str, name: str, kind: type[float] = float, limit: int = MAX_STRENGTH, least: int = 0) -> float:
    with suppress(ValueError):
        if least <= (number := kind(text)) <= limit:
            return number
    raise OrthonegError(f"the {name} {text!r} is not a number from {least} to {limit}, written like {kind(2.5)}")


def parse_size(text: str) -> tuple[int, int]:
    found = re.fullmatch(r"(\d{1,9})[x×*](\d{1,9})", text.lower().replace(" ", ""))
    if not found or not all(SIDES[0] <= int(side) <= SIDES[1] for side in found.groups()):
        raise OrthonegError(f"{text!r} is not WIDTHxHEIGHT with each side from {SIDES[0]} to {SIDES[1]}.")
    return int(found[1]), int(found[2])


@dataclass(frozen=True)
class Request:
    """None means the model's or the method's own default."""

    prompt: str
    negative: str = ""
    seed: int = 0
    strength: float | None = None
    start_step: int | None = None
    end_step: int | None = None
    method: str | None = None
    exact: bool = False
    steps: int | None = None
    guidance: float | None = None
    size: tuple[int, int] | None = None
    image: str | None = None  # the name of the picture to start from
    denoise: float | None = None
    concepts: tuple[tuple[str, float], ...] = ()  # the parts of `negative`, if each has its own in place of `strength`
    keep: tuple[str, ...] = ()
    mask: str | None = None  # the name of its file

    def __post_init__(self) -> None:
        for text, field in self.texts():
            if len(text) > MAX_CHARACTERS:
                raise OrthonegError(f"the text has {len(text)} characters; the limit is {MAX_CHARACTERS}", field)
            if any("\ud800" <= character <= "\udfff" for character in text):
                raise OrthonegError("the text is not valid UTF-8", field)
        if is_blank(self.negative):
            object.__setattr__(self, "negative", "")
        object.__setattr__(self, "keep", tuple(text.strip() for text in self.keep if not is_blank(text)))

    def with_negative(self, negative: str, strength: float | None = None) -> "Request":
        """Adds to its own. Where each concept has a strength, the new one has `strength`, or else the highest."""
        if not (new := not_among(concepts_in(self.negative), concepts_in(negative))):
            return self
        added = ", ".join(new) if self.negative else negative
        strength = max(dict(self.concepts).values(), default=0) if strength is None else strength
        concepts = (*self.concepts, (added, strength)) if self.concepts else ()
        return replace(self, negative=", ".join(filter(None, (self.negative, added))), concepts=concepts)

    def without_negations(self) -> tuple["Request", str | None]:
        """With "without X" moved from the prompt to the negative, and a note of that for the user."""
        if self.method in ("none", "negation"):  # the first would ignore it, and the second would put it back
            return self, None
        found = split_negations(self.prompt)
        return replace(self, prompt=found.prompt).with_negative(", ".join(found.moved), self.strength), found.note

    def texts(self) -> list[tuple[str, str]]:
        return [(self.prompt, "prompt"), (self.negative, "negative"), *((text, "keep") for text in self.keep)]

    def check_for(self, preset: Preset) -> None:
        if preset.demo:
            for text, field in self.texts():
                check_words(text, field)
            if self.size not in (None, (preset.side,) * 2):
                raise OrthonegError(f"the demo model draws only {preset.side}x{preset.side}, and enlarges it", "size")
        if self.size and any(side % preset.multiple for side in self.size):
            raise OrthonegError(f"width and height must be multiples of {preset.multiple} for this model", "size")
        if preset.fixed_steps and self.steps not in (None, preset.steps):
            raise OrthonegError(f"this model has a schedule of its own, with {preset.steps} steps", "steps")
        if self.guidance is not None and preset.guidance is None:
            raise OrthonegError("this model has no guidance scale", "guidance")
        if self.image is None and preset.image_use == "required reference":
            raise OrthonegError("this model edits a picture, and so needs one", "image")
