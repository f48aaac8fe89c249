"""Hooks a Stream into a transformer's joint blocks, and prepares a negative for it."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from ...engine.patches import Inputs, Patches, by_name, parameter_names, uncompiled
from ...engine.priming import arguments_at_stop
from ...engine.stream import Stream
from ...engine.texts import Text
from ...errors import OrthonegError
from ...families.base import DiffusersAdapter
from .embeddings import Embeddings
from .end_tokens import NO_END
from .pipeline import Call, PipelineView


def text_argument(adapter: DiffusersAdapter, block_inputs: Inputs) -> str:
    return adapter.states if block_inputs.get("encoder_hidden_states") is None else "encoder_hidden_states"


def text_positions(adapter: DiffusersAdapter, block_inputs: Inputs, text: slice) -> tuple[Tensor, ...]:
    match adapter.rotary:
        case "sequence":
            return tuple(table[text] for table in block_inputs["image_rotary_emb"])
        case "text":
            return (block_inputs["image_rotary_emb"][1],)
        case "rows":
            table = block_inputs["freqs_cis"][0]
            return (table[text] * table[0].conj(),)
    return ()


def extended(adapter: DiffusersAdapter, hosts: Any, positions: list[Tensor], device: torch.device) -> Any:
    own = [table.to(device) for table in positions]
    match adapter.rotary:
        case "sequence":
            return tuple([torch.cat([ours[0], theirs]) for ours, theirs in zip(own, hosts, strict=True)])
        case "text":
            return hosts[0], torch.cat([own[0][0], hosts[1]])
    return torch.cat([hosts, own[0] * hosts[:, :1]], 1)


def join(stream: Stream, adapter: DiffusersAdapter, names: tuple[str, ...], _: Any, args: Any, kwargs: Inputs) -> Any:
    inputs = by_name(names, args, kwargs)
    name = text_argument(adapter, inputs)
    inputs[name] = stream.join(inputs[name], 0 if name == adapter.states else inputs[adapter.states].shape[1])
    if adapter.rotary:
        hosts = inputs[rotary := "freqs_cis" if adapter.rotary == "rows" else "image_rotary_emb"]
        inputs[rotary] = stream.with_positions(
            hosts, lambda: extended(adapter, hosts, stream.positions, inputs[name].device)
        )
    for repeated in adapter.per_token:
        inputs[repeated] = inputs[repeated][:, :1]
    return (), inputs


def leave(stream: Stream, block: nn.Module, args: Any, output: Any) -> Any:
    rest = stream.leave(output if isinstance(output, Tensor) else output[0])
    stream.next_block()
    return rest if isinstance(output, Tensor) else (rest, *output[1:])


UNTRACED = torch.compiler.disable(join), torch.compiler.disable(leave)


def attach(stream: Stream, view: PipelineView, patches: Patches, traced: bool) -> None:
    """Unless the whole transformer is `traced`, the compiler is kept from making a graph of each hook."""
    before, after = (join, leave) if traced else UNTRACED
    for block in view.blocks():
        names = parameter_names(type(block).forward)
        patches.before(block, partial(before, stream, view.adapter, names), with_kwargs=True)
        patches.after(block, partial(after, stream), prepend=True)


def prepare(view: PipelineView, call: Call, negative: Embeddings, fold: bool) -> Text:
    """The tokens and positions that the negative would have at the first joint block, were it the prompt."""
    family, adapter = view.family, view.adapter
    mask = call.inputs.get(adapter.prompt_mask or "")
    if family.padding == "dropped" or (mask is not None and mask.dtype == torch.bool):
        negative, mask = negative.unpadded(), None
    if adapter.text_norms:
        pooled, width = negative.pooled_prompt_embeds, call.inputs["pooled_projections"].shape[-1]
        if pooled is None or pooled.shape[-1] != width:
            raise OrthonegError(f"a negative for {family.name} needs pooled_prompt_embeds of {width} features")
    if family.end_tokens and negative.mask is None:
        raise OrthonegError(NO_END.format("negative"))
    embeds = negative.prompt_embeds
    inputs = call.inputs | {adapter.text: embeds} | adapter.as_prompt(call.inputs, embeds)

    def call_with(more: Inputs, *hooks: tuple[nn.Module, Callable[..., Any]]) -> None:
        with call.patches as patches:
            patches.uncompile(view.pipe.transformer)
            for module, hook in hooks:
                patches.after(module, hook)
            uncompiled(call.forward)(**inputs | more)

    def up_to_first_block(stop: Callable[[Inputs], Any]) -> None:
        first = view.blocks()[0]
        names = parameter_names(type(first).forward)
        call.patches.before(first, lambda _, *given: stop(by_name(names, *given)), with_kwargs=True, prepend=True)
        call_with({})

    if adapter.keys_and_values:
        return Text(adapter.keys_and_values(view.transformer, call_with, call.inputs, embeds))
    block_inputs, length = (
        arguments_at_stop(up_to_first_block, type(view.transformer).__name__),
        view.prompt_length(inputs),
    )
    span = slice(length) if adapter.text_first else slice(-length, None)
    tokens = block_inputs[text_argument(adapter, block_inputs)][0, span]
    real = (
        negative.mask[0].to(tokens.device) if negative.mask is not None and negative.mask.shape[1] == length else None
    )
    text = Text(tokens, text_positions(adapter, block_inputs, span), real, relative=family.image_follows_text)
    text = text.prepared(fold and family.padding == "folded", family.end_tokens)
    return text if mask is None else text.with_mask_as_bias()
