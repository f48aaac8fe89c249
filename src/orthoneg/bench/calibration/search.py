"""Which settings to try, and which to choose. It draws nothing itself."""

from collections.abc import Callable
from typing import NamedTuple

FACTOR = 1.5  # between two strengths
MOST_RAISES, MOST_CUTS = 5, 4
MARGIN = 0.05  # of the pictures, by which a setting must do better than the default. Less may be chance.


class Candidate(NamedTuple):
    method: str
    strength: float
    start_step: int
    end_step: int | None = None

    @property
    def label(self) -> str:
        end = "" if self.end_step is None else f" until {self.end_step}"
        return f"{self.method} at {self.strength:g}, from step {self.start_step}{end}"

    @property
    def folder(self) -> str:
        return f"{self.method}@{self.strength:g}-{self.start_step}-{self.end_step or 'end'}"


class Result(NamedTuple):
    removal: float  # the share of pictures without the target
    preservation: float  # of the plain pictures' other objects, that are still there
    unharmed: float  # of pictures that lost no object, and no alignment or quality
    clean: float  # of pictures that are unharmed and without the target


Measure = Callable[[Candidate], Result]


def ladder(default: Candidate, measure: Measure) -> dict[Candidate, Result]:
    """Go up from the default strength while that may remove more, and down while that may harm less."""
    results = {default: measure(default)}
    for factor, rungs in ((FACTOR, MOST_RAISES), (1 / FACTOR, MOST_CUTS)):
        last = results[default]
        for rung in range(1, rungs + 1):
            # A stronger setting is clean at most where this one is unharmed, and a weaker one where this one removes.
            if (last.unharmed if factor > 1 else last.removal) <= max(result.clean for result in results.values()):
                break
            candidate = default._replace(strength=float(f"{default.strength * factor**rung:.2g}"))
            last = results[candidate] = measure(candidate)
    return results


def best_of(results: dict[Candidate, Result], incumbent: Candidate) -> Candidate:
    best = max(results, key=lambda one: (results[one].clean, results[one].removal + results[one].preservation))
    return best if results[best].clean > results[incumbent].clean + MARGIN else incumbent


def search(defaults: list[Candidate], steps: int, measure: Measure) -> tuple[Candidate, dict[Candidate, Result]]:
    """`defaults` has each method at its own defaults, the model's method first."""
    results = {one: result for default in defaults for one, result in ladder(default, measure).items()}
    best = best_of(results, defaults[0])
    windows = [best._replace(start_step=start) for start in (0, -(-steps // 7)) if start < steps]
    windows += [best._replace(end_step=steps // 2)] * (steps // 2 > best.start_step)
    tried = {one: results.get(one) or measure(one) for one in dict.fromkeys([best, *windows])}
    return best_of(tried, best), results | tried
