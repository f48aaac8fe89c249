"""Encoded text, for pipelines whose text encoders are gone by the time they draw."""

from dataclasses import dataclass

from torch import Tensor
from torch.utils.weak import WeakTensorKeyDictionary

from ...errors import OrthonegError

# Lets a family find where a prompt ends when the pipeline is handed only its `prompt_embeds`.
MASKS = WeakTensorKeyDictionary()


@dataclass(frozen=True, eq=False)
class Embeddings:
    """Text as the pipeline's `encode_prompt` gives it, in one row or in one for each prompt.

    `mask` is (rows, tokens) and true on all but the padding. Without it, padding is neither folded nor dropped.
    """

    prompt_embeds: Tensor
    pooled_prompt_embeds: Tensor | None = None
    mask: Tensor | None = None
    text: str | None = None  # what `encode` was given

    def __post_init__(self) -> None:
        tokens = self.prompt_embeds
        if not isinstance(tokens, Tensor) or tokens.ndim < 3 or tokens.numel() == 0:
            raise OrthonegError("prompt_embeds must be a tensor of (rows, tokens, features), with at least one token")
        if self.pooled_prompt_embeds is not None and self.pooled_prompt_embeds.shape[:-1] != tokens.shape[:1]:
            raise OrthonegError(f"pooled_prompt_embeds must have the shape ({len(tokens)}, features)")
        if self.mask is not None:
            if self.mask.shape != tokens.shape[:2] or not self.mask.any(1).all():
                raise OrthonegError(f"mask must have the shape {tuple(tokens.shape[:2])} and a token in every row")
            MASKS[tokens] = self.mask.bool()

    def rows(self) -> list["Embeddings"]:
        pooled, mask = self.pooled_prompt_embeds, self.mask
        return [
            Embeddings(tokens[None], None if pooled is None else pooled[[i]], None if mask is None else mask[[i]])
            for i, tokens in enumerate(self.prompt_embeds)
        ]

    def like(self, other: Tensor) -> "Embeddings":
        """The same on the device of `other`, and of its dtype."""
        pooled, mask = self.pooled_prompt_embeds, self.mask
        return Embeddings(
            self.prompt_embeds.to(other),
            None if pooled is None else pooled.to(other),
            None if mask is None else mask.to(other.device).bool(),
        )

    def unpadded(self) -> "Embeddings":
        """The same single row without its padding."""
        if self.mask is None:
            return self
        return Embeddings(self.prompt_embeds[self.mask][None], self.pooled_prompt_embeds, self.mask[self.mask][None])
