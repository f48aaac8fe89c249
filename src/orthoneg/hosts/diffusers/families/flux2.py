"""FLUX.2 dev and klein. Their padding has positions and is attended, so all of it rides."""

import torch

from ...patching import Inputs
from ..embeddings import Embeddings
from ..family import Call, Family, padded_like_prompt
from .truncation import report_truncation


class Flux2(Family):
    name = "FLUX.2"
    pipelines = ("Flux2Pipeline", "Flux2KleinPipeline", "Flux2KleinInpaintPipeline")

    def options(self, call: Call) -> Inputs:
        return padded_like_prompt(super().options(call), self.prompt_length(call.inputs))

    def encode(self, text: str, options: Inputs) -> Embeddings:
        tokens, _ = self.pipe.encode_prompt(prompt=text, **options)
        system = getattr(self.pipe, "system_message", None)  # dev has one; klein has none
        # Dev's pipeline drops the mark for a picture, which its processor would refuse.
        turns = [("system", system), ("user", text.replace("[IMG]", ""))] if system else [("user", text)]
        messages = [{"role": role, "content": [{"type": "text", "text": x}] if system else x} for role, x in turns]
        extra = {} if system else {"add_generation_prompt": True, "enable_thinking": False}
        ids = self.pipe.tokenizer.apply_chat_template([messages], tokenize=True, return_dict=True, **extra)
        report_truncation(text, len(ids["input_ids"][0]), tokens.shape[1])
        return Embeddings(tokens)

    def as_prompt(self, inputs: Inputs, negative: Embeddings) -> Inputs:
        tokens = negative.prompt_embeds
        ids = inputs["txt_ids"].new_zeros(tokens.shape[1], 4)
        ids[:, 3] = torch.arange(len(ids))
        return {"encoder_hidden_states": tokens, "txt_ids": ids}
