"""The paper's own form, as a baseline for speed: the negative is a second batch row with a whole image stream.

It is given every advantage: fused kernels, and the image's attention to itself computed once for both branches.
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ...guidance.attention import Layout, Negative, Rule, guided_attention
from .embeddings import Embeddings
from .family import Call, Family
from .processor import cores_replaced


@dataclass
class TwoBranches:
    layout: Layout
    rule: Rule

    def is_joint(self, q: Tensor, k: Tensor) -> bool:
        return True  # only FLUX.1's and SD3's joint attentions are given this core

    def attend(self, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, scale: float | None) -> Tensor:
        n, first = self.layout.prompt_length, self.layout.text_first
        text, rest = (slice(n), slice(n, None)) if first else (slice(-n, None), slice(-n))

        def shared(x: Tensor) -> Tensor:
            positive, negative = x.chunk(2)
            return torch.cat([negative[:, :, text], positive] if first else [positive, negative[:, :, text]], 2)

        out = guided_attention(shared(q), shared(k), shared(v), self.layout, self.rule, mask, scale)
        both = torch.empty_like(q)
        both[: len(out)] = both[len(out) :] = out[:, :, rest]
        both[len(out) :, :, text] = out[:, :, text]
        return both


def two_branch_forward(family: Family, call: Call, negative: Embeddings, rule: Rule) -> Any:
    """For FLUX.1 and SD3, with a negative as long as the prompt."""
    inputs, rows = dict(call.inputs), len(call.inputs["hidden_states"])
    seconds = {"encoder_hidden_states": negative.prompt_embeds, "pooled_projections": negative.pooled_prompt_embeds}
    for name in ("hidden_states", "timestep", "guidance", *seconds):
        if (first := inputs.get(name)) is not None:
            second: Any = seconds.get(name, first)
            inputs[name] = torch.cat([first, second.expand_as(first)])
    length, words = family.prompt_length(inputs), family.words(call)
    counted = None if words is None or negative.mask is None else negative.mask[:, None, :, None]
    core = TwoBranches(Layout(family.text_first, length, [Negative(length, counted=counted)], words), rule)
    attentions = family.attentions()
    with cores_replaced(attentions, [core] * len(attentions)):
        return (call.forward(**inputs)[0][:rows],)
