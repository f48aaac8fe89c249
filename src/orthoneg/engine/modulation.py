"""FLUX.1 and SD3 modulate text by its pooled vector. This gives each negative its own, from one use of the weights.

The vector that drives a block is a sum, of which the embedded pooled vector is one term. So a negative's differs from
the prompt's by an offset, and a block's linear layer takes them all as rows of one input.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from ..guidance.layout import Layout
from .patches import Inputs, Patches

POINTWISE: dict[Any, Callable[..., Tensor]] = {
    **dict.fromkeys((torch.mul, Tensor.mul, Tensor.__mul__), torch.mul),
    **dict.fromkeys((torch.add, Tensor.add, Tensor.__add__), torch.add),
    torch.addcmul: torch.addcmul,
}


class PerToken:
    """Stands in for a block's shifts, scales and gates, (batch, tokens, width), without writing out the image's.

    Blocks cut it with `chunk`, may widen it with `unsqueeze(1)` or `[:, None]`, and then add or multiply.
    """

    def __init__(self, values: Tensor, length: int, layout: Layout) -> None:
        """`values` has the host's vector, then one for all the negatives' tokens or one for each."""
        self.values, self.length, self.layout = values, length, layout

    def holding(self, values: Tensor) -> "PerToken":
        return PerToken(values, self.length, self.layout)

    def chunk(self, count: int, dim: int) -> list["PerToken"]:
        return [self.holding(piece) for piece in self.values.chunk(count, -1)]

    def unsqueeze(self, dim: int) -> "PerToken | Tensor":
        return self.dense() if torch.compiler.is_dynamo_compiling() else self

    def __getitem__(self, index: Any) -> "PerToken | Tensor":
        return self.unsqueeze(1) if isinstance(index, tuple) and index[1] is None else self.dense()[index]

    def dense(self) -> Tensor:
        """Under torch.compile this is fused away."""
        own = self.values[:, 1:]
        own = own.expand(-1, self.layout.extra, -1) if own.shape[1] == 1 else own
        usual = self.values[:, :1].expand(-1, self.length - own.shape[1], -1)
        return torch.cat([own, usual] if self.layout.text_first else [usual, own], 1)

    def apply(self, function: Callable[..., Tensor], *operands: Any) -> "PerToken | Tensor":
        if not any(isinstance(x, Tensor) for x in operands):
            return self.holding(function(*[x.values if isinstance(x, PerToken) else x for x in operands]))
        if torch.compiler.is_dynamo_compiling():
            return function(*[x.dense() if isinstance(x, PerToken) else x for x in operands])
        span = slice(self.layout.extra) if self.layout.text_first else slice(-self.layout.extra, None)
        result = function(*[x.values[:, :1] if isinstance(x, PerToken) else x for x in operands])
        function(*[x.values[:, 1:] if isinstance(x, PerToken) else x[:, span] for x in operands], out=result[:, span])
        return result

    def __mul__(self, other: Any) -> "PerToken | Tensor":
        return self.apply(torch.mul, self, other)

    def __add__(self, other: Any) -> "PerToken | Tensor":
        return self.apply(torch.add, self, other)

    __rmul__, __radd__ = __mul__, __add__

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is torch.chunk:
            return args[0].chunk(args[1], -1)
        if function in POINTWISE and not kwargs:
            return next(x for x in args if isinstance(x, cls)).apply(POINTWISE[function], *args)
        if getattr(function, "__name__", "") == "adaln" and not kwargs:  # ComfyUI's fused norm, scale and shift
            return args[1].apply(partial(fused_norm, function, args[3]), *args[:3])
        named = {key: written_out(x) for key, x in (kwargs or {}).items()}
        return function(*[written_out(x) for x in args], **named)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(Tensor, name):
            raise AttributeError(name)
        return getattr(self.dense(), name)


def fused_norm(function: Callable[..., Tensor], eps: float, *operands: Tensor, out: Tensor | None = None) -> Tensor:
    return function(*operands, eps) if out is None else out.copy_(function(*operands, eps))


def written_out(value: Any) -> Any:
    return value.dense() if isinstance(value, PerToken) else value


class Modulation:
    """For one call of a model."""

    def __init__(self, pooled: list[Tensor], layout: Layout, compiled: bool = False) -> None:
        """`pooled` is (batch, features) for each negative."""
        self.pooled, self.layout = torch.stack([pooled[0], *pooled], 1), layout  # the first row is for the host's
        torch._dynamo.maybe_mark_dynamic(self.pooled, 1)
        self.offsets: Tensor | None = None  # (batch, 1 + negatives, width). The host's is zero.
        self.length: int | None = None  # of the sequence that holds the negatives, while a block is running
        self.rows = None  # of the offsets: the host's, then each token's
        if compiled or len(pooled) > 1:
            counts = enumerate([1, *(negative.length for negative in layout.negatives)])
            self.rows = torch.cat([torch.full((count,), row, device=layout.device) for row, count in counts])
            torch._dynamo.maybe_mark_dynamic(self.rows, 0)

    def attach(self, embedder: nn.Module, modulators: list[tuple[nn.Module, nn.Module]], patches: Patches) -> None:
        """A modulator is a module that takes the driving vector, and its linear layer."""
        patches.before(embedder, self.add_pooled)
        patches.after(embedder, self.take_offsets, prepend=True)
        for module, linear in modulators:
            patches.before(module, self.add_vectors, with_kwargs=True)
            patches.after(linear, self.spread)

    def add_pooled(self, embedder: nn.Module, args: tuple[Tensor, ...]) -> Tensor:
        rows = self.pooled[..., : args[0].shape[1]].to(args[0], copy=True)
        rows[:, 0] = args[0]
        return rows

    def take_offsets(self, embedder: nn.Module, args: Any, output: Tensor) -> Tensor:
        self.offsets = output - output[:, :1]
        if not torch.compiler.is_dynamo_compiling():  # spares compiled blocks a graph for each number of negatives
            torch._dynamo.maybe_mark_dynamic(self.offsets, 1)
        return output[:, 0].clone(memory_format=torch.contiguous_format)

    def add_vectors(self, module: nn.Module, args: tuple[Tensor, ...], kwargs: Inputs) -> Any:
        """The vector comes last. diffusers' modules take the sequence before it."""
        given: list[Tensor] = [*args, *kwargs.values()]
        *rest, vector = given
        if rest:
            self.length = rest[0].shape[1]
        if self.length is None or self.offsets is None:
            return None
        vectors = vector[:, None] + self.offsets.to(vector.device)
        return (args, dict.fromkeys(kwargs, vectors)) if kwargs else ((*rest, vectors), {})

    def spread(self, linear: nn.Module, args: Any, output: Tensor) -> PerToken | None:
        if self.length is None or self.offsets is None:
            return None
        values = output if self.rows is None else output[:, self.rows.to(output.device)]
        return PerToken(values, self.length, self.layout)
