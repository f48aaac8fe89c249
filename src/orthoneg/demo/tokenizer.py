"""The demo model's tokenizer: whole words, and a fixed length."""

from typing import Any

# diffusers loads a class from this module only if it finds the base class here too, under its own name.
from transformers import BatchEncoding, PreTrainedTokenizerFast

from .world import check_words

LENGTH = 14


class DemoTokenizer(PreTrainedTokenizerFast):
    """Pads to the length that the model was trained with, so that the pipeline's default of 512 works too."""

    def __call__(self, text: str | list[str], **options: Any) -> BatchEncoding:
        for line in [text] if isinstance(text, str) else text:
            check_words(line)
        if options.get("padding") == "max_length":
            options["max_length"] = LENGTH
        return super().__call__(text, **options)
