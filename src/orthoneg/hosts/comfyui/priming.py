"""Has the model prepare a negative, in ComfyUI's own way for a prompt."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ...engine.patches import Inputs, Patches, unwrapped
from ...engine.priming import arguments_at_stop
from ...errors import OrthonegError
from ...families.base import ComfyUIAdapter, Family
from .blocks import Block, around_blocks
from .concept import Concept


@dataclass(frozen=True)
class ModelCall:
    """One call of `BaseModel.apply_model`."""

    x: Tensor
    sigma: Tensor
    concat: Tensor | None
    context: Tensor
    options: Inputs
    conds: Inputs


class Primed(NamedTuple):
    tokens: Tensor  # (length, width)
    pooled: Tensor | None  # (batch, features)
    positions: tuple[Tensor, ...]  # rotations, (length, pairs, 2, 2), if the text has any
    foldable: bool  # all its tokens have one position


@dataclass(frozen=True)
class FirstBlock:
    stop: Callable[[Inputs], Any]

    def __call__(self, block: Block, arguments: Inputs) -> Inputs:
        return self.stop(arguments)

    def next_block(self) -> None:
        pass


def shape_of(call: ModelCall) -> object:
    """All that a negative's preparation takes from a call."""
    return call.x.shape, call.x.device, repr(call.options.get("rope_options"))


def prime(executor: Any, family: Family, adapter: ComfyUIAdapter, call: ModelCall, concept: Concept) -> Primed:
    model, tokens, x = executor.class_obj, concept.tokens, call.x
    if tokens.shape[2:] != call.context.shape[2:]:
        raise OrthonegError("the negative was encoded by another text encoder than the prompt")
    if adapter.masks and (mask := concept.options.get("attention_mask")) is not None:
        tokens = tokens[:, mask[0].bool().to(tokens.device)]
    # The model's own treatment of a prompt, such as FLUX.2's padding on the left.
    own = model.extra_conds(
        cross_attn=tokens, pooled_output=concept.options.get("pooled_output"), noise=x, device=x.device
    )
    conds = {name: call.conds[name] for name in ("guidance",) if name in call.conds}
    conds |= {name: own[name].process_cond(len(x)).cond for name in ("y", "num_tokens") if name in own}
    context = own["c_crossattn"].process_cond(len(x)).cond
    if family.image_follows_text:  # it would refine the whole image first
        x = x[..., :2, :2].contiguous()

    def up_to_first_block(stop: Callable[[Inputs], Any]) -> None:
        options = {name: call.options[name] for name in ("rope_options",) if name in call.options}
        with Patches() as patches:
            patches.uncompile(model.diffusion_model)
            options = around_blocks(adapter, unwrapped(model.diffusion_model), options, FirstBlock(stop), patches)
            executor.original(x, call.sigma, call.concat, context, None, options, **conds)

    arguments, length = (
        arguments_at_stop(up_to_first_block, f"this {family.name} model"),
        family.padded(context.shape[1]),
    )
    positions: tuple[Tensor, ...] = ()
    if (table := arguments.get("pe")) is not None:
        own, origin = table[0, 0, :length], table[0, 0, length : length + 1].mT
        positions = (own @ origin if family.image_follows_text else own,)
    pooled = conds.get("y", torch.zeros_like(call.conds["y"]) if "y" in call.conds else None)
    text = arguments["txt" if "txt" in arguments else "img"][0, :length]
    return Primed(text, pooled, positions, all((table == table[:1]).all() for table in positions))
