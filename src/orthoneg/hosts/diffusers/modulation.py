"""FLUX.1 and SD3 modulate their blocks by the prompt's pooled vector. This gives each negative its own."""

from itertools import accumulate, pairwise
from typing import Any

import torch
from torch import Tensor, nn

from ...engine.patches import Inputs, Patches
from ...guidance.attention import Layout

GROUP = 16  # tokens that share a vector in a compiled model


def spread(vectors: Tensor, length: int) -> Tensor:
    """From (batch, groups, width) to (batch, length, width)."""
    return vectors[:, :, None].expand(-1, -1, length // vectors.shape[1], -1).flatten(1, 2)


class PerToken:
    """A gate, shift or scale with one (batch, width) vector for most tokens and others for the negatives'.

    Blocks widen a gate with `.unsqueeze(1)` and multiply by it; they widen the others with `[:, None]`.
    """

    def __init__(self, usual: Tensor, length: int) -> None:
        self.usual, self.length = usual, length
        self.others: list[tuple[int, Tensor]] = []  # the first token of each span, and its vectors

    def unsqueeze(self, dim: int) -> "PerToken | Tensor":
        # Avoid building a per-token gate over the image; under torch.compile it is fused away.
        return self[:, None] if torch.compiler.is_dynamo_compiling() else self

    def __mul__(self, x: Tensor) -> Tensor:
        product = self.usual[:, None] * x
        for start, vectors in self.others:
            span = slice(start, start + vectors.shape[1])
            product[:, span] = vectors * x[:, span]
        return product

    __rmul__ = __mul__

    def __getitem__(self, index: Any) -> Tensor:
        values = self.usual[:, None].repeat(1, self.length, 1)
        for start, vectors in self.others:
            values[:, start : start + vectors.shape[1]] = vectors
        return values


class Modulation:
    def __init__(self, pooled: list[Tensor], layout: Layout, compiled: bool) -> None:
        """`pooled` is (batch, features) for each negative."""
        self.text_first, lengths = layout.text_first, [negative.length for negative in layout.negatives]
        self.pooled = [vectors[:, None] for vectors in pooled]  # (batch, groups, features) for each span
        if compiled:  # one span of equal groups, so that the number of concepts is only a size
            groups = [x.expand(-1, length // GROUP, -1) for x, length in zip(self.pooled, lengths, strict=True)]
            self.pooled, lengths = [torch.cat(groups, 1)], []
        self.bounds = list(pairwise([0, *accumulate(lengths)]))
        self.conditioning: list[Tensor] = []

    def attach(self, embedder: nn.Module, norms: list[nn.Module], patches: Patches) -> None:
        """`embedder` takes the pooled vector last; each of `norms` modulates a sequence that holds the negatives."""
        patches.before(embedder, self.add_rows)
        patches.after(embedder, self.take_rows, prepend=True)
        for norm in norms:
            patches.after(norm, self.modulate, with_kwargs=True, prepend=True)

    def add_rows(self, embedder: nn.Module, args: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        *times, pooled = args
        rows = torch.cat([pooled[:, None], *[x.to(pooled.device) for x in self.pooled]], 1)
        return *[time[..., None].expand(rows.shape[:2]).flatten() for time in times], rows.flatten(0, 1)

    def take_rows(self, embedder: nn.Module, args: Any, output: Tensor) -> Tensor:
        rows = output.unflatten(0, (len(self.pooled[0]), -1))
        own, *others = rows.split([1, *[x.shape[1] for x in self.pooled]], 1)
        self.conditioning = [x.clone(memory_format=torch.contiguous_format) for x in others]
        if not self.bounds and not torch.compiler.is_dynamo_compiling():  # spares the blocks a graph for each length
            torch._dynamo.maybe_mark_dynamic(self.conditioning[0], 1)
        return own[:, 0].clone(memory_format=torch.contiguous_format)

    def modulate(self, norm: nn.Module, args: tuple[Tensor, ...], kwargs: Inputs, output: Any) -> Any:
        x = args[0]
        states, *vectors = (output,) if isinstance(output, Tensor) else output
        mixed = [PerToken(vector, x.shape[1]) for vector in vectors]
        bounds = self.bounds or [(0, GROUP * self.conditioning[0].shape[1])]
        first = 0 if self.text_first else x.shape[1] - bounds[-1][1]
        for (start, stop), conditioning in zip(bounds, self.conditioning, strict=True):
            span, rows = slice(first + start, first + stop), conditioning.to(x.device).flatten(0, 1)
            tokens = x[:, span].reshape(len(rows), -1, x.shape[2])
            result = norm.forward(tokens, emb=rows) if "emb" in kwargs else norm.forward(tokens, rows)
            normed, *own = (result,) if isinstance(result, Tensor) else result
            states[:, span] = normed.reshape(len(x), -1, x.shape[2])
            for values, vector in zip(mixed, own, strict=True):
                values.others.append((span.start, spread(vector.reshape(len(x), -1, x.shape[2]), stop - start)))
        return (states, *mixed) if mixed else states
