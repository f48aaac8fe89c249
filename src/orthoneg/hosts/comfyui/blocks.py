"""Hooks the engine's joint attention into the blocks. Other nodes see the usual shapes."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ...engine.cross import Cross
from ...engine.modulation import Modulation
from ...engine.patches import Inputs
from ...engine.stream import CachedKeys, Stream
from ...guidance.layout import TextShape
from .attention import backend_of, by_head, token_axes
from .models import Block, Network
from .seam import Seam, overridden

Attention = Callable[..., Tensor]


class GuidedAttention(Seam):
    """For one call of a model."""

    def __init__(self, core: Stream | CachedKeys | Cross) -> None:
        super().__init__()
        self.core, self.extra = core, 0  # the negatives' tokens among the queries
        self.text_first = True
        self.bypassed: str | None = None  # another node's attention override, once it shows that it never calls on

    def split(self, x: Tensor, axis: int) -> tuple[Tensor, Tensor]:
        """The negatives' tokens, and the host's."""
        sizes = [self.extra, x.shape[axis] - self.extra]
        first, second = x.split(sizes if self.text_first else sizes[::-1], axis)
        return (first, second) if self.text_first else (second, first)

    def parted(self, qkv: list[Tensor], axis: int) -> list[tuple[Tensor, ...]]:
        return [self.split(x, axis) for x in qkv]

    def join(self, own: Tensor, hosts: Tensor, axis: int) -> Tensor:
        return torch.cat([own, hosts] if self.text_first else [hosts, own], axis) if own.shape[axis] else hosts

    def override(self, theirs: Any, backend: Attention, q: Tensor, k: Tensor, v: Tensor, *args: Any, **kw: Any) -> Any:
        heads = args[0] if args else kw["heads"]
        if not self.core.is_joint(by_head(q, heads, kw), by_head(k, heads, kw)):  # SD3.5 Medium attends its image too
            return super().override(theirs, backend, q, k, v, *args, **kw)
        if theirs and not self.bypassed and not getattr(backend_of(theirs), "kernel", None):
            if (output := self.inside(theirs, backend, [q, k, v], args, kw)) is not None:
                return output
            self.bypassed = getattr(theirs, "__name__", type(theirs).__name__)
        return self.attend(backend if self.bypassed else theirs or backend, q, k, v, *args, **kw)

    def inside(self, theirs: Any, backend: Attention, qkv: list[Tensor], args: Any, options: Inputs) -> Tensor | None:
        """Another node's override gets the host's tokens, and ours as the function to call on. None if it does not."""
        axis, output_axis = token_axes(options)
        (own, usual), outputs = zip(*self.parted(qkv, axis), strict=True), []

        def ours(q: Tensor, k: Tensor, v: Tensor, *args: Any, **kw: Any) -> Tensor:
            if [x.shape for x in (q, k, v)] != [x.shape for x in usual] or token_axes(kw) != (axis, output_axis):
                return backend(q, k, v, *args, **kw)
            q, k, v = (self.join(mine, x, axis) for mine, x in zip(own, (q, k, v), strict=True))
            mine, hosts = self.split(self.attend(backend, q, k, v, *args, **kw), output_axis)
            outputs.append(mine)
            return hosts

        output = theirs(ours, *usual, *args, **options)
        return self.join(outputs[-1], output, output_axis) if outputs else None

    def attend(self, backend: Any, q: Tensor, k: Tensor, v: Tensor, heads: int, mask: Any = None, **kw: Any) -> Tensor:
        """After `backend`, it takes what ComfyUI's attention functions take."""
        core, (q, k, v) = self.core, (by_head(x, heads, kw) for x in (q, k, v))
        assert self.block is not None
        core.takes(q, k)
        core.guidance = replace(core.guidance, backend=backend_of(backend))
        mask = mask[:, None] if mask is not None and mask.ndim == 3 else mask
        out = core.attend(self.block.place, q, k, v, mask, kw.get("scale"))
        return out if kw.get("skip_output_reshape") else out.transpose(1, 2).flatten(2)


