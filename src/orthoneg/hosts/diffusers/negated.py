"""Moves the negations in a wrapped call's prompts into its `negative_prompt`."""

import logging
import warnings
from collections.abc import Mapping
from typing import Any

from ...engine.patches import Inputs
from ...errors import NoEffectWarning
from ...families.tokens import concepts_in, not_among
from ...negations import split_negations
from .embeddings import Embeddings

PROMPTS = ("prompt", "prompt_2", "prompt_3")  # one picture's texts, for its several encoders

logger = logging.getLogger("orthoneg")


def with_negations_moved(arguments: Inputs) -> Inputs:
    """The call's arguments, rewritten. What the pipeline would refuse is passed on as it is."""
    if not arguments.keys() & {*PROMPTS, "prompt_embeds", "state"}:
        message = "literal=False finds no prompt in this call. If it is positional, pass it as prompt=..."
        warnings.warn(message, NoEffectWarning, stacklevel=4)
    given = {name: as_list(arguments[name]) for name in PROMPTS if name in arguments}
    texts = {name: rows for name, rows in given.items() if rows and all(isinstance(text, str) for text in rows)}
    found = {text: split_negations(text) for rows in texts.values() for text in rows}
    for one in found.values():
        if one.note:
            logger.log(logging.WARNING if one.unsure else logging.INFO, "orthoneg: %s", one.note)
    if not any(one.moved for one in found.values()):
        return arguments
    count = max(map(len, texts.values()))
    negatives = as_list(arguments.get("negative_prompt"))
    if {len(negatives), *map(len, texts.values())} - {1, count}:
        return arguments
    things = [[x for rows in texts.values() for x in found[rows[row % len(rows)]].moved] for row in range(count)]
    changed: Inputs = {
        "negative_prompt": [joined(negatives[row % len(negatives)], things[row]) for row in range(count)]
    }
    for name, rows in texts.items():
        left = [found[text].prompt for text in rows]
        changed[name] = left[0] if isinstance(arguments[name], str) else left
    return arguments | changed


def as_list(value: Any) -> list[Any]:
    """One entry for each prompt, or one for all."""
    if isinstance(value, Embeddings) and len(value.prompt_embeds) > 1:
        return value.rows()
    return list(value) if isinstance(value, list | tuple) else [value]


def joined(negative: Any, things: list[str]) -> Any:
    """One prompt's negative, in any of its forms, with the things that it does not name yet."""
    if not isinstance(negative, str | Embeddings | Mapping | None):
        return negative
    concepts = dict(negative) if isinstance(negative, Mapping) else {negative or "": None}
    named = [item for text in concepts if isinstance(text, str) for item in concepts_in(text)]
    if not (new := ", ".join(not_among(named, things))):
        return negative
    if isinstance(negative, str | None):
        return ", ".join([*concepts_in(negative or ""), new])
    return concepts | {new: None}
