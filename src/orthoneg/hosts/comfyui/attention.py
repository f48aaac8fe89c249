"""Hooks a Stream into a block's arguments, and into ComfyUI's attention override."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ...engine.modulation import Modulation
from ...engine.patches import Inputs, Patches
from ...engine.stream import Stream
from ...guidance.backends import FLASH_ATTN, SAGE, XFORMERS
from ...guidance.kernels import Backend
from .blocks import Block

OVERRIDE = "optimized_attention_override"
BACKENDS = {"3_sage": None, "sage3": None, "sage": SAGE, "flash": FLASH_ATTN, "xformers": XFORMERS}
TORCH = ("attention_pytorch", "attention_basic", "attention_split", "attention_sub_quad")


def backend_of(function: Any) -> Backend | None:
    """By the name of one of ComfyUI's attention functions, or of another node's."""
    name = getattr(function, "__name__", type(function).__name__)
    known = next((backend for word, backend in BACKENDS.items() if word in name.lower()), None)
    return None if name in TORCH else known or Backend(name)


class GuidedBlocks:
    def __init__(self, stream: Stream, relative: bool, modulation: Modulation | None) -> None:
        """`relative` positions are to the first image token."""
        self.stream, self.relative, self.modulation = stream, relative, modulation
        self.index = 0  # of the block that is running
        self.chains = True  # until another node's attention override shows that it never calls on

    def __call__(self, block: Block, arguments: Inputs) -> Inputs:
        stream, name = self.stream, "txt" if "txt" in arguments else "img"
        given = arguments | {name: stream.join(arguments[name], arguments["img"].shape[1] * (name == "txt"))}
        if stream.positions:
            given["pe"] = stream.with_positions(arguments["pe"], partial(self.extended, arguments["pe"]))
        options = dict(arguments["transformer_options"])
        options[OVERRIDE] = partial(self.override, options.get(OVERRIDE))
        if "img_slice" in options:
            options["img_slice"] = [place + stream.layout.extra for place in options["img_slice"]]

        with Patches() as patches:
            if self.modulation:
                patches.shadow(self.modulation, "length", given[name].shape[1])
            output = block(given | {"transformer_options": options})
        return output | {name: stream.leave(output[name])}

    def extended(self, table: Tensor) -> Tensor:
        own, start = self.stream.positions[0][:, None], self.stream.layout.prompt.length
        own = own @ table[:, :, start : start + 1] if self.relative else own
        return torch.cat([own.to(table).expand(len(table), *own.shape[1:]), table], 2)

    def next_block(self) -> None:
        self.stream.next_block()
        self.index += 1

    def override(self, theirs: Any, backend: Callable[..., Tensor], q: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        if q.shape[2 if kwargs.get("skip_reshape") else 1] != self.stream.total:  # SD3.5 Medium attends its image alone
            return theirs(backend, q, *args, **kwargs) if theirs else backend(q, *args, **kwargs)
        if theirs and self.chains:
            self.use(backend)
            output = theirs(partial(self.attention, backend), q, *args, **kwargs)
            if self.stream.attended:
                return output
            self.chains = False  # it is a backend of its own
        self.use(theirs or backend)
        return self.attention(backend, q, *args, **kwargs)

    def use(self, function: Any) -> None:
        self.stream.guidance = replace(self.stream.guidance, backend=backend_of(function))

    def attention(
        self, backend: Any, q: Tensor, k: Tensor, v: Tensor, heads: int, mask: Any = None, **options: Any
    ) -> Any:
        """After `backend`, it takes what ComfyUI's attention functions take."""
        split = [
            x if options.get("skip_reshape") else x.reshape(*x.shape[:2], heads, -1).transpose(1, 2) for x in (q, k, v)
        ]
        if not self.stream.takes(split[0], split[1]):
            return backend(q, k, v, heads, mask, **options)
        out = self.stream.attend(self.index, split[0], split[1], split[2], self.host_mask(mask), options.get("scale"))
        return out if options.get("skip_output_reshape") else out.transpose(1, 2).flatten(2)

    def host_mask(self, mask: Tensor | None) -> Tensor | None:
        """Four-dimensional, and over the prompt and the image alone."""
        hosts = self.stream.total - self.stream.layout.extra
        if mask is None:
            return None
        return (mask[:, None] if mask.ndim == 3 else mask)[..., -hosts:, -hosts:]
