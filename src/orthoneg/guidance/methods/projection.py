"""Projections, for each token and head."""

import torch
from torch import Tensor

from ..kernels import wide


def dot(a: Tensor, b: Tensor) -> Tensor:
    # Adding to a wide zero makes the products wide without first writing wide copies of both factors.
    return torch.addcmul(a.new_zeros(1, dtype=wide(a.dtype)), a, b).sum(-1, keepdim=True)


def length(vector: Tensor, dim: int = -1) -> Tensor:
    return torch.linalg.vector_norm(vector, dim=dim, keepdim=True, dtype=wide(vector.dtype))


def reject_(vector: Tensor, *directions: Tensor) -> Tensor:
    """Leave in `vector` only its part that is orthogonal to `directions`, which are orthogonal to each other."""
    least, most = torch.finfo(wide(vector.dtype)).tiny, torch.finfo(vector.dtype).max
    for direction in directions:
        along = dot(vector, direction) / length(direction).square().clamp_min(least)
        vector.addcmul_(direction, along.clamp(-most, most).to(vector.dtype), value=-1)
    return vector


def orthogonalised_(vectors: list[Tensor]) -> list[Tensor]:
    """Gram-Schmidt. What is left of a vector that repeats the earlier ones is rounding error, and becomes zero."""
    for index, vector in enumerate(vectors[1:], 1):
        noise = max(1e-4, 2 * torch.finfo(vector.dtype).eps) * length(vector)
        vector.mul_(length(reject_(vector, *vectors[:index])) > noise)
    return vectors
