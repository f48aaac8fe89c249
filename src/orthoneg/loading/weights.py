"""Holds a file's weights against the model's, and says how they differ."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor

from ..errors import OrthonegError, first_line

Weights = dict[str, Tensor]

NAMES_SHOWN = 5


@contextmanager
def reading(what: object, field: str) -> Iterator[None]:
    """Loaders raise every kind of exception for a damaged or mismatched file."""
    try:
        yield
    except (OrthonegError, MemoryError, torch.OutOfMemoryError):
        raise
    except Exception as error:
        raise OrthonegError(f"cannot load {what}: {first_line(error)}", field) from error


def listed(names: Iterable[str]) -> str:
    names = sorted(names)
    more = f" and {len(names) - NAMES_SHOWN} more" if len(names) > NAMES_SHOWN else ""
    return ", ".join(names[:NAMES_SHOWN]) + more


def under(prefix: str, weights: Mapping[str, Tensor]) -> Weights:
    return {name.removeprefix(prefix): weight for name, weight in weights.items() if name.startswith(prefix)}


@dataclass(frozen=True)
class Mismatch:
    missing: Sequence[str] = ()
    unused: Sequence[str] = ()
    misshapen: Sequence[str] = ()

    @classmethod
    def between(cls, found: Weights, expected: Weights) -> "Mismatch":
        misshapen = [
            f"{name} is {tuple(found[name].shape)} for {tuple(expected[name].shape)}"
            for name in found.keys() & expected.keys()
            if long_sides(found[name]) != long_sides(expected[name])
        ]
        return cls([*expected.keys() - found.keys()], [*found.keys() - expected.keys()], misshapen)

    def __len__(self) -> int:
        return len(self.missing) + len(self.unused) + len(self.misshapen)

    def refuse(self, what: object, field: str, advice: str = "") -> None:
        """Either kind of loader would only warn, and draw with a model that nobody trained."""
        kinds = {"Missing": self.missing, "Not used by the model": self.unused, "Wrong shape": self.misshapen}
        if self:
            details = " ".join(f"{kind}: {listed(names)}." for kind, names in kinds.items() if names)
            raise OrthonegError(f"the weights in {what} do not fit. {details} {advice}".strip(), field)


def long_sides(weight: Tensor) -> list[int]:
    """GGUF drops leading dimensions of 1."""
    return [side for side in weight.shape if side != 1]
