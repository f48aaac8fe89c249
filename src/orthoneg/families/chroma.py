"""Chroma. diffusers passes its mask as numbers, so padding is not masked: scores between real tokens get 1 added."""

from dataclasses import replace
from typing import Any

from .base import APACHE, DiffusersAdapter, Encoded, Family, Inputs, Preset, Shape
from .flux1 import COMFYUI
from .tokens import count, fewer_ids, id_grids, whole_length, zero_ids


def encode(pipe: Any, text: str, options: Inputs) -> Encoded:
    tokens, _, mask, *_ = pipe.encode_prompt(prompt=text, do_classifier_free_guidance=False, **options)
    return Encoded(tokens, None, mask, count(pipe, pipe.tokenizer, text), tokens.shape[1])


CHROMA = Preset(
    source="lodestones/Chroma1-HD", pipeline="ChromaPipeline", img2img="ChromaImg2ImgPipeline",
    steps=35, guidance=5.0, gigabytes=28, licence=APACHE, file_kind="chroma",
)  # fmt: skip

FAMILY = Family(
    name="Chroma",
    key="chroma",
    padding="folded",
    float16=True,
    presets={"chroma": CHROMA},
    shape=Shape(
        model="ChromaTransformer2DModel",
        blocks={"num_layers": 19, "num_single_layers": 38},
        text=512,
        inputs=lambda s, config: s.with_ids(config) | {"attention_mask": s.valid(s.image).to(s.like)},
    ),
    diffusers=DiffusersAdapter(
        pipelines=("ChromaPipeline", "ChromaImg2ImgPipeline", "ChromaInpaintPipeline"),
        encode=encode,
        sequence_length=whole_length,
        as_prompt=zero_ids,
        grids=lambda inputs: id_grids(inputs["img_ids"]),
        prompt_mask="attention_mask",
        shorter=lambda inputs, prompt: fewer_ids(inputs, prompt) | {"attention_mask": None},
        blocks=("transformer_blocks", "single_transformer_blocks"),
    ),
    comfyui=replace(COMFYUI, models=("Chroma",), networks=("Chroma",)),
)
