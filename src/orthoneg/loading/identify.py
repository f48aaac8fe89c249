"""Tells which preset a lone file belongs to: by its shapes, and where models share those, by its published name."""

import re
from pathlib import Path

from diffusers.loaders.single_file_utils import infer_diffusers_model_type

from ..errors import OrthonegError
from .presets import PRESETS
from .weights import Weights

# For each of diffusers' kinds of checkpoint, the presets with those shapes.
KINDS = {
    "flux-dev": ["flux-dev", "flux-kontext"],
    "flux-schnell": ["flux-schnell"],
    "sd35_large": ["sd3.5-large", "sd3.5-large-turbo"],
    "sd35_medium": ["sd3.5-medium"],
    "z-image-turbo": ["z-image", "z-image-turbo"],
    "qwen-image-2.1": ["qwen-image-2.1"],
    "krea2": ["krea2", "krea2-turbo"],
    "chroma": ["chroma"],
    "flux-3-image": ["flux3-base"],
    "flux-3-image-distilled": ["flux3"],
}
FLUX2_WIDTHS = {
    3072: ["flux2-klein", "flux2-klein-base"],
    4096: ["flux2-klein-9b", "flux2-klein-base-9b"],
    6144: ["flux2-dev"],
}
FORMAT_WORDS = re.compile(
    r"b?fp?\d+(mixed)?|e\dm\d(fn)?|scaled|mixed|(nv|mx)fp\d|int8|convrot|i?q\d(_(\d|k|xs|nl|[sml]))*"
)


def presets_that_fit(shapes: Weights) -> list[str]:
    if "single_stream_modulation.lin.weight" in shapes:
        return FLUX2_WIDTHS.get(shapes["single_stream_modulation.lin.weight"].shape[1], [])
    if {"txt_norm.weight", "transformer_blocks.0.img_mod.1.weight"} <= shapes.keys():
        return ["qwen-image"]
    if "pos_embed" in shapes:  # GGUF drops its leading dimension, which diffusers counts on
        shapes = shapes | {"pos_embed": shapes["pos_embed"].reshape(1, -1, shapes["pos_embed"].shape[-1])}
    try:
        return KINDS.get(infer_diffusers_model_type(shapes), [])
    except LookupError:  # it has some of a model's marks, and lacks others
        return []


def words(name: str) -> list[str]:
    """Those that name the model, in any order and with any punctuation."""
    name = FORMAT_WORDS.sub(" ", name.lower()).replace("stable-diffusion", "sd")
    return sorted(re.findall(r"[a-z]+|\d", name))


def identify(file: Path, shapes: Weights) -> str:
    """A name counts only if it is the model's and no more: a fine-tune's may hold any word."""
    fits = presets_that_fit(shapes)
    named = [name for name in fits if words(file.stem) == words(PRESETS[name].source.partition("/")[2])]
    if len(chosen := named or fits) == 1:
        return chosen[0]
    if fits:
        problem = f"{file.name} has the shapes of {' and of '.join(fits)}, which need different settings"
    else:
        problem = f"cannot tell which model {file.name} belongs to"
    example = " or ".join(fits) or next(iter(PRESETS))
    raise OrthonegError(f"{problem}; give it as --transformer, and name the model: --model {example}", "--model")
