"""The demo model's tokenizer: whole words, and a fixed length."""

from typing import Any

from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers, processors

# diffusers loads a class from this module only if it finds the base class here too, under its own name.
from transformers import BatchEncoding, PreTrainedTokenizerFast

from .world import SEPARATORS, WORDS, check_words

LENGTH = 14


class DemoTokenizer(PreTrainedTokenizerFast):
    """Pads to the length that the model was trained with, so that the pipeline's default of 512 works too."""

    def __call__(self, text: str | list[str], **options: Any) -> BatchEncoding:
        for line in [text] if isinstance(text, str) else text:
            check_words(line)
        if options.get("padding") == "max_length":
            options["max_length"] = LENGTH
        return super().__call__(text, **options)


def build_tokenizer() -> DemoTokenizer:
    vocabulary = {word: index for index, word in enumerate(["<pad>", "</s>", "<unk>", *WORDS])}
    core = Tokenizer(models.WordLevel(vocabulary, unk_token="<unk>"))
    core.normalizer = normalizers.Lowercase()
    core.pre_tokenizer = pre_tokenizers.Split(Regex(SEPARATORS), "removed")
    core.post_processor = processors.TemplateProcessing(single="$A </s>", special_tokens=[("</s>", 1)])
    return DemoTokenizer(
        tokenizer_object=core, pad_token="<pad>", eos_token="</s>", unk_token="<unk>", model_max_length=LENGTH
    )
