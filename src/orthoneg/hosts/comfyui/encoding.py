"""Encodes the text node's texts, and finds their padding and what the encoder cannot read."""

from dataclasses import replace
from typing import Any

from torch import Tensor

from ...families.base import Family
from .conditioning import Conditioning, concepts_of
from .end_tokens import Chunks, ends_of
from .negative import Concept

T5_UNKNOWN = 2


class Encoder:
    def __init__(self, clip: Any, family: Family) -> None:
        self.clip, self.family = clip, family
        self.notes: list[str] = []
        self.template = 0  # tokens that are read, but left out of every encoding
        self.encoded: dict[str, Conditioning] = {}

    def conditioning(self, text: str) -> Conditioning:
        """As the node CLIPTextEncode gives it."""
        if text not in self.encoded:
            self.encoded[text] = self.clip.encode_from_tokens_scheduled(self.clip.tokenize(text))
        return self.encoded[text]

    def blank(self) -> list[Concept]:
        """It comes before any other text."""
        concepts = self.encode("", tokens := self.clip.tokenize(""))
        self.template = max(0, longest(tokens) - concepts[0].tokens.shape[1])
        return concepts

    def concepts(self, text: str, **known: Any) -> list[Concept]:
        tokens = self.clip.tokenize(text)
        ids = [token[0] for chunk in tokens.get("t5xxl", []) for token in chunk if isinstance(token[0], int)]
        if T5_UNKNOWN in ids and tokens.keys() <= {"t5xxl", "l"}:  # SD3's CLIPs and Anima's Qwen read any character
            if max(ids) <= T5_UNKNOWN + 1:  # the next is a space
                self.notes.append(f"Left out, as the text encoder does not know its characters: {text[:40]}")
                return []
            self.notes.append(f"The text encoder does not know some characters of: {text[:40]}")
        concepts = self.encode(text, tokens, **known)
        if (cut := longest(tokens) - self.template - concepts[0].tokens.shape[1]) > 0:
            self.notes.append(f"The text encoder left off the last {cut} tokens of: {text[:40]}")
        return concepts

    def encode(self, text: str, tokens: dict[str, Chunks], **known: Any) -> list[Concept]:
        concepts = concepts_of(self.conditioning(text), text, **known)
        return [replace(concept, real=self.real(concept, tokens)) for concept in concepts]

    def real(self, concept: Concept, tokens: dict[str, Chunks]) -> Tensor | None:
        length, mask = concept.tokens.shape[1], concept.options.get("attention_mask")
        if mask is not None and mask.shape == (1, length):
            return mask[0].bool().cpu()
        if "t5xxl" in tokens:
            return ends_of(tokens if self.family.end_tokens else {"t5xxl": tokens["t5xxl"]}).flags(length)
        return concept.tokens[0].flatten(1).any(1).cpu()


def longest(tokens: dict[str, Chunks]) -> int:
    """CLIP's chunks do not count beside another encoder's."""
    names = tokens.keys() - {"l", "g"} or tokens.keys()
    return min(sum(map(len, tokens[name])) for name in names)
