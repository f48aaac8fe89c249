"""The prompt's padding, which a guided step folds or drops as it does the negative's."""

from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from ..guidance.folding import FOLDED_DTYPES, distinct
from ..guidance.kernels import MASKED
from ..guidance.layout import TextShape, Words
from .texts import Text, batch, batch_positions, in_threes, select_words


class Prompt(NamedTuple):
    tokens: Tensor  # (batch, length, features), as the model takes them
    shape: TextShape
    words: Words | None
    valid: Tensor | None = None  # (batch, length), false where a row is only filled up; None if none is
    pictured: int = 0  # tokens before those of `shape`, which describe references and so count as the image's
    places: Tensor | None = None  # (length,): the positions of its tokens, where those are no longer 0, 1, 2...


def shortened(
    tokens: Tensor,
    *,
    fold: bool,
    drop: bool = False,
    mask: Tensor | None = None,
    ends: Tensor | None = None,
    whole: int = 0,
    multiple: int = 1,
) -> Prompt:
    """Its shape stands in for the `mask`, which is (batch, length), and is added to the scores unless it is boolean.

    Folding needs tokens with no positions, and a model that only projects them before its joint blocks. It spares the
    first `whole` tokens, and those up to the `ends`. Where nothing marks the padding, it spares all that are distinct.
    """
    texts: list[Text] = []
    for row, own in enumerate(tokens):
        marks = [x[row] for x in (mask, ends) if x is not None]
        if row and all(torch.equal(x[row], x[row - 1]) for x in (tokens, mask, ends) if x is not None):
            texts.append(texts[-1])
            continue
        text = Text(own, real=marks[0].bool() if marks else None)
        if mask is not None and mask.dtype == torch.bool:
            text = Text(own[mask[row]]) if drop else replace(text, bias=text.key_bias().masked_fill(~mask[row], MASKED))
        elif fold and own.dtype in FOLDED_DTYPES:
            kept = distinct(own) if text.real is None else text.real.clone()
            kept[:whole] = True
            text = text.folded(kept)
        text = text.with_mask_as_bias() if mask is not None and mask.dtype != torch.bool else text
        texts.append(text if ends is None else replace(text, counted=text.real))
    return as_prompt(texts, multiple, tokens.shape[1])


def folded_in_threes(tokens: Tensor, multiple: int = 1) -> Prompt:
    """For tokens that have positions."""
    places = torch.arange(tokens.shape[1], device=tokens.device)
    texts = in_threes([Text(own, (places,)) for own in tokens])
    prompt = as_prompt(texts, multiple, len(places))
    if texts[0].bias is None:
        return prompt
    return prompt._replace(places=batch_positions(texts, prompt.shape.length)[0][0])


def as_prompt(texts: list[Text], multiple: int, most: int) -> Prompt:
    """Its length rounds up to `multiple`, unless that would pass `most`."""
    longest = max(len(text.tokens) for text in texts)
    packed, shape = batch(texts, multiple if longest + -longest % multiple <= most else 1)
    words = None if shape.counted is None else select_words(shape.counted[:, 0, :, 0])
    filled = shape.bias is not None and bool((shape.bias <= MASKED).any())
    valid = shape.bias[:, 0, 0] > MASKED if shape.bias is not None and filled else None
    return Prompt(packed, replace(shape, counted=None), words, valid)
