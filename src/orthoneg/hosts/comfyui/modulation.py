"""FLUX.1 and SD3 modulate text by its pooled vector. This gives each negative its own, from one use of the weights."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from ...engine.patches import Patches


class PerTokenChunks:
    """SD3's blocks cut (batch, width) with `chunk` and widen each piece with `unsqueeze`. These are wide already."""

    def __init__(self, values: Tensor) -> None:
        self.values = values

    def chunk(self, count: int, dim: int) -> list["PerTokenChunks"]:
        return [PerTokenChunks(piece) for piece in self.values.chunk(count, -1)]

    def unsqueeze(self, dim: int) -> Tensor:
        return self.values


class Modulation:
    def __init__(self, vectors: list[Tensor], lengths: list[int]) -> None:
        self.vectors, self.lengths = vectors, lengths
        self.others: int | None = None  # tokens after the negatives', while a block is running with them

    def attach(self, modulators: list[tuple[nn.Module, nn.Module]], patches: Patches) -> None:
        for first, last in modulators:
            patches.before(first, self.add_vectors)
            patches.after(last, partial(self.spread, first is last))

    def add_vectors(self, module: nn.Module, args: tuple[Tensor, ...]) -> tuple[Tensor, ...] | None:
        return None if self.others is None else (torch.stack([*self.vectors, args[0]], 1),)

    def spread(self, wrap: bool, module: nn.Module, args: Any, output: Tensor) -> Tensor | PerTokenChunks | None:
        if self.others is None:
            return None
        rows = zip(output.split(1, 1), [*self.lengths, self.others], strict=True)
        values = torch.cat([row.expand(-1, length, -1) for row, length in rows], 1)
        return PerTokenChunks(values) if wrap else values
