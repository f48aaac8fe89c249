"""The gates of one sampling, and which concepts they leave worth carrying."""

import torch
from torch import Tensor

from ..guidance.gates import FLOOR, Gate, gates_for

Rows = tuple[bool, ...]  # which rows of a batch are conditional


class Gates:
    """A slot holds one concept of each picture, or none where that picture has fewer."""

    def __init__(self, counts: list[int], blocks: int) -> None:
        """`counts` is the number of concepts that each picture has."""
        self.counts, self.blocks = counts, blocks
        self.by_rows: dict[Rows, list[Gate]] = {}
        self.muted: list[list[int]] | None = None  # the slots of each picture that get little or no strength
        self.open_slots = list(range(max(counts)))

    def for_call(self, rows: Rows, strengths: list[Tensor]) -> list[Gate]:
        """One for each slot. A call with only the conditional rows of the first takes over their gates."""
        if not self.by_rows:
            self.by_rows[rows] = gates_for(strengths, self.blocks)
        elif rows not in self.by_rows:
            first, gates = next(iter(self.by_rows.items()))
            self.by_rows[rows] = [gate.for_rows(list(first)) for gate in gates]
        return self.by_rows[rows]

    def read(self) -> None:
        """After a call. It waits for the device once, when the gates have been measured."""
        if self.muted is not None or not self.by_rows:
            return
        rows, gates = next(iter(self.by_rows.items()))
        if any(gate.unmeasured for gate in gates):
            return
        values = torch.stack([torch.stack([gate.opening(), gate.floor]) for gate in gates]).flatten(2)
        pictures = values.permute(2, 0, 1)[list(rows)].tolist()
        own = [list(enumerate(slots[:count])) for slots, count in zip(pictures, self.counts, strict=True)]
        self.muted = [[slot for slot, (opening, _) in slots if opening < FLOOR] for slots in own]
        self.open_slots = sorted({slot for slots in own for slot, pair in slots if any(pair)})
