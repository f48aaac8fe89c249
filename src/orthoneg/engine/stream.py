"""The two ways in which negatives meet the image in one call of a model."""

from dataclasses import replace

import torch
from torch import Tensor

from ..guidance.attention import Guidance, Keys, Layout, Words, as_bias, crop, guide_image_, guided_attention
from ..guidance.kernels import attend
from .outcome import Core
from .texts import Text, batch, batch_positions


class Stream(Core):
    """Carries the negatives' tokens through the joint blocks, in one sequence with the prompt and the image.

    They join the sequence as it enters a block and leave it after, so the model's own forward, its ControlNets and
    other people's hooks see the usual shapes.
    """

    def __init__(
        self,
        negatives: list[list[Text]],
        guidance: Guidance,
        text_first: bool,
        prompt_length: int,
        words: Words | None = None,
        multiple: int = 1,
    ) -> None:
        """`negatives` has, for each concept, a text for each row or one for all. Lengths round up to `multiple`."""
        super().__init__()
        tokens, shapes = zip(*(batch(rows, multiple) for rows in negatives), strict=True)
        tables = [batch_positions(rows, shape.length) for rows, shape in zip(negatives, shapes, strict=True)]
        self.tokens = self.advanced = torch.cat(tokens, 1)
        self.positions = [torch.cat(parts, 1) for parts in zip(*tables, strict=True)]  # (rows or 1, tokens, ...)
        self.layout, self.guidance = Layout(text_first, prompt_length, list(shapes), words), guidance
        self.text_first = text_first
        self.total = 0  # tokens in the block that is running, if known

    def join(self, sequence: Tensor, others: int = 0) -> Tensor:
        """`sequence` holds the prompt. The block has `others` tokens of image beside it."""
        tokens = self.tokens.to(sequence.device, sequence.dtype).expand(len(sequence), -1, -1)
        joined = torch.cat([tokens, sequence] if self.text_first else [sequence, tokens], 1)
        if not torch.compiler.is_dynamo_compiling():  # a traced graph would set these only after its last block
            self.total, self.attended = joined.shape[1] + others, False
        return joined

    def leave(self, joined: Tensor | None) -> Tensor | None:
        if not torch.compiler.is_dynamo_compiling() and not self.attended:
            self.missed = True
        if joined is None:  # SD3's last block returns no text
            return None
        extra = self.tokens.shape[1]
        own, rest = (
            (joined[:, :extra], joined[:, extra:]) if self.text_first else (joined[:, -extra:], joined[:, :-extra])
        )
        self.advanced = own.clone(memory_format=torch.contiguous_format)  # a view would keep it all alive
        return rest

    def next_block(self) -> None:
        """Apart from `leave`, as another patch may run one block several times."""
        self.tokens = self.advanced

    def is_joint(self, q: Tensor, k: Tensor) -> bool:
        texts = self.layout.prompt_length + self.layout.extra
        return texts < q.shape[2] == k.shape[2] and self.total in (0, q.shape[2])

    def attend(self, block: int, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, scale: float | None) -> Tensor:
        return guided_attention(q, k, v, self.layout, replace(self.guidance, block=block), mask, scale)


def keys_by_block(negatives: list[list[Text]]) -> list[list[Keys]]:
    """From texts whose tokens are (length, blocks, k or v, heads, features)."""
    concepts = []
    for rows in negatives:
        stacked, shape = batch(rows)
        concepts.append([Keys(k, v, shape.bias) for k, v in stacked.permute(2, 3, 0, 4, 1, 5).contiguous()])
    return [list(block) for block in zip(*concepts, strict=True)]


class CachedKeys(Core):
    """For text that never sees the image: the image's queries attend [P, I], with the negatives' keys beside them."""

    def __init__(self, keys: list[list[Keys]], guidance: Guidance, prompt_length: int) -> None:
        super().__init__()
        self.keys, self.guidance, self.prompt_length = keys, guidance, prompt_length
        self.waiting, self.missed = set(range(len(keys))), True

    def is_joint(self, q: Tensor, k: Tensor) -> bool:
        return k.shape[2] - q.shape[2] == self.prompt_length

    def attend(self, block: int, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, scale: float | None) -> Tensor:
        self.waiting.discard(block)
        self.missed = bool(self.waiting)
        text, image = slice(self.prompt_length), slice(self.prompt_length, None)
        seen = attend(q, k[:, :, image], v[:, :, image], None, scale)
        prompt = Keys(k[:, :, text], v[:, :, text], crop(as_bias(mask, q.dtype), slice(None), text))
        negatives = [Keys(x.k.to(q), x.v.to(q), x.bias) for x in self.keys[block]]
        guide_image_(q, seen, prompt, negatives, replace(self.guidance, block=block), scale)
        return seen.out
