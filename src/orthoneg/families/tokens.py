"""Counting a text's tokens, and giving them positions."""

import unicodedata
from copy import deepcopy
from typing import Any
from weakref import WeakKeyDictionary

from .base import Inputs

COPIES: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()


def is_blank(text: str) -> bool:
    """Whether it has only spaces, punctuation and invisible characters, and so names nothing."""
    return all(
        unicodedata.category(character)[0] in "PZ" or unicodedata.category(character) in ("Cc", "Cf")
        for character in text
    )


def own_copy(tokenizer: Any) -> Any:
    """A tokenizer keeps the padding of its latest call, so counting with a shared one could change another thread's."""
    copy = COPIES.get(tokenizer)
    if copy is None or len(getattr(copy, "tokenizer", copy)) != len(getattr(tokenizer, "tokenizer", tokenizer)):
        copy = deepcopy(tokenizer)
        getattr(copy, "tokenizer", copy)("")  # turns padding off, once
        COPIES[tokenizer] = copy
    return copy


def count(pipe: Any, tokenizer: Any, text: str) -> int:
    if hasattr(pipe, "maybe_convert_prompt"):  # textual inversion can add tokens
        text = pipe.maybe_convert_prompt(text, tokenizer)
    return len(own_copy(tokenizer)(text, verbose=False).input_ids)


def first(count: int, length: int) -> list[bool]:
    return [place < count for place in range(length)]


def whole_length(pipe: Any, tokens: int) -> int:
    return tokens


def zero_ids(inputs: Inputs, tokens: Any) -> Inputs:
    return {"txt_ids": inputs["txt_ids"].new_zeros(tokens.shape[1], 3)}


def counting_ids(inputs: Inputs, tokens: Any) -> Inputs:
    return {"txt_ids": inputs["txt_ids"].new_tensor([(0, 0, 0, place) for place in range(tokens.shape[1])])}
