"""FLUX.1: dev, schnell, Kontext, Fill and Control."""

from torch import nn

from ...patching import Inputs
from ..embeddings import Embeddings
from ..family import Call, padded_like_prompt, token_mask
from .pooled import PooledFamily
from .truncation import report_truncation, token_count


class Flux1(PooledFamily):
    name = "FLUX.1"
    pipelines = (
        "FluxPipeline",
        "FluxImg2ImgPipeline",
        "FluxInpaintPipeline",
        "FluxFillPipeline",
        "FluxControlPipeline",
        "FluxControlImg2ImgPipeline",
        "FluxControlInpaintPipeline",
        "FluxControlNetPipeline",
        "FluxControlNetImg2ImgPipeline",
        "FluxControlNetInpaintPipeline",
        "FluxKontextPipeline",
        "FluxKontextInpaintPipeline",
    )

    def norms(self) -> list[nn.Module]:
        return super().norms() + [block.norm for block in self.transformer.single_transformer_blocks]

    def options(self, call: Call) -> Inputs:
        return padded_like_prompt(super().options(call), self.prompt_length(call.inputs))

    def encode(self, text: str, options: Inputs) -> Embeddings:
        tokens, pooled, _ = self.pipe.encode_prompt(prompt=text, prompt_2=None, **options)
        mask = token_mask(self.pipe, self.pipe.tokenizer_2, [text], tokens.shape[1])
        report_truncation(text, token_count(self.pipe, self.pipe.tokenizer_2, text), tokens.shape[1])
        return Embeddings(tokens, pooled, mask)

    def as_prompt(self, inputs: Inputs, negative: Embeddings) -> Inputs:
        tokens = negative.prompt_embeds
        return {"encoder_hidden_states": tokens, "txt_ids": inputs["txt_ids"].new_zeros(tokens.shape[1], 3)}
