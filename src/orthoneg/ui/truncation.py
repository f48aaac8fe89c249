"""Finds the end of a text that the model does not read."""

import re
from bisect import bisect_left
from collections.abc import Iterator
from typing import Any

from ..families.tokens import concepts_in
from ..generate.settings import Resolved
from ..hosts.diffusers.encoding import cached_encoding
from ..hosts.diffusers.pipeline import PipelineView
from ..loading.pipelines import Model

QUOTED = 200  # characters


def unread_end(pipe: Any, text: str, text_length: int | None) -> str:
    """From the first word that does not fit. Only a family's encoder knows its template, so that is asked."""
    view, memo = PipelineView(pipe), dict[str, Any]()
    options = {"max_sequence_length": text_length} if text_length else {}

    def is_cut(part: str) -> bool:
        encoded = cached_encoding(view, part, options, memo)
        return encoded.needed > encoded.limit

    if not is_cut(text):
        return ""
    words = list(re.finditer(r"[\wÀ-ɏЀ-ӿ']+|\S", text, re.ASCII))  # other scripts may have no spaces
    first = bisect_left(words, True, hi=len(words) - 1, key=lambda word: is_cut(text[: word.end()]))
    return text[words[first].start() :]


def truncation_notes(model: Model, settings: Resolved) -> Iterator[str]:
    negatives = [text for text, strength in settings.negatives.items() if text and strength]
    if settings.attention and settings.attention.anchors:  # it reads each item of a list by itself
        negatives = [concept for text in negatives for concept in concepts_in(text)]
    for field, texts in {"prompt": [settings.prompt], "negative": negatives, "keep": settings.keep}.items():
        for text in texts:
            if end := unread_end(model.pipe, text, model.preset.text_length):
                quoted = end if len(end) <= QUOTED else f"{end[:QUOTED]}…"
                yield f"`{field}` is longer than the model reads. This was cut: “{quoted}”"
