"""The anchored rule: ours, not the paper's. It removes what was named, and leaves the rest."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from .base import Method, Parts, rounded, share
from .projection import coordinates_, length, orthogonalised_, size

MOST_RATIO = 1.3  # of a concept's push on a token to the prompt's, beyond which its reach grows no more
MOST_REACH = 1.5  # of all concepts together on one token, over that of the strongest there
CROWDING = 1.5  # cross-attention's default is stronger, so there a list is held back more, by this power


class Term(NamedTuple):
    """One concept's part in one attention."""

    direction: Tensor  # its output, less all that the prompt, the blank and the texts to keep have in theirs
    share: Tensor  # its weight against the image
    reach: Tensor  # (batch, 1, tokens, 1): how far this token is its place
    gate: Tensor  # (batch, 1, 1, 1), from 0 to 1


def terms_(parts: Parts) -> Iterator[Term]:
    """Leaves the plain output in `parts.image.out`.

    The prompt's and the blank's outputs span a plane. Pushes are compared by their two coordinates in it and their
    distance from it, which spares passes over the features. Both are negated, which changes no length or product.
    """
    assert parts.blank is not None
    image, dtype = parts.image, parts.image.out.dtype
    image.out.lerp_(parts.prompt.out, weight := share(parts.prompt, image, dtype))
    protected = orthogonalised_([parts.prompt.out, parts.blank.out, *(text.out for text in parts.keep)])
    blanks_share = share(parts.blank, image, dtype)
    anchor = [x * blanks_share for x in protected[1].coordinates]
    wanted = [torch.addcmul(anchor[0], protected[0].coordinates[0], weight, value=-1), anchor[1]]
    wanted_length = length(wanted_lengths := size(wanted), dim=1).clamp_min(torch.finfo(wanted[0].dtype).tiny)
    for negative, gate in zip(parts.negatives, parts.gates, strict=True):
        own, weight = [*coordinates_(negative.out, protected), length(negative.out)], share(negative, image, dtype)
        unwanted = [torch.addcmul(x, y, weight, value=-1) for x, y in zip(anchor, own, strict=False)]
        lengths = size([*unwanted, size(own[2:]) * weight])
        if gate.measuring:
            gate.measure(torch.addcmul(unwanted[0] * wanted[0], unwanted[1], wanted[1]), lengths, wanted_lengths)
        reach = (length(lengths, dim=1) / wanted_length).clamp_max(MOST_RATIO) ** 1.5
        yield Term(negative.out, weight, reach, gate.value.to(weight.device))


@dataclass(frozen=True)
class Anchored(Method):
    """Z_I = plain − Σ α·gate·reach·share·direction, over the concepts of the negative."""

    anchors = True
    uses_keep = True

    def guide_(self, parts: Parts, strengths: list[Tensor]) -> None:
        terms = list(terms_(parts))
        reaches = [term.gate * term.reach for term in terms]
        if len(terms) > 1:
            stacked = torch.stack([reach * alpha.sign() for reach, alpha in zip(reaches, strengths, strict=True)])
            total = stacked.sum(0).clamp_min(torch.finfo(stacked.dtype).tiny)
            lead = stacked.amax(0) / total
            reaches = list(stacked * (lead**CROWDING if parts.cross else (MOST_REACH * lead).clamp_max(1)))
        for term, alpha, reach in zip(terms, strengths, reaches, strict=True):
            weight = rounded(term.share.dtype, torch.mul, term.share, alpha * reach)
            parts.image.out.addcmul_(term.direction, weight, value=-1)

    def default_strength(self, steps: int) -> float:
        return 6.0

    def cross_strength(self, steps: int) -> float:
        return 11.0
