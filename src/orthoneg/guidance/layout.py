"""Where the texts lie in a joint attention's sequence, and how their tokens count.

The negatives N lie at the text's end of it, beside the prompt P and away from the image I: [N, P, I] or [I, P, N].
"""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, pairwise
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from .kernels import MASKED, wide

GROUP_TOKENS = 1024  # texts up to this length in all attend themselves in one call


@dataclass(frozen=True)
class TextShape:
    """How the tokens of one text count."""

    length: int
    bias: Tensor | None = None  # (batch, 1, 1 or image tokens, length), added to the image's scores for them
    own_bias: Tensor | None = None  # (batch, 1, 1 or length, length), added to their scores for each other
    counted: Tensor | None = None  # (batch, 1, length, 1), zero where a value is left out of Z⁻_I2T


class Words(NamedTuple):
    """The keys of the prompt that count in Z⁺_I2T, when not all do."""

    places: Tensor  # (n,)
    bias: Tensor  # (batch, 1, 1, n), masking those that count in other rows only


@dataclass(frozen=True)
class Layout:
    text_first: bool
    prompt: TextShape
    negatives: list[TextShape]
    words: Words | None = None
    image_bias: Tensor | None = None  # (batch, 1, 1 or all tokens, image tokens), added to the scores for the image
    device: torch.device | None = None

    @property
    def extra(self) -> int:
        return sum([negative.length for negative in self.negatives])

    @property
    def texts(self) -> list[TextShape]:
        """In the sequence's order."""
        return [*self.negatives, self.prompt] if self.text_first else [self.prompt, *self.negatives]

    def spans(self, total: int) -> tuple[slice, slice, list[slice]]:
        """Where the image, the prompt and each negative lie in a sequence of `total` tokens."""
        lengths = [text.length for text in self.texts]
        image = total - sum(lengths)
        order = [*lengths, image] if self.text_first else [image, *lengths]
        spans = [slice(start, stop) for start, stop in pairwise([0, *accumulate(order)])]
        return (spans[-1], spans[-2], spans[:-2]) if self.text_first else (spans[0], spans[1], spans[2:])

    @cached_property
    def groups(self) -> list[tuple[int, Tensor | None]]:
        """Runs of adjacent texts: the length of each, and a bias that lets each text in it see only itself."""
        runs: list[list[TextShape]] = [[]]
        for text in self.texts:
            if runs[-1] and sum(other.length for other in [*runs[-1], text]) > GROUP_TOKENS:
                runs.append([])
            runs[-1].append(text)
        return [(sum(text.length for text in run), block_diagonal(run, self.device)) for run in runs]

    def masked(self, mask: Tensor, text_only: bool = False) -> "Layout":
        """With a host's mask over P and I. `text_only` promises that it hides nothing of the image."""
        bias = as_bias(mask, torch.float32)
        assert bias is not None
        room = (self.extra, 0) if self.text_first else (0, self.extra)
        bias = pad(bias, room if bias.shape[2] == 1 else room * 2)
        image, prompt, _ = self.spans(bias.shape[3])

        def added(own: Tensor | None, queries: slice) -> Tensor | None:
            hosts = crop(bias[..., prompt], queries)
            return hosts if own is None or hosts is None else hosts + own.to(hosts.device)

        shape = replace(self.prompt, bias=added(self.prompt.bias, image), own_bias=added(self.prompt.own_bias, prompt))
        return replace(self, prompt=shape, image_bias=None if text_only else bias[..., image])


def block_diagonal(texts: list[TextShape], device: torch.device | None) -> Tensor | None:
    if len(texts) == 1:
        return texts[0].own_bias
    given = [text.own_bias for text in texts if text.own_bias is not None]
    bounds = [0, *accumulate(text.length for text in texts)]
    sizes = [max([1, *(own.shape[dim] for own in given)]) for dim in (0, 1)]
    bias = (given[0] if given else torch.empty(0, device=device)).new_full((*sizes, bounds[-1], bounds[-1]), MASKED)
    for (start, stop), text in zip(pairwise(bounds), texts, strict=True):
        block = bias[:, :, start:stop, start:stop]
        block.zero_() if text.own_bias is None else block.copy_(text.own_bias)
    return bias


def as_bias(mask: Tensor | None, dtype: torch.dtype) -> Tensor | None:
    """Turn any mask that torch's attention takes into a finite, four-dimensional, additive one."""
    if mask is None:
        return None
    mask = mask.reshape((1,) * (4 - mask.ndim) + tuple(mask.shape))
    if mask.dtype == torch.bool:
        return torch.zeros_like(mask, dtype=wide(dtype)).masked_fill_(~mask, MASKED)
    return mask.clamp_min(MASKED)


def crop(bias: Tensor | None, queries: slice) -> Tensor | None:
    return bias if bias is None or bias.shape[2] == 1 else bias[:, :, queries]
