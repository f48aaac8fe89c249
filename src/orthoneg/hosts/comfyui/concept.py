"""One node's negative, and when in a schedule it acts."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from torch import Tensor

from ...errors import OrthonegError
from ...guidance.methods import Orthogonal
from .end_tokens import Ends

AUTOMATIC = -1.0
NEARLY = 1 + 1e-5  # sigmas pass through float32


class Window(NamedTuple):
    strength: float
    highest: float
    lowest: float

    def holds(self, sigma: float) -> bool:
        """By value and not by count, since many samplers also evaluate between their steps."""
        return self.lowest / NEARLY <= sigma <= self.highest * NEARLY


@dataclass(frozen=True, eq=False)
class Concept:
    tokens: Tensor
    options: dict[str, Any]
    strength: float | None
    start_percent: float | None
    end_percent: float
    exact: bool
    ends: Ends | None

    def window(self, sigmas: list[float], sampling: Any) -> Window:
        method, steps = Orthogonal(), len(sigmas) - 1
        if self.start_percent is not None:
            highest = float(sampling.percent_to_sigma(self.start_percent))
        elif sigmas[0] < 0.99 * float(sampling.sigma_max):
            highest = sigmas[0]  # img2img or a later stage, which begins past the first steps
        else:
            highest = sigmas[method.default_start(steps)]
        strength = method.default_strength(steps) if self.strength is None else self.strength
        window = Window(strength, highest, float(sampling.percent_to_sigma(self.end_percent)))
        if not any(map(window.holds, sigmas[:-1])):
            raise OrthonegError(
                "no step of this sampler lies between start_percent and end_percent, so the negative would do nothing. "
                "Widen the window, or give this sampler the model from before the node."
            )
        return window
