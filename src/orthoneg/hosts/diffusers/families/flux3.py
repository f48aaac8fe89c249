"""FLUX.3, through its modular pipeline. Text passes five blocks of its own before it meets the image."""

from typing import Any

import torch
from torch import Tensor

from ....errors import OrthonegError
from ...patching import Inputs
from ..embeddings import Embeddings
from ..family import Call, Family
from .truncation import report_truncation, token_count


class Flux3(Family):
    name = "FLUX.3"
    pipelines = ("Flux3ModularPipeline", "Flux3DistilledModularPipeline")
    blocks = ("single_transformer_blocks",)
    always_encodes = False

    def encoder(self) -> tuple[Any, str]:
        # `pipe.blocks` is a copy; the pipeline runs `_blocks`.
        step = self.pipe._blocks.sub_blocks.get("text_encoder")
        if step is None:
            raise OrthonegError("cannot guide a FLUX.3 pipeline whose blocks have no 'text_encoder' step")
        return step, "_get_qwen3_vl_prompt_embeds"

    def options(self, call: Call) -> Inputs:
        names = ("device", "max_sequence_length", "pad_multiple", "hidden_states_layers")
        return {name: call.request[name] for name in names if name in call.request}

    def encode(self, text: str, options: Inputs) -> Embeddings:
        step, method = self.encoder()
        options = {"device": self.pipe._execution_device, "pad_multiple": step.pad_multiple} | options
        tokens = getattr(step, method)(self.pipe.text_encoder, self.pipe.tokenizer, prompt=text, **options)
        turn = self.pipe.tokenizer.apply_chat_template([{"role": "user", "content": text}], add_generation_prompt=True)
        report_truncation(text, token_count(self.pipe, self.pipe.tokenizer.tokenizer, turn), tokens.shape[1])
        return Embeddings(tokens)

    def guided_rows(self, call: Call) -> list[bool]:
        guider = getattr(self.pipe, "guider", None)
        return [guider is None or guider.is_conditional] * len(self.prompt_embeds(call.inputs))

    def varies_by_step(self) -> bool:
        return bool(self.transformer.config.flow_map)  # the distilled model modulates text by the step's target

    def as_prompt(self, inputs: Inputs, negative: Embeddings) -> Inputs:
        tokens, target = negative.prompt_embeds, inputs.get("target_timestep")
        ids = inputs["txt_ids"].new_zeros(tokens.shape[1], 4)
        ids[:, 3] = torch.arange(len(ids))
        return {
            "encoder_hidden_states": tokens,
            "txt_ids": ids,
            "hidden_states": inputs["hidden_states"][:1, :1],  # one token, as the image has blocks of its own too
            "img_ids": inputs["img_ids"][:1],
            "timestep": inputs["timestep"][:1],
            "target_timestep": None if target is None else target[:1],
            "image_cond_hidden_states": None,
            "image_cond_ids": None,
        }

    def extend(self, block_inputs: Inputs, positions: tuple[Tensor, ...]) -> None:
        super().extend(block_inputs, positions)
        block_inputs["temb_mod_context"] = block_inputs["temb_mod_context"][:, :1]  # the same for every token
