"""A negative's tokens as they enter the joint blocks, and how rows of unequal length share a batch."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from ..guidance.folding import BUCKET, FOLDED_DTYPES, WORTHWHILE, fold, middles
from ..guidance.kernels import MASKED, wide
from ..guidance.layout import TextShape, Words, as_bias

LEAST_SAMPLES = 12  # of thinned padding


@dataclass(frozen=True)
class Text:
    tokens: Tensor  # (length, width)
    positions: tuple[Tensor, ...] = ()  # rotary tables, each (length, features)
    real: Tensor | None = None  # (length,), false on padding; None if that is unknown
    bias: Tensor | None = None  # (length,), added to every query's scores for these tokens
    own_bias: Tensor | None = None  # (length, length), in place of `bias` for the text's own queries
    counted: Tensor | None = None  # (length,), false where a value is left out of Z⁻_I2T
    relative: bool = False  # its positions are relative to the first image token

    def prepared(self, fold: bool, end_tokens: bool) -> "Text":
        text = self.folded() if fold and self.tokens.dtype in FOLDED_DTYPES else self
        return replace(text, counted=text.real) if end_tokens else text

    def with_mask_as_bias(self) -> "Text":
        """For a model that adds 1 to the scores between real tokens, the image's among them."""
        bias = self.key_bias()
        real = torch.ones_like(bias) if self.real is None else self.real.to(bias.dtype)
        # All queries see the image with no bias, so a real one's 1 for it comes off its scores for the text.
        return replace(self, bias=bias + real - 1, own_bias=bias + real[:, None] * (real - 1))

    def folded(self, kept: Tensor | None = None) -> "Text":
        """Fold all but the `kept` tokens, or the real ones, if that pays. All must have the same position."""
        kept = self.real if kept is None else kept
        if kept is None or (result := fold(self.tokens, kept)) is None:
            return self
        length = len(result.tokens)
        return replace(
            self,
            tokens=result.tokens,
            positions=tuple(table[:length] for table in self.positions),
            real=None if self.real is None else stack([self.real[kept]], length)[0],
            bias=result.counts.log().clamp_min(MASKED),
        )

    def merged(self) -> "Text":
        """The equal tokens that end it, as one. That is exact."""
        shape = merged_shape(self.tokens[None])
        return self if shape.bias is None else Text(self.tokens[: shape.length], bias=shape.bias.flatten())

    def for_cross(self, fold: bool) -> "Text":
        merged = self.merged() if fold else self
        return self.prepared(fold, end_tokens=False) if merged is self else merged

    def key_bias(self) -> Tensor:
        if self.bias is not None:
            return self.bias
        return self.tokens.new_zeros(len(self.tokens), dtype=wide(self.tokens.dtype))


def merged_shape(tokens: Tensor) -> TextShape:
    """Of (rows, length, width), where the first of the equal tokens that end every row stands for them all."""
    differs = (tokens != tokens[:, -1:]).any(2).any(0)
    repeats = int((differs.flip(0).cumsum(0) == 0).sum())
    if repeats == 1:
        return TextShape(len(differs))
    bias = tokens.new_tensor([repeats], dtype=wide(tokens.dtype)).log()
    return TextShape(len(differs) - repeats + 1, pad(bias, (len(differs) - repeats, 0))[None, None, None])


