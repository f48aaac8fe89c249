"""SD3 is guided up to each encoder's end token, and a CONDITIONING does not say where those are."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from ...errors import OrthonegError

CLIP_END, T5_END = 49407, 1


class EndFlags(NamedTuple):
    """True up to and including the end token."""

    clip: list[bool]
    t5: list[bool]

    def flags(self, like: Tensor, name: str) -> Tensor:
        """For (batch, tokens, width), which holds the CLIP part, the T5 part, or both."""
        for flags in (self.clip + self.t5, self.clip, self.t5):
            if len(flags) == like.shape[1]:
                return torch.tensor(flags, device=like.device)
        raise OrthonegError(f"{name} does not fit its conditioning's {like.shape[1]} tokens: give the text as encoded")


class Ends(NamedTuple):
    positive: EndFlags
    negative: EndFlags


def find_ends(clip: Any, positive: str, negative: str) -> Ends:
    if clip is None or not positive.strip() or not negative.strip():
        raise OrthonegError(
            "SD3 and SD3.5 are guided up to each text's end token, and a CONDITIONING does not say where that is. "
            "Connect clip, and copy the two prompts into positive_text and negative_text."
        )

    def up_to(end: int, chunks: list[list[tuple[Any, ...]]]) -> list[bool]:
        ends = [[isinstance(token[0], int) and token[0] == end for token in chunk] for chunk in chunks]
        return [not any(chunk[:place]) for chunk in ends for place in range(len(chunk))]

    both = (clip.tokenize(text) for text in (positive, negative))
    return Ends(*(EndFlags(up_to(CLIP_END, tokens["l"]), up_to(T5_END, tokens["t5xxl"])) for tokens in both))
