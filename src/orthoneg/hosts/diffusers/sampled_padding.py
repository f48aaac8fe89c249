"""Has a language model encode only the tokens that are kept: the real ones, and thinning's samples of the padding.

No token attends to the padding, so a token of it comes out the same whichever others are there.
"""

import threading
from typing import Any

import torch
from torch import Tensor, nn

from ...engine.patches import Inputs, Patches
from ...engine.texts import sampled


class SampledPadding:
    """The rest of the padding gets its nearest sample. Other threads may use the encoder meanwhile."""

    def __init__(self, encoder: nn.Module, patches: Patches, dropped: bool) -> None:
        self.thread, self.dropped = threading.get_ident(), dropped
        self.nearest: Tensor | None = None
        patches.before(encoder, self.pick, with_kwargs=True)
        patches.after(encoder, self.fill)

    def pick(self, encoder: nn.Module, args: Any, kwargs: Inputs | None = None) -> Any:
        if threading.get_ident() != self.thread or not kwargs or kwargs.get("attention_mask") is None:
            return None
        real = kwargs["attention_mask"][0].bool()
        found = (real.nonzero()[:, 0], []) if self.dropped else sampled(real)
        if not real[0] or found is None:  # padding on the left sees nothing, and has no set value
            return None
        places, every = found[0], torch.arange(len(real), device=real.device)
        padding = (every[:, None] - places).abs() + len(real) * (real[:, None] != real[places])
        self.nearest, given = padding.argmin(1), {"position_ids": every[None]} | kwargs
        return args, given | {name: given[name][:, places] for name in ("input_ids", "attention_mask", "position_ids")}

    def fill(self, encoder: nn.Module, args: Any, output: Any) -> None:
        if threading.get_ident() == self.thread and self.nearest is not None:
            output.hidden_states = tuple(x[:, self.nearest.to(x.device)] for x in output.hidden_states)
