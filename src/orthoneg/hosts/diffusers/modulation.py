"""FLUX.1 and SD3 modulate their blocks by the prompt's pooled vector. This gives each negative its own."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from ...guidance.attention import Layout
from ..patching import Inputs


class PerToken:
    """A gate, shift or scale with one (batch, width) vector for most tokens and others for the negatives'.

    Blocks widen a gate with `.unsqueeze(1)` and multiply by it; they widen the others with `[:, None]`.
    """

    def __init__(self, usual: Tensor, length: int) -> None:
        self.usual, self.length = usual, length
        self.others: list[tuple[slice, Tensor]] = []

    def unsqueeze(self, dim: int) -> "PerToken | Tensor":
        # A single block's gate spans the image too, which is too much to write out. A compiler never does.
        return self[:, None] if torch.compiler.is_compiling() else self

    def __mul__(self, x: Tensor) -> Tensor:
        product = self.usual[:, None] * x
        for span, vector in self.others:
            product[:, span] = vector[:, None] * x[:, span]
        return product

    __rmul__ = __mul__

    def __getitem__(self, index: Any) -> Tensor:
        values = self.usual[:, None].repeat(1, self.length, 1)
        for span, vector in self.others:
            values[:, span] = vector[:, None]
        return values


class Modulation:
    def __init__(self, pooled: list[Tensor], layout: Layout) -> None:
        self.pooled, self.layout = pooled, layout
        self.conditioning: list[Tensor] = []

    @contextmanager
    def attached(self, embedder: nn.Module, norms: list[nn.Module]) -> Iterator[None]:
        """`embedder` takes the pooled vector last; each of `norms` modulates a sequence that holds the negatives."""
        with ExitStack() as stack:
            stack.enter_context(embedder.register_forward_pre_hook(self.add_rows))
            stack.enter_context(embedder.register_forward_hook(self.take_rows, prepend=True))
            for norm in norms:
                stack.enter_context(norm.register_forward_hook(self.modulate, with_kwargs=True, prepend=True))
            yield

    def add_rows(self, embedder: nn.Module, args: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        *times, pooled = args
        rows = torch.cat([pooled, *[x.to(pooled.device) for x in self.pooled]])
        return *[time.expand(len(pooled)).repeat(1 + len(self.pooled)) for time in times], rows

    def take_rows(self, embedder: nn.Module, args: Any, output: Tensor) -> Tensor:
        own, *others = output.chunk(1 + len(self.pooled))
        self.conditioning = others
        return own

    def modulate(self, norm: nn.Module, args: tuple[Tensor, ...], kwargs: Inputs, output: Any) -> Any:
        x = args[0]
        states, *vectors = (output,) if isinstance(output, Tensor) else output
        _, _, spans = self.layout.spans(x.shape[1])
        mixed = [PerToken(vector, x.shape[1]) for vector in vectors]
        for span, conditioning in zip(spans, self.conditioning, strict=True):
            tokens, conditioning = x[:, span], conditioning.to(x.device)
            result = norm.forward(tokens, emb=conditioning) if "emb" in kwargs else norm.forward(tokens, conditioning)
            states[:, span], *own = (result,) if isinstance(result, Tensor) else result
            for values, vector in zip(mixed, own, strict=True):
                values.others.append((span, vector))
        return (states, *mixed) if mixed else states
