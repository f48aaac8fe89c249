"""Runs the negative as a second half of the batch: the baseline for speed, and the ablation without image sharing."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ...errors import OrthonegError
from ...guidance.attention import Layout, Negative, Rule
from ...guidance.two_streams import shared_attention, unshared_attention
from .family import Call, Family, Prepared
from .processor import cores_replaced


@dataclass
class TwoBranches:
    layout: Layout
    rule: Rule
    acted: bool = False
    missed: bool = False

    def is_joint(self, q: Tensor, k: Tensor) -> bool:
        return True  # no call with an IP-Adapter gets this far

    def attend(self, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, scale: float | None) -> Tensor:
        self.acted = True
        attention = shared_attention if self.rule.method.shares_image else unshared_attention
        return attention(q, k, v, self.layout, self.rule, scale)


def two_branch_forward(
    family: Family, call: Call, negatives: list[list[Prepared]], rule: Rule
) -> tuple[Any, TwoBranches]:
    inputs, rows = dict(call.inputs), [row.embeddings for row in negatives[0]]
    extras = [value for name, value in inputs.items() if "controlnet" in name and value]
    extras += list((inputs.get("joint_attention_kwargs") or {}).keys() - {"scale"})
    unequal = any(row.prompt_embeds.shape[1] != family.prompt_length(inputs) for row in rows)
    if "pooled_projections" not in inputs or len(negatives) > 1 or unequal or extras:
        raise OrthonegError("two image streams need plain FLUX.1 or SD3, and one negative of the prompt's length")

    seconds: dict[str, list[Any]] = {
        "encoder_hidden_states": [row.prompt_embeds for row in rows],
        "pooled_projections": [row.pooled_prompt_embeds for row in rows],
    }
    for name in ("hidden_states", "timestep", "guidance", *seconds):
        if (first := inputs.get(name)) is not None:
            inputs[name] = torch.cat([first, *seconds.get(name, [first])])
    flags = [row.text.counted for row in negatives[0] if row.text.counted is not None]
    shape = Negative(family.prompt_length(inputs), counted=torch.stack(flags)[:, None, :, None] if flags else None)
    core = TwoBranches(Layout(family.text_first, shape.length, [shape], family.words(call)), rule)
    attentions = family.attentions()
    with cores_replaced(attentions, [core] * len(attentions)):
        return (call.forward(**inputs)[0][: len(rows)],), core
