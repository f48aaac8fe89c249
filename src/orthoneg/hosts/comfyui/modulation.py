"""FLUX.1 and SD3 modulate text by its pooled vector. This gives each negative its own, from one use of the weights."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn


class PerToken:
    """SD3's blocks cut (batch, width) with `chunk` and widen each piece with `unsqueeze`. These are wide already."""

    def __init__(self, values: Tensor) -> None:
        self.values = values

    def chunk(self, count: int, dim: int) -> list["PerToken"]:
        return [PerToken(piece) for piece in self.values.chunk(count, -1)]

    def unsqueeze(self, dim: int) -> Tensor:
        return self.values


def flux_modulators(model: Any) -> list[tuple[nn.Module, nn.Module]]:
    """Each module that takes the vector, with the one inside it that gives the shifts, scales and gates."""
    modules = [block.txt_mod for block in model.double_blocks] + [block.modulation for block in model.single_blocks]
    return [(module, module.lin) for module in modules]


def sd3_modulators(model: Any) -> list[tuple[nn.Module, nn.Module]]:
    return [(block.context_block.adaLN_modulation,) * 2 for block in model.joint_blocks]


class Modulation:
    def __init__(self, vectors: list[Tensor], lengths: list[int]) -> None:
        self.vectors, self.lengths = vectors, lengths
        self.others: int | None = None  # tokens after the negatives', while a block is running with them

    @contextmanager
    def attached(self, modulators: list[tuple[nn.Module, nn.Module]]) -> Iterator[None]:
        with ExitStack() as stack:
            for first, last in modulators:
                stack.enter_context(first.register_forward_pre_hook(self.add_vectors))
                stack.enter_context(last.register_forward_hook(partial(self.spread, first is last)))
            yield

    def add_vectors(self, module: nn.Module, args: tuple[Tensor, ...]) -> tuple[Tensor, ...] | None:
        return None if self.others is None else (torch.stack([*self.vectors, args[0]], 1),)

    def spread(self, wrap: bool, module: nn.Module, args: Any, output: Tensor) -> Tensor | PerToken | None:
        if self.others is None:
            return None
        rows = zip(output.split(1, 1), [*self.lengths, self.others], strict=True)
        values = torch.cat([row.expand(-1, length, -1) for row, length in rows], 1)
        return PerToken(values) if wrap else values
