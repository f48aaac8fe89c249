"""Telling which model a lone file holds."""

from functools import cache

import diffusers
import pytest
import torch
from layouts import original

from orthoneg import OrthonegError
from orthoneg.loading.identify import identify

KLEIN = {"num_layers": 1, "num_single_layers": 1, "guidance_embeds": False}
SD35 = {"qk_norm": "rms_norm", "caption_projection_dim": 1536, "num_attention_heads": 24}
FULL_SIZE = {
    "dev": ("Flux", {"guidance_embeds": True}),
    "fill": ("Flux", {"guidance_embeds": True, "in_channels": 384}),
    "schnell": ("Flux", {}),
    "4b": ("Flux2", KLEIN | {"num_attention_heads": 24}),
    "9b": ("Flux2", KLEIN | {"num_attention_heads": 32}),
    "flux2": ("Flux2", {}),
    "z": ("ZImage", {}),
    "qwen": ("QwenImage", {"num_layers": 1}),
    "krea": ("Krea2", {}),
    "chroma": ("Chroma", {}),
    "large": ("SD3", SD35 | {"num_layers": 38, "num_attention_heads": 38, "pos_embed_max_size": 192}),
    "medium": ("SD3", SD35 | {"num_layers": 24, "pos_embed_max_size": 384, "dual_attention_layers": (0,)}),
}


@cache
def shapes_of(kind):
    with torch.device("meta"):
        return original(getattr(diffusers, f"{FULL_SIZE[kind][0]}Transformer2DModel")(**FULL_SIZE[kind][1]))


@pytest.mark.parametrize(
    ("kind", "file", "preset"),
    [
        ("schnell", "anything", "flux-schnell"),
        ("dev", "flux1-dev-fp8", "flux-dev"),
        ("dev", "flux1-dev-Q4_K_S", "flux-dev"),
        ("dev", "flux1-dev-kontext_fp8_scaled", "flux-kontext"),
        ("4b", "flux-2-klein-4b-fp8", "flux2-klein"),
        ("4b", "flux-2-klein-base-4b", "flux2-klein-base"),
        ("9b", "flux-2-klein-9b-nvfp4", "flux2-klein-9b"),
        ("flux2", "anything", "flux2-dev"),
        ("z", "z_image_bf16", "z-image"),
        ("z", "z-image-turbo-fp8-e4m3fn", "z-image-turbo"),
        ("qwen", "qwen_image_fp8_e4m3fn", "qwen-image"),
        ("qwen", "Qwen-Image-Edit-2509-Q4_K_M", "qwen-image-edit-plus"),
        ("krea", "krea2_turbo_fp8_scaled", "krea2-turbo"),
        ("krea", "krea2_raw_bf16", "krea2"),
        ("chroma", "anything", "chroma"),
        ("large", "sd3.5_large_turbo-Q8_0", "sd3.5-large-turbo"),
        ("large", "sd3.5_large_fp8_scaled", "sd3.5-large"),
        ("medium", "anything", "sd3.5-medium"),
    ],
)
def test_a_lone_file_is_told_by_its_shapes_and_its_published_name(kind, file, preset, tmp_path):
    assert identify(tmp_path / f"{file}.safetensors", shapes_of(kind)) == preset


@pytest.mark.parametrize(
    ("kind", "file", "message"),
    [
        ("dev", "flux1-dev-mymix", "`model` flux-dev or flux-kontext"),
        ("4b", "flux-2-klein-9b", "`model` flux2-klein-base or flux2-klein$"),
        ("z", "z_image_photo_v2", "`model` z-image or z-image-turbo"),
        ("krea", "model", "`model` krea2 or krea2-turbo"),
        ("large", "model", "`model` sd3.5-large or sd3.5-large-turbo"),
        ("qwen", "mine", "qwen-image or qwen-image-edit or qwen-image-edit-plus"),
        ("fill", "flux1-dev", "cannot tell"),
    ],
)
def test_or_else_refused_with_the_presets_that_fit(kind, file, message, tmp_path):
    with pytest.raises(OrthonegError, match=message):
        identify(tmp_path / f"{file}.safetensors", shapes_of(kind))
