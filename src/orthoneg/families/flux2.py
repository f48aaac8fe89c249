"""FLUX.2 dev and klein. Each token of padding has its own rotary position, so only neighbours can be folded."""

from dataclasses import replace
from typing import Any

from .base import APACHE, DiffusersAdapter, Encoded, Family, Inputs, Preset, Shape
from .flux1 import COMFYUI
from .tokens import counting_ids, fewer_ids, first, id_grids, own_copy, whole_length


def encode(pipe: Any, text: str, options: Inputs) -> Encoded:
    tokens, _ = pipe.encode_prompt(prompt=text, **options)
    system = getattr(pipe, "system_message", None)  # dev has one; klein has none
    # Dev's pipeline drops the mark for a picture, which its processor would refuse.
    turns = [("system", system), ("user", text.replace("[IMG]", ""))] if system else [("user", text)]
    messages = [{"role": role, "content": [{"type": "text", "text": x}] if system else x} for role, x in turns]
    extra = {} if system else {"add_generation_prompt": True, "enable_thinking": False}
    ids = own_copy(pipe.tokenizer).apply_chat_template([messages], tokenize=True, return_dict=True, **extra)
    needed, side = len(ids["input_ids"][0]), getattr(pipe.tokenizer, "tokenizer", pipe.tokenizer).padding_side
    return Encoded(
        tokens, None, [first(needed, tokens.shape[1])[:: -1 if side == "left" else 1]], needed, tokens.shape[1]
    )


def model(name: str, pipeline: str, width: int) -> Preset:
    return Preset(
        source=f"black-forest-labs/FLUX.2-{name}", pipeline=pipeline, img2img=pipeline, image_use="reference",
        steps=50, guidance=4.0, file_weights={"single_stream_modulation.lin.weight": (3 * width, width)},
    )  # fmt: skip


def klein(name: str, width: int) -> Preset:
    return model(f"klein-{name}", "Flux2KleinPipeline", width)


FAMILY = Family(
    name="FLUX.2",
    key="flux2",
    padding="kept",
    in_threes=True,
    presets={
        "flux2-klein-base": klein("base-4B", 3072),
        "flux2-klein": replace(
            klein("4B", 3072), steps=4, guidance=1.0, gigabytes=16, licence=APACHE,
            sign=lambda configs: configs.pipeline.get("is_distilled"),
        ),
        "flux2-klein-base-9b": klein("base-9B", 4096),
        "flux2-klein-9b": replace(klein("9B", 4096), steps=4, guidance=1.0),
        "flux2-dev": model("dev", "Flux2Pipeline", 6144),
    },
    shape=Shape(
        model="Flux2Transformer2DModel",
        blocks={"num_layers": 5, "num_single_layers": 20},
        text=512,
        inputs=lambda s, config: s.with_ids(config),
        config={"num_attention_heads": 24, "joint_attention_dim": 7680, "guidance_embeds": False},
    ),
    diffusers=DiffusersAdapter(
        pipelines=("Flux2Pipeline", "Flux2KleinPipeline", "Flux2KleinInpaintPipeline"),
        refused={"Flux2KleinKVPipeline": "it splits each attention into several calls around cached reference tokens"},
        encode=encode,
        sequence_length=whole_length,
        cfg_scale=None,
        as_prompt=counting_ids,
        shorter=fewer_ids,
        grids=lambda inputs: id_grids(inputs["img_ids"]),
        blocks=("transformer_blocks", "single_transformer_blocks"),
    ),
    comfyui=replace(COMFYUI, models=("Flux2",), patch=1),
)  # fmt: skip
