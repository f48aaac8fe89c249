"""Lets the model prepare a negative: it runs with that as its prompt, and stops at its first joint block."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ...errors import OrthonegError
from .blocks import Arguments, Block
from .concept import Concept
from .families import Family, network_of


@dataclass(frozen=True)
class Call:
    """One call of `BaseModel.apply_model`."""

    x: Tensor
    sigma: Tensor
    concat: Tensor | None
    context: Tensor
    options: dict[str, Any]
    conds: dict[str, Any]


class Primed(NamedTuple):
    tokens: Tensor  # (length, width)
    vector: Tensor | None  # that modulates it, for each row
    positions: Tensor | None  # rotations: (batch, 1, length, pairs, 2, 2)


class Reached(Exception):
    pass


class Stop:
    arguments: Arguments | None = None

    def __call__(self, block: Block, arguments: Arguments) -> Arguments:
        self.arguments = arguments
        raise Reached

    def next_block(self) -> None:
        pass


def prime(executor: Any, family: Family, call: Call, concept: Concept) -> Primed:
    model, tokens, x = executor.class_obj, concept.tokens, call.x
    if tokens.shape[2:] != call.context.shape[2:]:
        raise OrthonegError("the negative was encoded by another text encoder than the prompt")
    if family.masks and (mask := concept.options.get("attention_mask")) is not None:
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

    stop, options = Stop(), {name: call.options[name] for name in ("rope_options",) if name in call.options}
    with family.around(network_of(model), options, stop) as options, suppress(Reached):  # noqa: SIM117
        with torch.compiler.set_stance("force_eager"):
            executor.original(x, call.sigma, call.concat, context, None, options, **conds)
    if stop.arguments is None:
        raise OrthonegError(f"this {family.name} model never calls its block patches, so it cannot be guided")

    length = family.text_length(network_of(model), context.shape[1])
    positions = stop.arguments.get("pe")
    if positions is not None:
        # Where the image follows the text, store them relative to its first token.
        origin = positions[:, :, length : length + 1].mT
        positions = positions[:, :, :length] @ origin if family.image_follows_text else positions[:, :, :length]
    text = stop.arguments["txt" if "txt" in stop.arguments else "img"][0, :length]
    return Primed(text, stop.arguments["vec"] if family.modulators else None, positions)
