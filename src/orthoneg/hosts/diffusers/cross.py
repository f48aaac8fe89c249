"""Hooks the engine's cross-attention into a model, and prepares the negatives for it."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from ...engine.cross import FILLED, Contexts, Cross, filled
from ...engine.patches import Inputs, Patches, by_name, parameter_names
from ...engine.texts import Packed
from .blocks import at_first_block
from .pipeline import Call, PipelineView


def contexts(view: PipelineView, call: Call, packed: Packed, multiple: int) -> Contexts:
    """The model treats each token by itself, so it projects all the negatives as one prompt."""
    names, tokens = [cross.text for cross in view.adapter.cross], filled(packed, max(multiple, FILLED))
    texts = dict(zip(names, tokens.split([call.inputs[name].shape[2] for name in names], 2), strict=True))
    if not view.family.unet:
        texts = at_first_block(view, call, call.inputs | {name: text.contiguous() for name, text in texts.items()})
    return Contexts([texts[name][:, -tokens.shape[1] :].clone() for name in names], packed.shapes)


def join_in_layer(core: Cross, kind: int, layer: nn.Module, args: tuple[Tensor, ...]) -> Tensor:
    return core.join(args[0], kind)


def join_in_block(core: Cross, kind: int, name: str, names: tuple[str, ...], _: Any, args: Any, kwargs: Inputs) -> Any:
    inputs = by_name(names, args, kwargs)
    return (), inputs | {name: core.join(inputs[name], kind)}


UNTRACED = torch.compiler.disable(join_in_block)


def attach_cross(core: Cross, view: PipelineView, blocks: list[nn.Module], patches: Patches, traced: bool) -> None:
    core.expect(*range(core.layers))
    for kind, cross in enumerate(view.adapter.cross):
        for index, block in enumerate(blocks):
            if core.has_kept(kind * len(blocks) + index):
                continue
            if not cross.layers:
                hook, names = join_in_block if traced else UNTRACED, parameter_names(type(block).forward)
                patches.before(block, partial(hook, core, kind, cross.text, names), with_kwargs=True)
            for name, layer in getattr(block, cross.name).named_children():
                if name in cross.layers:
                    patches.before(layer, partial(join_in_layer, core, kind))
