"""How much of a concept's strength a picture gets, by how its push compares with the prompt's.

A text's push is what it adds to the attention's output, less what the blank text would. Two pushes *overlap* when they
are large in the same tokens, heads and blocks, and *agree* when they point the same way there.

- They agree: the prompt implies the concept, as a bathroom does a bathtub. It gets all of its strength.
- They do not overlap: it is a matter apart, such as a watermark, which a gentle push decides.
- They overlap and disagree: it is a rival for the place of something that the prompt implies, as a kite is for the
  mirror's. It is hardly ever drawn, and subtracting it would take the mirror away.
"""

from copy import copy

import torch
from torch import Tensor

AGREEMENT = (0.35, 0.55)  # the gate opens between these...
OVERLAP = (0.34, 0.2)  # ...or between these, as far as APART
APART = 0.17
# A short negative names what its user has seen, so even a rival gets a little. Its concepts share this.
FLOOR, SHORT = 0.05, 4


def ramp(value: Tensor, start: float, end: float) -> Tensor:
    return ((value - start) / (end - start)).clamp(0, 1)


class Gate:
    """For one concept in each row, during one picture. It is measured in one pass of the blocks, and then fixed."""

    def __init__(self, concepts: Tensor, blocks: int) -> None:
        """`concepts` is (batch, 1, 1, 1): how many each row's negative has."""
        self.value = self.floor = FLOOR / concepts.clamp_min(1) * (concepts <= SHORT)
        self.sums = concepts.new_zeros(4, *concepts.shape)
        self.unmeasured, self.measuring = set(range(blocks)), True

    def enter(self, block: int) -> None:
        """A block uses what those before it have measured. A step cache may leave some for a later step."""
        if self.measuring:
            self.value = self.opening().maximum(self.floor)
        self.measuring = block in self.unmeasured
        self.unmeasured = self.unmeasured - {block}

    def fix(self, value: Tensor) -> None:
        self.value, self.unmeasured, self.measuring = value, set(), False

    def measure(self, dots: Tensor, own_lengths: Tensor, prompt_lengths: Tensor) -> None:
        """Of the two pushes, for each token and head."""
        terms = dots, own_lengths * prompt_lengths, own_lengths.square(), prompt_lengths.square()
        self.sums = self.sums + torch.stack([term.sum((1, 2, 3), keepdim=True) for term in terms]).to(self.sums)

    def opening(self) -> Tensor:
        dots, products, own, prompt = self.sums
        least = torch.finfo(dots.dtype).tiny
        agreement, overlap = dots / products.clamp_min(least), products / (own.sqrt() * prompt.sqrt()).clamp_min(least)
        return ramp(agreement, *AGREEMENT).maximum(APART * ramp(overlap, *OVERLAP) * (own > 0))

    def for_rows(self, rows: list[bool]) -> "Gate":
        gate = copy(self)
        gate.value, gate.floor, gate.sums = self.value[rows], self.floor[rows], self.sums[:, rows]
        return gate


def gates_for(strengths: list[Tensor], blocks: int) -> list[Gate]:
    concepts = torch.stack(strengths).sign().sum(0)
    return [Gate(concepts, blocks) for _ in strengths]
