"""What FLUX.1 and SD3 share: attended padding without positions, and modulation by a pooled vector."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn

from ....errors import OrthonegError, TruncationWarning
from ....guidance.attention import Layout
from ...patching import Inputs
from ..embeddings import Embeddings
from ..family import Call, Family, Prepared
from ..modulation import Modulation


class PooledFamily(Family):
    folds = True

    def norms(self) -> list[nn.Module]:
        """The modules that modulate the text."""
        return [block.norm1_context for block in self.transformer.transformer_blocks]

    def parts(self) -> list[Any]:
        return super().parts() and [self.transformer.time_text_embed, *self.norms()]

    def encode_unpadded(self, text: str, options: Inputs) -> Embeddings:
        """T5 is given no mask here, so its padding changes its other tokens."""
        padded = self.encode(text, options)
        assert padded.mask is not None
        length = int(padded.mask[0, -options["max_sequence_length"] :].sum())
        with warnings.catch_warnings(action="ignore", category=TruncationWarning):  # once is enough
            return self.encode(text, options | {"max_sequence_length": length}) if length else padded

    def prepare(self, call: Call, negative: Embeddings, exact: bool) -> Prepared:
        pooled, width = negative.pooled_prompt_embeds, call.inputs["pooled_projections"].shape[-1]
        if pooled is None or pooled.shape[-1] != width:
            raise OrthonegError(f"a negative for {self.name} needs pooled_prompt_embeds of {width} features")
        return super().prepare(call, negative, exact)

    @contextmanager
    def modulated(self, negatives: list[list[Prepared]], layout: Layout) -> Iterator[None]:
        pooled: list[list[Any]] = [[row.embeddings.pooled_prompt_embeds for row in rows] for rows in negatives]
        modulation = Modulation([torch.cat(rows) for rows in pooled], layout)
        with modulation.attached(self.transformer.time_text_embed, self.norms()):
            yield
