"""Carries the negatives' tokens through the joint blocks for one call, in one sequence with the prompt and image."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ...errors import OrthonegError
from ...guidance.attention import Layout, Rule, guided_attention
from .blocks import Arguments, Block
from .modulation import Modulation

OVERRIDE = "optimized_attention_override"


class Stream:
    def __init__(
        self,
        tokens: Tensor,
        positions: Tensor | None,
        relative: bool,
        layout: Layout,
        rule: Rule,
        modulation: Modulation,
        valid: Tensor | None,
    ) -> None:
        """`relative` positions are to the first image token. `valid` masks the prompt's padding."""
        self.tokens = self.advanced = tokens
        self.positions, self.relative, self.valid = positions, relative, valid
        self.layout, self.rule, self.modulation = layout, rule, modulation
        self.total = 0  # tokens in the block that is running
        self.attended = False  # by that block
        self.acted = False  # in any block
        self.chains = True  # until another node's attention override shows that it never calls on

    def __call__(self, block: Block, arguments: Arguments) -> Arguments:
        name, extra = "txt" if "txt" in arguments else "img", self.layout.extra
        given = arguments | {name: torch.cat([self.tokens.to(arguments[name]), arguments[name]], 1)}
        self.total = sum(given[part].shape[1] for part in {name, "img"})
        if self.positions is not None:
            table, start = arguments["pe"], self.layout.prompt_length
            own = self.positions @ table[:, :, start : start + 1] if self.relative else self.positions
            given["pe"] = torch.cat([own.to(table), table], 2)
        options = dict(arguments["transformer_options"])
        options[OVERRIDE] = partial(self.override, options.get(OVERRIDE))
        if "img_slice" in options:
            options["img_slice"] = [place + extra for place in options["img_slice"]]

        self.attended, self.modulation.others = False, arguments[name].shape[1]
        try:
            output = block(given | {"transformer_options": options})
        finally:
            self.modulation.others = None
        if not self.attended:
            raise OrthonegError("the negative could not act: another node has replaced or reshaped a block's attention")
        if output[name] is None:  # SD3's last block returns no text
            return output
        self.advanced = output[name][:, :extra].clone()
        return output | {name: output[name][:, extra:]}

    def next_block(self) -> None:
        self.tokens = self.advanced

    def override(self, theirs: Any, backend: Callable[..., Tensor], q: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        if q.shape[2 if kwargs.get("skip_reshape") else 1] != self.total:  # SD3.5 Medium also attends the image alone
            return theirs(backend, q, *args, **kwargs) if theirs else backend(q, *args, **kwargs)
        if theirs and self.chains:
            output = theirs(self.attention, q, *args, **kwargs)
            if self.attended:
                return output
            self.chains = False  # it is a backend of its own, which cannot give the log-sum-exp
        return self.attention(q, *args, **kwargs)

    def attention(
        self, q: Tensor, k: Tensor, v: Tensor, heads: int, mask: Tensor | None = None, **options: Any
    ) -> Tensor:
        """Takes what ComfyUI's attention functions take."""
        if not options.get("skip_reshape"):
            q, k, v = (x.reshape(*x.shape[:2], heads, -1).transpose(1, 2) for x in (q, k, v))
        self.attended = q.shape[2] == k.shape[2] == self.total
        self.acted |= self.attended
        out = guided_attention(q, k, v, self.layout, self.rule, self.host_mask(mask), options.get("scale"))
        return out if options.get("skip_output_reshape") else out.transpose(1, 2).flatten(2)

    def host_mask(self, mask: Tensor | None) -> Tensor | None:
        """Four-dimensional, and over the prompt and the image alone."""
        hosts = self.total - self.layout.extra
        if mask is None and self.valid is not None:
            mask = torch.nn.functional.pad(self.valid, (0, hosts - self.valid.shape[1]), value=True)[:, None]
        if mask is None:
            return None
        return (mask[:, None] if mask.ndim == 3 else mask)[..., -hosts:, -hosts:]
