"""Qwen-Image. Its padding is masked, so a negative rides without any."""

import torch
from torch import Tensor

from ...patching import Inputs
from ..embeddings import Embeddings
from ..family import Call, Family, Prepared
from .truncation import report_truncation, token_count


class QwenImage(Family):
    name = "Qwen-Image"
    pipelines = (
        "QwenImagePipeline",
        "QwenImageImg2ImgPipeline",
        "QwenImageInpaintPipeline",
        "QwenImageControlNetPipeline",
    )
    blocks = ("transformer_blocks",)

    def encode(self, text: str, options: Inputs) -> Embeddings:
        pipe = self.pipe
        tokens, _ = pipe.encode_prompt(prompt=text, **{"max_sequence_length": 512} | options)
        turn = pipe.prompt_template_encode.format(text)
        needed = token_count(pipe, pipe.tokenizer, turn) - pipe.prompt_template_encode_start_idx
        report_truncation(text, needed, tokens.shape[1])
        return Embeddings(tokens)

    def prepare(self, call: Call, negative: Embeddings, exact: bool) -> Prepared:
        return super().prepare(call, negative.unpadded(), exact)

    def as_prompt(self, inputs: Inputs, negative: Embeddings) -> Inputs:
        return {"encoder_hidden_states": negative.prompt_embeds, "encoder_hidden_states_mask": None}

    def positions(self, block_inputs: Inputs, text: slice) -> tuple[Tensor, ...]:
        return (block_inputs["image_rotary_emb"][1],)

    def extend(self, block_inputs: Inputs, positions: tuple[Tensor, ...]) -> None:
        image, text = block_inputs["image_rotary_emb"]
        block_inputs["image_rotary_emb"] = image, torch.cat([positions[0], text])
