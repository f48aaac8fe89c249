"""Value Sign Flip (Guo and Du, 2025), as its authors describe it."""

from dataclasses import dataclass

import torch
from torch import Tensor

from .base import Baseline, Parts


@dataclass(frozen=True)
class VSF(Baseline):
    """One softmax over the image, the prompt and the unpadded negative, whose values are multiplied by −s."""

    padded = False

    offset: float = 0.0  # β, taken off the image's scores for the negative

    def guide_(self, parts: Parts, strengths: list[Tensor]) -> None:
        lses, outs = [parts.image.lse, parts.prompt.lse], [parts.image.out, parts.prompt.out]
        for negative, scale in zip(parts.negatives, strengths, strict=True):
            lses.append((negative.lse - self.offset).masked_fill(scale == 0, -torch.inf))
            outs.append(-scale * negative.out)
        parts.image.out.copy_((torch.stack(lses).softmax(0) * torch.stack(outs)).sum(0))

    def default_strength(self, steps: int) -> float:
        return 6.0 if steps < 12 else 8.0
