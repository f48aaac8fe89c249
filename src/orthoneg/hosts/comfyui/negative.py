"""What a node asks for. It is noted on a clone of the model, where chained nodes add theirs."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from torch import Tensor

from ...errors import OrthonegError
from ...families.base import Family
from ...guidance.methods import Method
from .end_tokens import EndFlags

NEGATIVES = "orthoneg_negatives"  # in the model's transformer options


@dataclass(frozen=True, eq=False)
class Concept:
    """One encoded text: a thing to keep out, a thing to keep, or the blank."""

    name: str
    tokens: Tensor
    options: dict[str, Any]  # of its CONDITIONING
    weight: float = 1.0  # times the node's strength
    real: Tensor | None = None  # (tokens,), false on padding; None if that is unknown
    mask: Tensor | None = None  # (pictures or frames, height, width)
    area: tuple[Any, ...] | None = None  # as in a CONDITIONING
    percents: tuple[float, float] = 0.0, 1.0  # its own part of the sampling

    @cached_property
    def fingerprint(self) -> tuple[str, float]:
        """The same for one text in two nodes, such as those of Wan 2.2's two experts."""
        return self.name, float(self.tokens.cpu().double().sum())


@dataclass(frozen=True, eq=False, kw_only=True)
class Negative:
    node: str | None = None  # its id in the workflow
    method: Method
    concepts: list[Concept]
    strength: float | None  # None: the method's default for the schedule
    relative: bool = False  # the strength is a multiple of that default
    start_percent: float = 0.0
    late_start: bool = True  # the method's first steps are unguided too
    end_percent: float = 1.0
    exact: bool = False
    blank: list[Concept] = field(default_factory=list)  # several, under a CLIP schedule
    keep: list[Concept] = field(default_factory=list)
    prompt_ends: EndFlags | None = None
    notes: list[str] = field(default_factory=list)  # for the report
    checks_prompt: bool = False  # the report points out negations in the sampler's own prompt

    def __post_init__(self) -> None:
        if not 0 <= self.start_percent < self.end_percent <= 1:
            raise OrthonegError("start_percent must be below end_percent, and both from 0 to 1")

    def __deepcopy__(self, memo: Any) -> "Negative":
        """Older releases clone a model's options deeply, which would copy a ControlNet that a text carries."""
        return self

    @property
    def is_on(self) -> bool:
        return bool(self.concepts) and self.strength != 0

    def alpha(self, family: Family, steps: int) -> float:
        default = family.default_strength(self.method, steps)
        return default if self.strength is None else self.strength * (default if self.relative else 1)


def negatives_of(model: Any) -> tuple[Negative, ...]:
    return model.model_options.get("transformer_options", {}).get(NEGATIVES, ())
