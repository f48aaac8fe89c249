"""Carries the negatives' tokens through the joint blocks for one call of the transformer.

They join the sequence as it enters each block and leave it again after, so the model's own forward, its
ControlNets and other people's block hooks see the shapes that they always see.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from ...guidance.attention import Layout, Rule, guided_attention
from ..patching import Inputs, by_name, parameter_names
from .processor import cores_replaced

if TYPE_CHECKING:
    from .family import Family


class Stream:
    def __init__(
        self, family: "Family", tokens: Tensor, positions: tuple[Tensor, ...], layout: Layout, rule: Rule
    ) -> None:
        self.family, self.tokens, self.positions, self.layout, self.rule = family, tokens, positions, layout, rule
        self.total = 0  # tokens in the block that is running
        self.attended = False  # by that block
        self.acted = False  # in any block
        self.missed = False

    @contextmanager
    def attached(self) -> Iterator[None]:
        blocks = self.family.joint_blocks()
        with ExitStack() as stack:
            stack.enter_context(cores_replaced(self.family.attentions(), [self] * len(blocks)))
            for block in blocks:
                join = partial(self.join, parameter_names(type(block).forward))
                stack.enter_context(block.register_forward_pre_hook(join, with_kwargs=True))
                stack.enter_context(block.register_forward_hook(self.leave, prepend=True))
            yield

    def join(self, names: tuple[str, ...], block: nn.Module, args: Any, kwargs: Inputs) -> tuple[Any, Inputs]:
        inputs = by_name(names, args, kwargs)
        name = self.family.text_argument(inputs)
        host = inputs[name]
        tokens = self.tokens.to(host.device, host.dtype)
        inputs[name] = torch.cat([tokens, host] if self.layout.text_first else [host, tokens], 1)
        self.total = inputs[name].shape[1] + (0 if name == self.family.states else inputs[self.family.states].shape[1])
        self.attended = False
        self.family.extend(inputs, tuple([table.to(host.device) for table in self.positions]))
        return (), inputs

    def leave(self, block: nn.Module, args: Any, output: Any) -> Any:
        if not self.attended:
            self.missed = True
        states = output if isinstance(output, Tensor) else output[0]
        if states is None:  # SD3's last block returns no text
            return output
        extra = self.layout.extra
        if self.layout.text_first:
            self.tokens, states = states[:, :extra], states[:, extra:]
        else:
            self.tokens, states = states[:, -extra:], states[:, :-extra]
        self.tokens = self.tokens.clone(memory_format=torch.contiguous_format)  # a view would keep it all alive
        return states if isinstance(output, Tensor) else (states, *output[1:])

    def is_joint(self, q: Tensor, k: Tensor) -> bool:
        return q.shape[2] == self.total and k.shape[2] == self.total

    def attend(self, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, scale: float | None) -> Tensor:
        self.attended = self.acted = True
        return guided_attention(q, k, v, self.layout, self.rule, mask, scale)
