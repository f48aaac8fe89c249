"""Krea 2. Its padding is masked and its text has no positions, so a negative rides without any."""

import torch

from ...patching import Inputs
from ..embeddings import Embeddings
from ..family import Call, Family, Prepared
from .truncation import report_truncation, token_count


class Krea2(Family):
    name = "Krea 2"
    pipelines = ("Krea2Pipeline",)
    blocks = ("transformer_blocks",)

    def encode(self, text: str, options: Inputs) -> Embeddings:
        pipe = self.pipe
        tokens, mask = pipe.encode_prompt(prompt=text, **options)
        turn = pipe.prompt_template_encode_prefix + text + pipe.prompt_template_encode_suffix
        needed = token_count(pipe, pipe.tokenizer, turn) - pipe.prompt_template_encode_start_idx
        report_truncation(text, needed, tokens.shape[1])
        return Embeddings(tokens, mask=mask)

    def guided_rows(self, call: Call) -> list[bool]:
        return [call.repeat == 0] * len(self.prompt_embeds(call.inputs))  # a step's second call is the unconditional

    def prepare(self, call: Call, negative: Embeddings, exact: bool) -> Prepared:
        return super().prepare(call, negative.unpadded(), exact)

    def as_prompt(self, inputs: Inputs, negative: Embeddings) -> Inputs:
        tokens = negative.prompt_embeds
        return {
            "encoder_hidden_states": tokens,
            "encoder_attention_mask": None,
            "hidden_states": inputs["hidden_states"][:1, :1],
            "timestep": inputs["timestep"][:1],
            "position_ids": torch.zeros(tokens.shape[1] + 1, 3, device=tokens.device),
        }
