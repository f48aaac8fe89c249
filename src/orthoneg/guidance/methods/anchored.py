"""The anchored rule: ours, not the paper's. It removes what was named, and leaves the rest."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from .base import Method, Parts, blend_, share
from .projection import dot, length, orthogonalised_, reject_

MOST_RATIO = 1.3  # of a concept's push on a token to the prompt's, beyond which its reach grows no more
MOST_REACH = 1.5  # of all concepts together on one token, over that of the strongest there


class Term(NamedTuple):
    """One concept's part in one attention."""

    direction: Tensor  # its output, less all that the prompt, the blank and the texts to keep have in theirs
    share: Tensor  # its weight against the image
    reach: Tensor  # (batch, 1, tokens, 1): how far this token is its place
    gate: Tensor  # (batch, 1, 1, 1), from 0 to 1


def terms_(parts: Parts) -> Iterator[Term]:
    """Leaves the plain output in `parts.image.out`."""
    assert parts.blank is not None
    dtype = parts.image.out.dtype
    anchor = parts.blank.out * share(parts.blank, parts.image).to(dtype)

    def push(out: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
        vector = (out * weight.to(dtype)).sub_(anchor)
        return vector, length(vector)

    wanted, wanted_lengths = push(parts.prompt.out, share(parts.prompt, parts.image))
    wanted_length = length(wanted_lengths, dim=1).clamp_min(torch.finfo(wanted_lengths.dtype).tiny)
    blend_(parts.image, parts.prompt)
    protected = orthogonalised_([parts.prompt.out, parts.blank.out, *(text.out for text in parts.keep)])
    for negative, gate in zip(parts.negatives, parts.gates, strict=True):
        unwanted, lengths = push(negative.out, weight := share(negative, parts.image))
        if parts.first == 0:
            gate.enter(parts.block)
        if gate.measuring:
            gate.measure(dot(unwanted, wanted), lengths, wanted_lengths)
        reach = (length(lengths, dim=1) / wanted_length).clamp_max(MOST_RATIO) ** 1.5
        yield Term(reject_(negative.out, *protected), weight, reach, gate.value.to(weight.device))


@dataclass(frozen=True)
class Anchored(Method):
    """Z_I = plain − Σ α·gate·reach·share·direction, over the concepts of the negative."""

    anchors = True
    uses_keep = True

    def guide_(self, parts: Parts, strengths: list[Tensor]) -> None:
        terms = list(terms_(parts))
        reaches = [term.gate * term.reach * alpha.sign() for term, alpha in zip(terms, strengths, strict=True)]
        stacked = torch.stack(reaches)
        room = (MOST_REACH * stacked.amax(0) / stacked.sum(0).clamp_min(torch.finfo(stacked.dtype).tiny)).clamp_max(1)
        for term, alpha, reach in zip(terms, strengths, reaches, strict=True):
            weight = alpha * reach * room * term.share
            parts.image.out.addcmul_(term.direction, weight.to(term.direction.dtype), value=-1)

    def default_strength(self, steps: int) -> float:
        return 6.0
