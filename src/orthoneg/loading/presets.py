"""Each model's own sampling settings, as data."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

DEMO_FOLDER = Path(__file__).parents[1] / "demo" / "model"
STABILITY = "Stability AI Community License"
APACHE = "Apache-2.0"


@dataclass(frozen=True)
class Preset:
    source: str  # a Hub id
    pipeline: str
    steps: int
    guidance: float | None  # None: the model has no such setting
    text_length: int | None = 512
    gigabytes: int | None = None  # None: ask the Hub
    licence: str | None = None
    img2img: str | None = None  # the class for --image; `pipeline` itself if that takes the picture as a reference
    guidance_argument: str = "guidance_scale"
    options: dict[str, Any] = field(default_factory=dict)  # more arguments of every call
    multiple: int = 16  # of the width and the height
    float16: bool = False  # known not to overflow in it, text encoders included
    native_side: int | None = None  # it draws only squares of this size, which are saved enlarged


def flux1(repo: str, steps: int, guidance: float | None, text_length: int, licence: str) -> Preset:
    source = f"black-forest-labs/{repo}"
    return Preset(
        source, "FluxPipeline", steps, guidance, text_length, 34, licence, "FluxImg2ImgPipeline", float16=True
    )


def sd35(repo: str, steps: int, guidance: float, gigabytes: int) -> Preset:
    source, img2img = f"stabilityai/stable-diffusion-3.5-{repo}", "StableDiffusion3Img2ImgPipeline"
    return Preset(source, "StableDiffusion3Pipeline", steps, guidance, 256, gigabytes, STABILITY, img2img, float16=True)


def with_references(source: str, pipeline: str, steps: int, guidance: float | None, **facts: Any) -> Preset:
    return Preset(f"black-forest-labs/{source}", pipeline, steps, guidance, img2img=pipeline, **facts)


# Qwen's pipelines apply CFG only when they are given a negative prompt of their own.
QWEN_CFG: dict[str, Any] = {"guidance_argument": "true_cfg_scale", "options": {"negative_prompt": " "}}
NON_COMMERCIAL = "FLUX.1 [dev] Non-Commercial License"

# Among presets of one pipeline class, the first is taken for a model that gives no sign of being another.
PRESETS = {
    "flux-dev": flux1("FLUX.1-dev", 28, 3.5, 512, NON_COMMERCIAL),
    "flux-schnell": flux1("FLUX.1-schnell", 4, None, 256, APACHE),
    "flux-kontext": with_references(
        "FLUX.1-Kontext-dev", "FluxKontextPipeline", 28, 2.5, licence=NON_COMMERCIAL, float16=True
    ),
    "sd3.5-large": sd35("large", 28, 3.5, 28),
    "sd3.5-large-turbo": sd35("large-turbo", 4, 0.0, 28),
    "sd3.5-medium": sd35("medium", 40, 4.5, 16),
    "z-image": Preset("Tongyi-MAI/Z-Image", "ZImagePipeline", 50, 5.0, img2img="ZImageImg2ImgPipeline"),
    "z-image-turbo": Preset(
        "Tongyi-MAI/Z-Image-Turbo", "ZImagePipeline", 8, 0.0, 512, 33, APACHE, "ZImageImg2ImgPipeline"
    ),
    "flux2-klein-base": with_references("FLUX.2-klein-base-4B", "Flux2KleinPipeline", 50, 4.0),
    "flux2-klein": with_references("FLUX.2-klein-4B", "Flux2KleinPipeline", 4, 1.0, gigabytes=16, licence=APACHE),
    "flux2-klein-base-9b": with_references("FLUX.2-klein-base-9B", "Flux2KleinPipeline", 50, 4.0),
    "flux2-klein-9b": with_references("FLUX.2-klein-9B", "Flux2KleinPipeline", 4, 1.0),
    "flux2-dev": with_references("FLUX.2-dev", "Flux2Pipeline", 50, 4.0),
    "qwen-image": Preset(
        "Qwen/Qwen-Image", "QwenImagePipeline", 50, 4.0, 512, 58, APACHE, "QwenImageImg2ImgPipeline", **QWEN_CFG
    ),
    "qwen-image-2.1": Preset("Qwen/Qwen-Image-2.1", "QwenImage21Pipeline", 40, 1.0, None, multiple=32, **QWEN_CFG),
    "krea2": Preset("krea/Krea-2-Raw", "Krea2Pipeline", 28, 4.5),
    "krea2-turbo": Preset("krea/Krea-2-Turbo", "Krea2Pipeline", 8, 0.0),
    "chroma": Preset(
        "lodestones/Chroma1-HD", "ChromaPipeline", 35, 5.0, 512, 28, APACHE, "ChromaImg2ImgPipeline", float16=True
    ),
    "flux3-base": with_references("flux-3-image-klein-base", "Flux3ModularPipeline", 50, 3.5, text_length=None),
    "flux3": with_references("flux-3-image-klein", "Flux3DistilledModularPipeline", 16, None, text_length=None),
    "demo": Preset(str(DEMO_FOLDER), "FluxPipeline", 12, None, None, img2img="FluxImg2ImgPipeline", native_side=48),
}
DEFAULT = "flux-schnell"


def preset_for(
    name: str, index: dict[str, Any], transformer: dict[str, Any], scheduler: dict[str, Any]
) -> Preset | None:
    """The nearest preset to a model of any name, from its index and its components' configuration."""
    pipeline = index.get("_class_name")
    kin = {key: preset for key, preset in PRESETS.items() if pipeline in (preset.pipeline, preset.img2img)}
    turbo = "turbo" in f"{name} {Path(index.get('_name_or_path', '')).name}".lower()
    signs = {
        "demo": "DemoTokenizer" in str(index.get("tokenizer")),
        "flux-schnell": not transformer.get("guidance_embeds"),
        "sd3.5-large-turbo": turbo,
        "sd3.5-medium": transformer.get("dual_attention_layers"),
        "z-image-turbo": turbo or scheduler.get("shift") == 3,  # the base model has 6
        "flux2-klein": index.get("is_distilled"),
        "krea2-turbo": index.get("is_distilled"),
    }
    return next((kin[key] for key in [*(key for key, sign in signs.items() if sign), *kin] if key in kin), None)
