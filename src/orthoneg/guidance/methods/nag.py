"""Normalized Attention Guidance (Chen et al., 2025)."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ...errors import OrthonegError
from .base import Baseline, Parts, blended


@dataclass(frozen=True)
class NAG(Baseline):
    """Extrapolate away from the negative's whole output, limit each token's norm, and mix with the plain output.

    The strength is NAG's scale φ. The defaults are its authors' for FLUX; for SD3 they use `NAG(norm=1, mix=0.125)`.
    """

    norm: int = 2
    limit: float = 2.5  # τ
    mix: float = 0.25  # α

    def guide_(self, parts: Parts, strengths: list[Tensor]) -> None:
        pushed = plain = blended(parts.image, parts.prompt)
        for negative, scale in zip(parts.negatives, strengths, strict=True):
            pushed = pushed + (scale - 1).clamp_min(0) * (plain - blended(parts.image, negative))
        before, after = (torch.linalg.vector_norm(z, self.norm, (1, 3), keepdim=True) for z in (plain, pushed))
        shrink = (self.limit * before / after.clamp_min(torch.finfo(after.dtype).tiny)).clamp_max(1)
        parts.image.out.copy_(plain.lerp(pushed * shrink, self.mix))

    def default_strength(self, steps: int) -> float:
        return 4.0

    def check_strength(self, strength: float) -> None:
        if strength <= 1:
            raise OrthonegError(f"NAG does nothing at a strength of {strength:g}: its scale must be above 1")
