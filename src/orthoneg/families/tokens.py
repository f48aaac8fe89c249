"""Counting a text's tokens, giving them positions, and finding where the image's tokens lie."""

import re
import unicodedata
from collections.abc import Callable, Iterable
from copy import deepcopy
from typing import Any
from weakref import WeakKeyDictionary

from ..errors import OrthonegError
from .base import Grid, Inputs

SEPARATORS = re.compile(r"[,;\n，；、]")
MAX_CONCEPTS = 128
COPIES: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()


def is_blank(text: str) -> bool:
    """Whether it has only spaces, punctuation and invisible characters, and so names nothing."""
    return all(
        unicodedata.category(character)[0] in "PZ" or unicodedata.category(character) in ("Cc", "Cf")
        for character in text
    )


def concepts_in(negative: str) -> list[str]:
    """The items of a list with commas, semicolons or line breaks, in the Chinese forms too."""
    items = (item.strip() for item in SEPARATORS.split(negative))
    return list(dict.fromkeys(item for item in items if not is_blank(item)))


def not_among(named: Iterable[str], things: Iterable[str]) -> list[str]:
    """Letter case makes no other thing."""
    known = {name.lower() for name in named}
    return list(dict.fromkeys(thing for thing in things if thing.lower() not in known))


def check_count(concepts: int) -> None:
    if concepts > MAX_CONCEPTS:
        raise OrthonegError(f"the negative lists {concepts} concepts, and {MAX_CONCEPTS} at most are taken", "negative")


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


def first_alone(rest: int) -> Callable[[int], int]:
    """The frames in each latent frame, for an autoencoder that takes the first by itself."""
    return lambda index: rest if index else 1


def text_step(pipe: Any) -> Any:
    """Of a modular pipeline."""
    if (step := pipe._blocks.sub_blocks.get("text_encoder")) is None:  # `pipe.blocks` is only a copy
        raise OrthonegError(f"cannot guide a {type(pipe).__name__} whose blocks have no 'text_encoder' step")
    return step


def blocks_in(model: Any, lists: Iterable[str], attention: str) -> list[Any]:
    """Those with a cross-attention of this name, at any depth. A model may lack some of the `lists`."""
    roots = [root for name in lists if (root := getattr(model, name, None)) is not None]
    return [block for root in roots for block in root.modules() if block._modules.get(attention) is not None]


def zero_ids(inputs: Inputs, tokens: Any) -> Inputs:
    return {"txt_ids": inputs["txt_ids"].new_zeros(tokens.shape[1], 3)}


def fewer_ids(inputs: Inputs, prompt: Any) -> Inputs:
    kept = slice(prompt.shape.length) if prompt.places is None else prompt.places
    return {"txt_ids": inputs["txt_ids"][..., kept, :]}


def counting_ids(inputs: Inputs, tokens: Any) -> Inputs:
    return {"txt_ids": inputs["txt_ids"].new_tensor([(0, 0, 0, place) for place in range(tokens.shape[1])])}


def id_grids(ids: Any) -> list[Grid]:
    """From position ids whose second and third axes are the row and the column. Each picture starts at (0, 0)."""
    pictures: list[list[float]] = []
    for row, column in [] if ids is None else (ids[0] if ids.ndim == 3 else ids)[:, 1:3].tolist():
        if row == column == 0:
            pictures.append([])
        pictures[-1].append(row)
    return [(len(rows) // rows.count(0), rows.count(0)) for rows in pictures]


def latent_grid(latents: Any, patch: int) -> list[Grid]:
    return [(latents.shape[-2] // patch, latents.shape[-1] // patch)]


def video_grid(latents: Any, patch: int) -> list[Grid]:
    return [(latents.shape[2], *latent_grid(latents, patch)[0])]


def listed_grids(inputs: Inputs) -> list[Grid]:
    shapes = inputs["img_shapes"][0]  # one picture's (frames, height, width), or a list of them
    return [(height, width) for _, height, width in (shapes if isinstance(shapes, list) else [shapes])]
