"""Encoded texts for a transformer with random weights: random ones, or a real encoder's."""

from typing import Any, Protocol

import torch
import transformers
from torch import Tensor

from ...errors import OrthonegError, first_line

PADDING_KINDS = 32  # flan-t5-base's padding folds to about this many tokens, and the random padding is made to


class Encoder(Protocol):
    def __call__(self, text: str, length: int | None, features: int) -> tuple[Tensor, Tensor]:
        """Tokens, padded to `length` if there is one, and which of them are real."""


def random_tokens(text: str, length: int | None, features: int) -> tuple[Tensor, Tensor]:
    """One for each word, and one that ends the text."""
    places = torch.arange(length or len(text.split()) + 1)
    real = places <= len(text.split())
    padding = torch.randn(PADDING_KINDS, features)[places // 3 % PADDING_KINDS]  # neighbours are alike
    return torch.where(real[:, None], torch.randn(len(places), features), padding), real


class RealEncoder:
    """A random projection takes its output to the transformer's width, and keeps the distances between tokens."""

    def __init__(self, name: str, dtype: torch.dtype) -> None:
        try:
            self.tokenizer: Any = transformers.AutoTokenizer.from_pretrained(name)
            # FLUX.1 and SD3 give T5 no mask. Its folder may have a decoder, or not.
            self.sees_padding = "t5" in transformers.AutoConfig.from_pretrained(name).model_type
            kind = transformers.AutoModelForTextEncoding if self.sees_padding else transformers.AutoModel
            self.model = kind.from_pretrained(name, dtype=dtype)
        except (OSError, ValueError) as error:
            raise OrthonegError(f"cannot load {name}: {first_line(error)}", "encoder") from error

    @torch.no_grad()
    def __call__(self, text: str, length: int | None, features: int) -> tuple[Tensor, Tensor]:
        if self.tokenizer.chat_template:
            turns = [{"role": "system", "content": ""}, {"role": "user", "content": text}]
            text = self.tokenizer.apply_chat_template(turns, tokenize=False, add_generation_prompt=True)
        padding = {"padding": "max_length", "max_length": length, "truncation": True} if length else {}
        ids = self.tokenizer(text, return_tensors="pt", **padding)
        mask = None if self.sees_padding else ids.attention_mask
        tokens = self.model(input_ids=ids.input_ids, attention_mask=mask).last_hidden_state[0].float()
        projection = torch.randn(tokens.shape[1], features, generator=torch.Generator().manual_seed(0))
        return tokens @ projection / tokens.shape[1] ** 0.5, ids.attention_mask[0].bool()
