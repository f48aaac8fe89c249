"""Krea 2. Its padding is masked, so a guided step computes none, of the negative or of the prompt."""

from dataclasses import replace
from typing import Any

from .base import Blocks, ComfyUIAdapter, DiffusersAdapter, Encoded, Family, Inputs, Preset, Shape
from .tokens import count, id_grids


def encode(pipe: Any, text: str, options: Inputs) -> Encoded:
    tokens, mask = pipe.encode_prompt(prompt=text, **options)
    turn = pipe.prompt_template_encode_prefix + text + pipe.prompt_template_encode_suffix
    needed = count(pipe, pipe.tokenizer, turn) - pipe.prompt_template_encode_start_idx
    return Encoded(tokens, None, mask, needed, tokens.shape[1])


def as_prompt(inputs: Inputs, tokens: Any) -> Inputs:
    return {
        "encoder_attention_mask": None,
        "hidden_states": inputs["hidden_states"][:1, :1],
        "timestep": inputs["timestep"][:1],
        "position_ids": inputs["position_ids"].new_zeros(tokens.shape[1] + 1, 3),
    }


def shorter(inputs: Inputs, prompt: Any) -> Inputs:
    positions = inputs["position_ids"][inputs["encoder_hidden_states"].shape[1] - prompt.shape.length :]
    return {"encoder_attention_mask": prompt.valid, "position_ids": positions}


def inputs(s: Any, config: Any) -> Inputs:
    positions = {"position_ids": s.ids(s.text + s.image, 3), "encoder_attention_mask": s.valid()}
    return s.common(config, config.num_text_layers, config.text_hidden_dim) | positions


def recount(arguments: Inputs, lengths: list[int]) -> Inputs:
    first_reference = arguments.get("timestep_zero_index")
    return {"timestep_zero_index": first_reference + sum(lengths)} if first_reference else {}


RAW = Preset(source="krea/Krea-2-Raw", pipeline="Krea2Pipeline", steps=28, guidance=4.5, file_kind="krea2")
TURBO = replace(
    RAW, source="krea/Krea-2-Turbo", steps=8, guidance=0.0, sign=lambda configs: configs.pipeline.get("is_distilled")
)

FAMILY = Family(
    name="Krea 2",
    key="krea2",
    padding="dropped",
    presets={"krea2": RAW, "krea2-turbo": TURBO},
    shape=Shape(
        model="Krea2Transformer2DModel",
        blocks={"num_layers": 28, "num_refiner_text_blocks": 2},
        text=512,
        inputs=inputs,
    ),
    diffusers=DiffusersAdapter(
        pipelines=("Krea2Pipeline",),
        encode=encode,
        cfg="second call",
        cfg_off=0,
        as_prompt=as_prompt,
        prompt_mask="encoder_attention_mask",
        shorter=shorter,
        grids=lambda inputs: id_grids(inputs["position_ids"][-inputs["hidden_states"].shape[1] :]),
    ),
    comfyui=ComfyUIAdapter(
        models=("Krea2",),
        networks=("SingleStreamDiT",),
        blocks=(Blocks(name="blocks", positions="freqs", recount=recount),),
        attention="comfy.ldm.krea2.model.optimized_attention_masked",
    ),
)
