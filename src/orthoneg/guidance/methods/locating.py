"""Finds where a picture has the negative's concepts, and changes nothing."""

import torch
from torch import Tensor

from ...errors import OrthonegError
from .anchored import terms_
from .base import Method, Parts, blend_, share
from .projection import reject_

FORMED = 700  # the timestep below which things have found their places
FAINT = 1e-3  # the weight of what is measured before then, which counts only where no step is left after
MUTED = 0.1  # the weight of a concept whose gate is closed


class Locating(Method):
    """Sums the squares of each concept's own part of the attention output, for each image token."""

    anchors = True

    def __init__(self) -> None:
        self.begin([])

    def begin(self, conditional: list[bool]) -> None:
        self.conditional = conditional
        self.sums: dict[int, Tensor] = {}  # (pictures, tokens), by the first token of each chunk

    def guide_(self, parts: Parts, strengths: list[Tensor]) -> None:
        for term, alpha in zip(terms_(parts), strengths, strict=True):
            weight = alpha.sign() * term.gate.clamp_min(MUTED) * term.share
            self.add(parts, weight * term.direction)

    def add(self, parts: Parts, subtracted: Tensor) -> None:
        sizes = torch.linalg.vector_norm(subtracted, dim=(1, 3)).square() * (1 if parts.timestep < FORMED else FAINT)
        sizes = sizes[self.conditional] if len(sizes) == len(self.conditional) else sizes
        self.sums[parts.first] = self.sums.get(parts.first, 0) + sizes

    def squares(self, height: int, width: int, first: int = 0) -> Tensor:
        """(pictures, height, width), on the CPU. The picture's tokens begin at `first`; the rest are references'."""
        tokens = torch.cat(list(self.sums.values()), 1)[:, first:].float().cpu()
        if height * width > tokens.shape[1]:
            raise OrthonegError("this picture is larger than the one that was drawn")
        return tokens[:, : height * width].unflatten(1, (height, width))

    def default_start(self, steps: int) -> int:
        return 0


class LocatingWithoutBlank(Locating):
    """The same for the paper's rule, which finds less."""

    anchors = False

    def guide_(self, parts: Parts, strengths: list[Tensor]) -> None:
        blend_(parts.image, parts.prompt)
        for negative, alpha in zip(parts.negatives, strengths, strict=True):
            self.add(parts, alpha.sign() * share(negative, parts.image) * reject_(negative.out, parts.words))
