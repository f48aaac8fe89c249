"""Projections, for each token and head."""

from collections.abc import Iterable
from functools import reduce
from typing import NamedTuple

import torch
from torch import Tensor

from ..kernels import wide
from .base import rounded


class Direction(NamedTuple):
    vector: Tensor
    scale: Tensor  # one over its length, or zero where it is to be ignored
    coordinates: list[Tensor]  # of the vector that it was made from: along the earlier directions, then along this


def dot(a: Tensor, b: Tensor) -> Tensor:
    if a.dtype == torch.float16:  # adding to a wide zero widens the products, which could overflow, with no wide copies
        return torch.addcmul(a.new_zeros(1, dtype=torch.float32), a, b).sum(-1, keepdim=True)
    return (a * b).sum(-1, keepdim=True, dtype=wide(a.dtype))


def length(vector: Tensor, dim: int | tuple[int, ...] = -1) -> Tensor:
    return torch.linalg.vector_norm(vector, dim=dim, keepdim=True, dtype=wide(vector.dtype))


def size(coordinates: list[Tensor]) -> Tensor:
    return reduce(torch.hypot, coordinates)


def direction_of(vector: Tensor) -> Direction:
    return Direction(vector, (own := length(vector)).reciprocal().nan_to_num_(0, 0, 0), [own])


def coordinates_(vector: Tensor, directions: Iterable[Direction]) -> list[Tensor]:
    """How far `vector` goes along each of these orthogonal directions. Only the rest of it is left."""
    found = []
    for direction in directions:
        found.append(dot(vector, direction.vector) * direction.scale)
        along = rounded(vector.dtype, torch.mul, found[-1], direction.scale)
        along = along.nan_to_num_(0, 0, 0) if vector.dtype == torch.float16 else along  # it may overflow
        vector.addcmul_(direction.vector, along, value=-1)
    return found


def reject_(vector: Tensor, *directions: Tensor | Direction) -> Tensor:
    """Leave in `vector` only its part that is orthogonal to `directions`, which are orthogonal to each other."""
    coordinates_(vector, [given if isinstance(given, Direction) else direction_of(given) for given in directions])
    return vector


def orthogonalised_(vectors: list[Tensor]) -> list[Direction]:
    """Gram-Schmidt. What is left of a vector that repeats the earlier ones is rounding error, and is ignored."""
    directions = [direction_of(vectors[0])]
    for vector in vectors[1:]:
        coordinates = [*coordinates_(vector, directions), rest := length(vector)]
        noise = max(1e-4, 2 * torch.finfo(vector.dtype).eps) * size(coordinates)
        directions.append(Direction(vector, ((rest > noise) / rest).nan_to_num_(0, 0, 0), coordinates))
    return directions