def sampled(real: Tensor) -> tuple[Tensor, list[int]] | None:
    """The places of the real tokens and of evenly spaced others, and how many each stands for; if that saves enough."""
    words, padding = real.nonzero()[:, 0], (~real).nonzero()[:, 0]
    samples = LEAST_SAMPLES + -(len(words) + LEAST_SAMPLES) % BUCKET
    if len(words) + samples > WORTHWHILE * len(real):
        return None
    runs = padding.tensor_split(samples)
    places = torch.cat([words, torch.stack([run[len(run) // 2] for run in runs])])
    return places, [1] * len(words) + [len(run) for run in runs]


def thinned(texts: list[Text]) -> list[Text]:
    """For padding that has positions: evenly spaced tokens stand for the rest. All rows keep the same places."""
    flags = [text.real for text in texts if text.real is not None and len(text.real) == len(texts[0].tokens)]
    if len(flags) < len(texts) or texts[0].tokens.dtype not in FOLDED_DTYPES:
        return texts
    if (found := sampled(torch.stack(flags).any(0))) is None:
        return texts
    places, bias = found[0], texts[0].key_bias().new_tensor(found[1]).log()
    return [Text(text.tokens[places], tuple(table[places] for table in text.positions), bias=bias) for text in texts]


def in_threes(texts: list[Text]) -> list[Text]:
    """For padding that has positions: three alike neighbours become their mean. All rows keep the same places."""
    first = texts[0].tokens
    if first.dtype not in FOLDED_DTYPES or any(text.tokens.shape != first.shape for text in texts):
        return texts
    if (middle := middles(tokens := torch.stack([text.tokens for text in texts]))) is None:
        return texts
    triples, counts = middle[:, None] + middle.new_tensor([-1, 0, 1]), middle.new_ones(len(first))
    counts[triples] = counts.new_tensor([0, 3, 0])
    tokens[:, middle] = tokens[:, triples].mean(2)
    places, bias = counts.nonzero()[:, 0].to(first.device), counts[counts > 0].to(texts[0].key_bias()).log()
    return [
        Text(own[places], tuple(table[places] for table in text.positions), bias=bias)
        for own, text in zip(tokens, texts, strict=True)
    ]


def stack(tensors: list[Tensor], length: int, fill: float = 0) -> Tensor:
    """Stack tensors after padding their first dimension to `length`."""
    return torch.stack([torch.cat([x, x.new_full((length - len(x), *x.shape[1:]), fill)]) for x in tensors])


def batch(texts: list[Text], multiple: int = 1) -> tuple[Tensor, TextShape]:
    """Give one text a row. The length rounds up to `multiple`."""
    length = -(-max(len(text.tokens) for text in texts) // multiple) * multiple
    bias = own_bias = counted = None
    if any(text.bias is not None or len(text.tokens) < length for text in texts):
        bias = own_bias = stack([text.key_bias() for text in texts], length, MASKED)[:, None, None]
    if squares := [text.own_bias for text in texts if text.own_bias is not None]:
        own_bias = stack([pad(x, (0, length - len(x)), value=MASKED) for x in squares], length)[:, None]
    if flags := [text.counted for text in texts if text.counted is not None]:
        counted = stack(flags, length)[:, None, :, None]
    return stack([text.tokens for text in texts], length), TextShape(length, bias, own_bias, counted)


def batch_positions(texts: list[Text], length: int) -> list[Tensor]:
    """Each table as (rows, length, ...). Absolute positions start alike in every row, so the longest serve all."""
    rows = texts if texts[0].relative else [max(texts, key=lambda text: len(text.tokens))]
    return [stack(list(tables), length) for tables in zip(*(text.positions for text in rows), strict=True)]


class Packed(NamedTuple):
    """All negatives, one after another."""

    tokens: Tensor  # (rows or 1, tokens, width)
    positions: list[Tensor]  # each (rows or 1, tokens, ...)
    shapes: list[TextShape]


def pack(negatives: list[list[Text]], multiple: int = 1) -> Packed:
    """`negatives` has, for each concept, a text for each row or one for all. Lengths round up to `multiple`."""
    tokens, shapes = zip(*(batch(rows, multiple) for rows in negatives), strict=True)
    tables = [batch_positions(rows, shape.length) for rows, shape in zip(negatives, shapes, strict=True)]
    return Packed(torch.cat(tokens, 1), [torch.cat(parts, 1) for parts in zip(*tables, strict=True)], list(shapes))


def select_words(counted: Tensor) -> Words:
    """From (batch, length) flags, pick a short list of keys that holds every flagged one."""
    anywhere = counted.any(0)
    size = -(-int(anywhere.sum()) // BUCKET) * BUCKET
    index = anywhere.byte().argsort(descending=True, stable=True)[:size]
    bias = as_bias(counted[:, None, None, index], torch.float32)
    assert bias is not None
    return Words(index, bias)
