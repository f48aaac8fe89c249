"""Where a text ends and its padding begins, which a CONDITIONING does not say."""

from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

CLIP_END, T5_END = 49407, 1

Chunks = list[list[tuple[Any, ...]]]  # as a tokenizer gives them


class EndFlags(NamedTuple):
    """True up to and including the end token."""

    clip: list[bool]
    t5: list[bool]

    def flags(self, length: int) -> Tensor | None:
        """For an encoding that holds the CLIP part, the T5 part, or both. None if it is none of those."""
        fitting = [flags for flags in (self.clip + self.t5, self.clip, self.t5) if len(flags) == length]
        return torch.tensor(fitting[0]) if fitting else None


def up_to(end: int, chunks: Chunks) -> list[bool]:
    ends = [[isinstance(token[0], int) and token[0] == end for token in chunk] for chunk in chunks]
    return [not any(chunk[:place]) for chunk in ends for place in range(len(chunk))]


def ends_of(tokens: dict[str, Chunks]) -> EndFlags:
    return EndFlags(up_to(CLIP_END, tokens.get("l", [])), up_to(T5_END, tokens.get("t5xxl", [])))


@cache
def sd3_tokenizer() -> Any:
    from comfy.text_encoders.sd3_clip import SD3Tokenizer

    return SD3Tokenizer()


def sd3_ends(texts: set[str] | None, clip: Any = None) -> EndFlags | None:
    """If all encoders were given the same text."""
    if not texts or len(texts) > 1:
        return None
    return ends_of((clip.tokenize if clip else sd3_tokenizer().tokenize_with_weights)(*texts))
