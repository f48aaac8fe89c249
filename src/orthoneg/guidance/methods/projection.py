"""Projections, for each token and head."""

from typing import NamedTuple

import torch
from torch import Tensor

from ..kernels import wide


class Direction(NamedTuple):
    vector: Tensor
    energy: Tensor  # its squared length, or zero where it is to be ignored


def dot(a: Tensor, b: Tensor) -> Tensor:
    if a.dtype == torch.float16:  # adding to a wide zero widens the products, which could overflow, with no wide copies
        return torch.addcmul(a.new_zeros(1, dtype=torch.float32), a, b).sum(-1, keepdim=True)
    return (a * b).sum(-1, keepdim=True, dtype=wide(a.dtype))


def length(vector: Tensor, dim: int | tuple[int, ...] = -1) -> Tensor:
    return torch.linalg.vector_norm(vector, dim=dim, keepdim=True, dtype=wide(vector.dtype))


def reject_(vector: Tensor, *directions: Tensor | Direction) -> Tensor:
    """Leave in `vector` only its part that is orthogonal to `directions`, which are orthogonal to each other."""
    for given in directions:
        direction, energy = given if isinstance(given, Direction) else (given, length(given).square())
        along = (dot(vector, direction) / energy).to(vector.dtype).nan_to_num_(0, 0, 0)
        vector.addcmul_(direction, along, value=-1)
    return vector


def orthogonalised_(vectors: list[Tensor]) -> list[Direction]:
    """Gram-Schmidt. What is left of a vector that repeats the earlier ones is rounding error, and is ignored."""
    directions = [Direction(vectors[0], length(vectors[0]).square())]
    for vector in vectors[1:]:
        noise = max(1e-4, 2 * torch.finfo(vector.dtype).eps) * length(vector)
        rest = length(reject_(vector, *directions))
        directions.append(Direction(vector, rest.square() * (rest > noise)))
    return directions