class GuidedBlocks(GuidedAttention):
    """Carries the negatives' tokens in each block's sequence."""

    core: Stream

    def __init__(self, stream: Stream, network: Network, origin: int) -> None:
        """A text whose positions are relative has them from the host's token `origin`."""
        super().__init__(stream)
        self.network, self.origin = network, origin
        self.extra, self.text_first = stream.layout.extra, stream.text_first
        self.left: tuple[Tensor, Tensor] | None = None  # the latest block's output, without and with a batch
        self.modulation: Modulation | None = None
        self.latest: int | None = None  # another node may run one block several times
        stream.cached_keys = True

    def enter(self, block: Block, arguments: Inputs) -> Inputs:
        stream, names, sequence = self.core, block.names, arguments[block.names.text]
        if unbatched := self.network.adapter.unbatched:
            sequence = self.left[1] if self.left and sequence is self.left[0] else sequence[None]
        if block.place != self.latest:
            stream.next_block()
        self.latest = block.place
        length = sequence.shape[1] if names.image else names.prompt_length(arguments)
        if length is not None and length != stream.layout.prompt.length:  # the model or another node has changed it
            stream.layout = replace(stream.layout, prompt=TextShape(length), words=None)
        given: Inputs = {names.text: stream.join(sequence, arguments[names.image].shape[1] if names.image else 0)}
        if unbatched:
            given[names.text] = given[names.text][0]
        if stream.positions:
            table = arguments[names.positions]
            given[names.positions] = stream.with_positions(table, partial(self.extended, table))
        if self.modulation:
            self.modulation.length = given[names.text].shape[1]
        if (options := arguments.get("transformer_options")) and options.get("chunk_tokens"):
            # A block that works in chunks has one modulation for each, and may have an attention of its own.
            own = {"chunk_tokens": self.modulation is None, "chunked_attention_override": None}
            arguments = arguments | {"transformer_options": options | own}
        if options and block.place in self.network.rewritten:  # that forward has its own name for the attention
            given["transformer_options"] = overridden(arguments["transformer_options"])
        return arguments | given | names.recount(arguments, [text.length for text in stream.layout.negatives])

    def leave(self, block: Block, output: Any) -> Any:
        if self.modulation:
            self.modulation.length = None
        if self.network.adapter.unbatched:
            rest: Any = self.core.leave(output[None])
            self.left = rest[0], rest
            return self.left[0]
        if (place := block.names.output) is None:
            return self.core.leave(output)
        outputs: Any = dict(output) if isinstance(place, str) else list(output)
        outputs[place] = self.core.leave(outputs[place])
        return outputs

    def extended(self, table: Tensor) -> Tensor:
        """Any of our positions past the negatives' replace the prompt's."""
        axis, own = self.network.adapter.rotary_axis, self.core.positions[0]
        own = own.unsqueeze(3 - axis).to(table.device)
        if self.network.family.image_follows_text:
            own = own @ table.narrow(axis, self.origin, 1)
        replaced = own.shape[axis] - self.extra
        rest = table.narrow(axis, replaced, table.shape[axis] - replaced)
        return self.join(own.to(table).expand(len(table), *own.shape[1:]), rest, axis)

    def hidden_from(self, options: Inputs) -> Inputs:
        """The transformer options, with the negatives taken out of what other nodes' attention patches see."""
        patches = options.get("patches", {})
        wrappers: Inputs = {"attn1_patch": self.before, "attn1_output_patch": self.after}
        own = {name: [partial(wrappers[name], x) for x in patches[name]] for name in wrappers.keys() & patches.keys()}
        return options | {"patches": patches | own} if own else options

    def usual(self, options: Inputs) -> Inputs:
        counted = self.block and self.block.names.image and "img_slice" in options  # by the block itself
        return options | {"img_slice": [place - self.extra for place in options["img_slice"]]} if counted else options

    def before(self, patch: Any, q: Tensor, k: Tensor, v: Tensor, **given: Any) -> Inputs:
        if self.block is None:
            return patch(q, k, v, **given)
        tensors = {"q": q, "k": k, "v": v, "pe": given.get("pe")}
        parts = {name: self.split(x, 2) for name, x in tensors.items() if x is not None}
        usual = given | {name: hosts for name, (_, hosts) in parts.items()}
        usual["extra_options"] = self.usual(given["extra_options"])
        changes = patch(usual.pop("q"), usual.pop("k"), usual.pop("v"), **usual)
        return changes | {name: self.join(parts[name][0], changes[name], 2) for name in parts.keys() & changes.keys()}

    def after(self, patch: Any, output: Tensor, options: Inputs) -> Tensor:
        if self.block is None:
            return patch(output, options)
        own, hosts = self.split(output, 1)
        return self.join(own, patch(hosts, self.usual(options)), 1)
