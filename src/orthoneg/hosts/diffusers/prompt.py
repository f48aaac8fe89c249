"""The prompt as a guided step gives it to the transformer."""

import torch
from torch import Tensor

from ...engine.patches import Inputs
from ...engine.prompts import Prompt, folded_in_threes, shortened
from ...engine.texts import merged_shape, select_words
from ...errors import OrthonegError
from ...guidance.layout import TextShape
from .end_tokens import PromptEnds
from .pipeline import Call, PipelineView


class Watched:
    """Tells whether a callback has replaced a tensor, or changed it in place."""

    def __init__(self, tensor: Tensor | None) -> None:
        self.tensor = tensor
        self.copy = tensor.clone() if tensor is not None and tensor.is_inference() else None  # those count no changes
        self.version = None if tensor is None or tensor.is_inference() else tensor._version

    def holds(self, tensor: Tensor | None) -> bool:
        if tensor is None or tensor is not self.tensor:
            return tensor is self.tensor
        return tensor._version == self.version if self.copy is None else torch.equal(tensor, self.copy)


class Prompts:
    """For one call of a pipeline."""

    def __init__(self, view: PipelineView, call: Call, shorten: bool, multiple: int) -> None:
        self.view, self.shorten, self.multiple = view, shorten, multiple
        self.ends = PromptEnds(view, call) if view.family.end_tokens else None
        self.pictured = view.adapter.pictured(call.inputs)
        self.known: dict[tuple[int, bool], tuple[list[Watched], Prompt | None]] = {}

    def flags(self, tokens: Tensor) -> Tensor | None:
        return None if self.ends is None else self.ends.flags(tokens)

    def whole(self, call: Call) -> Prompt:
        tokens = self.view.prompt_embeds(call.inputs)
        key = "words", id(flags := self.flags(tokens))
        if key not in call.memo:
            call.memo[key] = flags, None if flags is None else select_words(flags)
        shape = TextShape(self.view.prompt_length(call.inputs) - self.pictured)
        return Prompt(tokens, shape, call.memo[key][1], pictured=self.pictured)

    def for_step(self, call: Call, alone: bool) -> tuple[Inputs, Prompt]:
        """The transformer's arguments, and the prompt in them. Unless we are `alone`, others may count its tokens."""
        adapter, inputs, shorten = self.view.adapter, call.inputs, self.shorten and alone
        given = inputs[adapter.text], inputs.get(adapter.prompt_mask or "")
        if not (adapter.shorter or adapter.cross) or (not shorten and given[1] is None):
            return inputs, self.whole(call)
        watched, prompt = self.known.get(key := (len(given[0]), shorten), ([], None))
        if prompt is None or not all(one.holds(x) for one, x in zip(watched, given, strict=True)):
            prompt = self.shortened(inputs, *given, shorten)
            self.known[key] = [Watched(x) for x in given], prompt
        changes = adapter.shorter(inputs, prompt) if adapter.shorter else {}
        return inputs | {adapter.text: prompt.tokens} | changes, prompt

    def shortened(self, inputs: Inputs, tokens: Tensor, mask: Tensor | None, shorten: bool) -> Prompt:
        family, length = self.view.family, tokens.shape[1]
        if family.attention == "cross":
            return Prompt(tokens, merged_shape(tokens), None)
        if family.in_threes:
            return folded_in_threes(tokens, self.multiple)
        if mask is not None and not (mask[:, length:] == 1).all():
            raise OrthonegError(f"cannot guide {family.name} with a mask that hides a part of the image")
        shorten = shorten and not ("txt_ids" in inputs and inputs["txt_ids"].any())
        return shortened(
            tokens,
            fold=shorten and family.padding == "folded",
            drop=shorten,
            mask=None if mask is None else mask[:, :length],
            ends=self.flags(tokens),
            whole=self.view.pipe.tokenizer_max_length if family.shape.clip_tokens else 0,
            multiple=self.multiple if shorten else 1,
        )
