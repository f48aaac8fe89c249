"""Orthogonal Negative Guidance (Ko et al., arXiv 2605.29390), equations 9 and 10."""

from dataclasses import dataclass

import torch
from torch import Tensor

from .base import Method, Parts, blend_, rounded, share
from .projection import orthogonalised_, reject_


@dataclass(frozen=True)
class Orthogonal(Method):
    """Z_I = Z⁺_I2I + Z⁺_I2T − α·(Z⁻_I2T − proj(Z⁻_I2T onto Z⁺_I2T)), for each token and head.

    Z⁻_I2T is a negative's output times its share of the softmax. Z⁺_I2T has the direction of `words`.
    Beyond the paper, the direction of each text to keep is left alone as well.
    """

    end_tokens = True
    uses_keep = True

    def guide_(self, parts: Parts, strengths: list[Tensor]) -> None:
        out = blend_(parts.image, parts.prompt)
        protected = orthogonalised_([parts.words, *(text.out for text in parts.keep)])
        for negative, alpha in zip(parts.negatives, strengths, strict=True):
            weight = rounded(out.dtype, torch.mul, share(negative, parts.image), alpha)
            out.addcmul_(reject_(negative.out, *protected), weight, value=-1)
