"""Saying that a negative was cut. One that fills the encoder's window exactly is whole, so it is counted uncut."""

import warnings
from typing import Any

from ....errors import TruncationWarning


def token_count(pipe: Any, tokenizer: Any, text: str) -> int:
    if hasattr(pipe, "maybe_convert_prompt"):  # textual inversion can add tokens
        text = pipe.maybe_convert_prompt(text, tokenizer)
    return len(tokenizer(text, verbose=False).input_ids)


def report_truncation(text: str, needed: int, limit: int) -> None:
    """`needed` includes what the model reads of the encoder's template."""
    if needed > limit:
        message = f"the negative {text[:30]!r}... needs {needed} tokens, and is truncated to the {limit} that are read"
        warnings.warn(message, TruncationWarning, stacklevel=2)
