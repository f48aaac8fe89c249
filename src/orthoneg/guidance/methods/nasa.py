"""Negative-Away Steer Attention (Nguyen et al., 2025), as the authors of VSF ported it to MM-DiT."""

from dataclasses import dataclass

from torch import Tensor

from .base import Baseline, Parts, blended


@dataclass(frozen=True)
class NASA(Baseline):
    """Z = Z⁺ − s·Z⁻, on the whole output of the image rows."""

    def guide_(self, parts: Parts, strengths: list[Tensor]) -> None:
        out = blended(parts.image, parts.prompt)
        for negative, scale in zip(parts.negatives, strengths, strict=True):
            out -= scale * blended(parts.image, negative)
        parts.image.out.copy_(out)

    def default_strength(self, steps: int) -> float:
        return 0.25 if steps < 12 else 0.2
