"""Chroma. diffusers passes its mask as numbers, so padding is not masked: scores between real tokens get 1 added."""

from dataclasses import replace

import torch

from ....guidance.texts import Text
from ...patching import Inputs
from ..embeddings import Embeddings
from ..family import Call, Family, Prepared, padded_like_prompt
from .truncation import report_truncation, token_count


class Chroma(Family):
    name = "Chroma"
    pipelines = ("ChromaPipeline", "ChromaImg2ImgPipeline", "ChromaInpaintPipeline")
    folds = True

    def options(self, call: Call) -> Inputs:
        return padded_like_prompt(super().options(call), self.prompt_length(call.inputs))

    def encode(self, text: str, options: Inputs) -> Embeddings:
        tokens, _, mask, *_ = self.pipe.encode_prompt(prompt=text, do_classifier_free_guidance=False, **options)
        report_truncation(text, token_count(self.pipe, self.pipe.tokenizer, text), tokens.shape[1])
        return Embeddings(tokens, mask=mask.bool())

    def prepare(self, call: Call, negative: Embeddings, exact: bool) -> Prepared:
        mask = call.inputs.get("attention_mask")
        truly_masked = mask is not None and mask.dtype == torch.bool
        return super().prepare(call, negative.unpadded() if truly_masked else negative, exact)

    def as_prompt(self, inputs: Inputs, negative: Embeddings) -> Inputs:
        tokens = negative.prompt_embeds
        return {"encoder_hidden_states": tokens, "txt_ids": inputs["txt_ids"].new_zeros(tokens.shape[1], 3)}

    def weigh(self, text: Text, inputs: Inputs) -> Text:
        mask = inputs.get("attention_mask")
        if mask is None or mask.dtype == torch.bool:
            return text
        bias = text.key_bias()
        real = torch.ones_like(bias) if text.real is None else text.real.to(bias.dtype)
        # The negative's queries see the image with no bias, so their 1 for it comes off their scores for the text.
        return replace(text, bias=bias + real, own_bias=bias + real[:, None] * (real - 1))
