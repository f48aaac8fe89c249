"""Stable Diffusion 3 and 3.5. Equation 9 sums only the keys up to each encoder's end token (paper, 0.C.1)."""

from dataclasses import replace
from typing import Any

from .base import Blocks, ComfyUIAdapter, DiffusersAdapter, Encoded, Family, Inputs, Preset, Shape
from .tokens import count, first, latent_grid


def up_to_ends(pipe: Any, clip_l: str, clip_g: str, t5: str, length: int) -> list[bool]:
    """The two CLIPs share the first tokens, and T5 has the rest. Without a T5 those are all padding."""
    clip, split = (
        max(count(pipe, pipe.tokenizer, clip_l), count(pipe, pipe.tokenizer_2, clip_g)),
        pipe.tokenizer_max_length,
    )
    return first(clip, split) + first(count(pipe, pipe.tokenizer_3, t5) if pipe.text_encoder_3 else 0, length - split)


def prompt_ends(pipe: Any, request: Inputs, length: int) -> list[list[bool]]:
    given = [request.get(name) or request["prompt"] for name in ("prompt", "prompt_2", "prompt_3")]
    rows = zip(*([texts] if isinstance(texts, str) else texts for texts in given), strict=True)
    return [up_to_ends(pipe, clip_l, clip_g, t5, length) for clip_l, clip_g, t5 in rows]


def encode(pipe: Any, text: str, options: Inputs) -> Encoded:
    tokens, _, pooled, _ = pipe.encode_prompt(text, None, None, do_classifier_free_guidance=False, **options)
    length, split = tokens.shape[1], pipe.tokenizer_max_length
    tokenizer, limit = (pipe.tokenizer_3, length - split) if pipe.text_encoder_3 else (pipe.tokenizer, split)
    return Encoded(tokens, pooled, [up_to_ends(pipe, text, text, text, length)], count(pipe, tokenizer, text), limit)


def inputs(s: Any, config: Any) -> Inputs:
    latents = s.random(s.rows, config.in_channels, 2 * s.height, 2 * s.width)
    return s.common(config, config.joint_attention_dim) | s.pooled(config) | {"hidden_states": latents}


LARGE = Preset(
    source="stabilityai/stable-diffusion-3.5-large", pipeline="StableDiffusion3Pipeline",
    img2img="StableDiffusion3Img2ImgPipeline", steps=28, guidance=3.5, text_length=256,
    gigabytes=28, licence="Stability AI Community License", file_kind="sd35_large",
)  # fmt: skip
TURBO = replace(
    LARGE, source=f"{LARGE.source}-turbo", steps=4, guidance=0.0, sign=lambda configs: "turbo" in configs.name.lower()
)
MEDIUM = replace(
    LARGE, source="stabilityai/stable-diffusion-3.5-medium", steps=40, guidance=4.5, gigabytes=16,
    file_kind="sd35_medium", sign=lambda configs: configs.transformer.get("dual_attention_layers"),
)  # fmt: skip
PAG = "its perturbed attention replaces the joint attention"

FAMILY = Family(
    name="SD3 and SD3.5",
    key="sd3.5",
    method="orthogonal",
    padding="folded",
    end_tokens=True,
    float16=True,
    cfg_baseline=7.0,
    nag_baseline={"norm": 1, "mix": 0.125},
    presets={"sd3.5-large": LARGE, "sd3.5-medium": MEDIUM, "sd3.5-large-turbo": TURBO},
    shape=Shape(
        model="SD3Transformer2DModel",
        blocks={"num_layers": 38},
        text=333,
        clip_tokens=77,
        inputs=inputs,
        config={
            "num_attention_heads": 38,
            "caption_projection_dim": 2432,
            "pos_embed_max_size": 192,
            "qk_norm": "rms_norm",
        },
    ),
    diffusers=DiffusersAdapter(
        pipelines=tuple(f"StableDiffusion3{kind}Pipeline" for kind in ("", "Img2Img", "Inpaint", "ControlNet")),
        refused={"StableDiffusion3PAGPipeline": PAG, "StableDiffusion3PAGImg2ImgPipeline": PAG},
        optional=("text_encoder_3", "tokenizer_3"),
        encode=encode,
        sequence_length=lambda pipe, tokens: tokens - pipe.tokenizer_max_length,
        encoder_sees_padding=True,
        prompt_ends=prompt_ends,
        cfg="first half",
        shorter=lambda inputs, prompt: {},
        text_first=False,
        rotary=None,
        grids=lambda inputs: latent_grid(inputs["hidden_states"], 2),
        text_norms={"transformer_blocks": "norm1_context"},
    ),
    comfyui=ComfyUIAdapter(
        models=("SD3",),
        networks=("OpenAISignatureMMDITWrapper",),
        blocks=(Blocks(name="joint_blocks", text="context", image="x", output=0, positional=("context", "x")),),
        attention="comfy.ldm.modules.diffusionmodules.mmdit.optimized_attention",
        pooled_embedder="y_embedder",
        modulators=lambda network: [(block.context_block.adaLN_modulation,) * 2 for block in network.joint_blocks],
    ),
)
