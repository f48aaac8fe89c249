"""Where a sampler's steps lie in the whole schedule, which other samplers may share."""

from bisect import bisect_left
from typing import Any, NamedTuple

from torch import Tensor

from .negative import Concept, Negative

NEARLY = 1 + 1e-5  # sigmas pass through float32
FINE = 1000  # steps in the search for a sigma's percentage


class Window(NamedTuple):
    highest: float
    lowest: float

    def holds(self, sigma: float) -> bool:
        """By value and not by count, since many samplers also evaluate between their steps."""
        return self.lowest / NEARLY <= sigma <= self.highest * NEARLY


def with_neighbours(sigmas: Tensor) -> list[float]:
    """ComfyUI splits a schedule by slicing it, so the other parts still lie beside this one."""
    count = sigmas.untyped_storage().nbytes() // sigmas.element_size()
    return sigmas.as_strided((count,), (1,), 0).tolist()


class Schedule:
    """It assumes nothing of the sigmas' order."""

    def __init__(self, sigmas: list[float], neighbours: list[float], sampling: Any, adds_noise: bool) -> None:
        self.sampling, first, self.last = sampling, max(sigmas), min(sigmas)
        self.levels = sorted({sigma for sigma in sigmas[:-1] if sigma > 0}, reverse=True)  # of this sampler's steps
        self.is_whole = self.percent(first) == 0 and self.last == 0
        img2img = adds_noise and self.percent(first) > 0  # no sampler has run the steps before
        others = [] if self.is_whole else [sigma for sigma in neighbours if sigma <= first or not img2img]
        self.known = sorted({*sigmas, *others}, reverse=True)
        # The parts that are not known are taken to have steps of the same size.
        start, end = self.percent(self.known[0]), self.percent(self.known[-1])
        per_step = max(end - start, 1 / FINE) / max(len(self.known) - 1, 1)
        self.steps = round((1 - start * img2img) / per_step)
        self.skipped = self.steps if img2img else round(start / per_step)  # the steps before the known ones

    def percent(self, sigma: float) -> float:
        if sigma >= 0.999 * float(self.sampling.sigma_max):
            return 0.0
        return bisect_left(range(FINE), -sigma * NEARLY, key=lambda place: -self.sigma(place / FINE)) / FINE

    def sigma(self, percent: float) -> float:
        return float(self.sampling.percent_to_sigma(percent))

    def step(self, sigma: float) -> int:
        """Among this sampler's."""
        return max(0, sum(level * NEARLY >= sigma for level in self.levels) - 1)

    def window(self, negative: Negative, concept: Concept) -> Window:
        highest = self.sigma(max(negative.start_percent, concept.percents[0]))
        unguided = negative.method.default_start(self.steps) - self.skipped
        if negative.late_start and unguided > 0:
            highest = min(highest, self.known[min(unguided, len(self.known) - 1)])
        # A step on the border of two parts of a scheduled text belongs to the later.
        return Window(highest, max(self.sigma(negative.end_percent), self.sigma(concept.percents[1]) * NEARLY**3))
