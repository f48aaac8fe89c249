"""One attention for the prompt P, the negatives N and the image I, with a single image stream.

P attends [P, I] and each N attends [N, I]. Image queries attend I, P and each N apart, and a method
merges the parts. N lies at the text's end of the sequence: [N, P, I] or [I, P, N]. The blank and
the texts to keep are carried as further negatives, which have no strength.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from .gates import Gate
from .kernels import MASKED, Attended, attend, wide
from .methods import Method
from .methods.base import Parts

CPU_CHUNK = 1024  # image tokens merged at a time on a CPU: enough for its kernel, few enough for its cache
TEXTS_AT_ONCE = 8  # with more, a GPU works in chunks too, as each text has an output of the image's size


class Keys(NamedTuple):
    k: Tensor
    v: Tensor
    bias: Tensor | None = None


@dataclass(frozen=True)
class Negative:
    """How the tokens of one negative count."""

    length: int
    bias: Tensor | None = None  # (batch, 1, 1, length), added to the image's scores for them
    own_bias: Tensor | None = None  # (batch, 1, 1 or length, length), added to their scores for each other
    counted: Tensor | None = None  # (batch, 1, length, 1), zero where a value is left out of Z⁻_I2T


class Words(NamedTuple):
    """The keys of the prompt that count in Z⁺_I2T, when not all do."""

    places: Tensor  # (n,)
    bias: Tensor  # (batch, 1, 1, n), masking those that count in other rows only


@dataclass(frozen=True)
class Layout:
    text_first: bool
    prompt_length: int
    negatives: list[Negative]
    words: Words | None = None

    @property
    def extra(self) -> int:
        return sum([negative.length for negative in self.negatives])

    def spans(self, total: int) -> tuple[slice, slice, list[slice]]:
        """Where the image, the prompt and each negative lie in a sequence of `total` tokens."""
        lengths = [negative.length for negative in self.negatives]
        image = total - self.extra - self.prompt_length
        order = [*lengths, self.prompt_length, image] if self.text_first else [image, self.prompt_length, *lengths]
        spans = [slice(start, stop) for start, stop in pairwise([0, *accumulate(order)])]
        return (spans[-1], spans[-2], spans[:-2]) if self.text_first else (spans[0], spans[1], spans[2:])


@dataclass(frozen=True)
class Guidance:
    """How to guide one attention, and where in the sampling that is."""

    method: Method
    strengths: list[Tensor]  # (batch, 1, 1, 1) for each negative
    step: int = 0
    timestep: float = 0.0
    block: int = 0
    mask: Tensor | None = None  # (1, 1, image tokens, 1), which scales the strengths
    gates: Sequence[Gate] = ()

    def guide_(self, image: Attended, prompt: Attended, texts: list[Attended], words: Tensor, first: int = 0) -> None:
        """`texts` has the negatives, then the blank if the method uses one, then the texts to keep."""
        strengths, others = self.strengths, texts[len(self.strengths) :]
        if self.mask is not None:
            strengths = [strength * self.mask[:, :, first : first + image.out.shape[2]] for strength in strengths]
        blank = others.pop(0) if self.method.anchors else None
        where = first, self.step, self.timestep, self.block
        parts = Parts(image, prompt, texts[: len(strengths)], words, *where, blank, others, self.gates)
        self.method.guide_(parts, [strength.to(image.out.device) for strength in strengths])


def guided_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    layout: Layout,
    guidance: Guidance,
    mask: Tensor | None = None,
    scale: float | None = None,
) -> Tensor:
    """Stand in for a joint attention whose sequence holds the negatives too. `mask` covers P and I alone."""
    image, prompt, negative_spans = layout.spans(q.shape[2])
    bias = as_bias(mask, q.dtype)
    if bias is not None:
        room = (layout.extra, 0) if layout.text_first else (0, layout.extra)
        bias = pad(bias, room if bias.shape[2] == 1 else room * 2)

    # Every query attends the image in one call, which is nearly all of the work.
    seen = attend(q, k[:, :, image], v[:, :, image], crop(bias, slice(None), image), scale)
    own_biases = [crop(bias, prompt, prompt), *(negative.own_bias for negative in layout.negatives)]
    texts = [
        (seen.rows(span), attend(q[:, :, span], k[:, :, span], v[:, :, span], own_bias, scale))
        for span, own_bias in zip([prompt, *negative_spans], own_biases, strict=True)
    ]
    guidance.method.blend_texts_(texts, guidance.strengths)

    prompt_keys = Keys(k[:, :, prompt], v[:, :, prompt], crop(bias, image, prompt))
    negatives = []
    for span, negative in zip(negative_spans, layout.negatives, strict=True):
        values = v[:, :, span] if negative.counted is None else v[:, :, span] * negative.counted.to(v.device)
        negatives.append(Keys(k[:, :, span], values, negative.bias))
    words = None
    if layout.words is not None:
        index = layout.words.places.to(k.device)
        words = Keys(prompt_keys.k[:, :, index], prompt_keys.v[:, :, index], layout.words.bias)
    guide_image_(q[:, :, image], seen.rows(image), prompt_keys, negatives, guidance, scale, words)
    return seen.out


def guide_image_(
    q: Tensor,
    image: Attended,
    prompt: Keys,
    negatives: list[Keys],
    guidance: Guidance,
    scale: float | None = None,
    words: Keys | None = None,
) -> None:
    """Given what the image queries `q` found in the image, attend the texts and leave Z_I in `image.out`."""
    size = -(-q.shape[2] * TEXTS_AT_ONCE // len(negatives))
    if q.device.type == "cpu":
        size, prompt = CPU_CHUNK, Keys(prompt.k.contiguous(), prompt.v.contiguous(), prompt.bias)
    spans = [slice(start, start + size) for start in range(0, q.shape[2], size)]

    def look(span: slice, keys: Keys) -> Attended:
        return attend(q[:, :, span], keys.k, keys.v, crop(keys.bias, span, slice(None)), scale)

    for span in spans:
        positive = look(span, prompt)
        direction = positive.out if words is None else look(span, words).out
        guidance.guide_(image.rows(span), positive, [look(span, keys) for keys in negatives], direction, span.start)


def as_bias(mask: Tensor | None, dtype: torch.dtype) -> Tensor | None:
    """Turn any mask that torch's attention takes into a finite, four-dimensional, additive one."""
    if mask is None:
        return None
    mask = mask.reshape((1,) * (4 - mask.ndim) + tuple(mask.shape))
    if mask.dtype == torch.bool:
        return torch.zeros_like(mask, dtype=wide(dtype)).masked_fill_(~mask, MASKED)
    return mask.clamp_min(MASKED)


def crop(bias: Tensor | None, queries: slice, keys: slice) -> Tensor | None:
    if bias is None:
        return None
    return bias[:, :, :, keys] if bias.shape[2] == 1 else bias[:, :, queries, keys]
