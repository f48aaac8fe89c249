"""Orthogonal Negative Guidance (Ko et al., arXiv 2605.29390), equations 9 and 10."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ..kernels import wide
from .base import Method, Parts, blend_, share


@dataclass(frozen=True)
class Orthogonal(Method):
    """Z_I = Z⁺_I2I + Z⁺_I2T − α·(Z⁻_I2T − proj(Z⁻_I2T onto Z⁺_I2T)), for each token and head.

    Z⁻_I2T is a negative's output times its share of the softmax. Z⁺_I2T has the direction of `words`.
    """

    end_tokens = True

    def guide_(self, parts: Parts, strengths: list[Tensor]) -> None:
        out = blend_(parts.image, parts.prompt)
        for negative, alpha in zip(parts.negatives, strengths, strict=True):
            weight = alpha * share(negative, parts.image)
            out.addcmul_(reject_(negative.out, parts.words), weight.to(out.dtype), value=-1)


def reject_(vector: Tensor, direction: Tensor) -> Tensor:
    """Leave in `vector` only its part that is orthogonal to `direction`."""
    dtype = wide(vector.dtype)
    # Adding to a wide zero makes the products wide without first writing wide copies of both factors.
    dot = torch.addcmul(vector.new_zeros(1, dtype=dtype), vector, direction).sum(-1, keepdim=True)
    length = torch.linalg.vector_norm(direction, dim=-1, keepdim=True, dtype=dtype)
    along, most = dot / length.square().clamp_min(torch.finfo(dtype).tiny), torch.finfo(vector.dtype).max
    return vector.addcmul_(direction, along.clamp(-most, most).to(vector.dtype), value=-1)
