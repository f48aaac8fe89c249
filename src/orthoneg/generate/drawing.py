"""Draws one picture from settings that can be stored with it."""

from dataclasses import asdict, dataclass, replace
from importlib.metadata import version
from typing import Any

import diffusers
import numpy as np
import torch
from PIL import Image

from .. import __version__
from ..errors import OrthonegError
from ..guidance.methods import find_method
from ..guidance.settings import Settings
from ..hosts.diffusers import suppress
from .loading import Model
from .pictures import enlarged, fitted
from .request import Request


@dataclass(frozen=True)
class Drawn:
    picture: Image.Image
    settings: dict[str, Any]


def check_window(request: Request) -> None:
    """Refuse before the model loads what `suppress` would refuse after."""
    assert request.steps is not None
    try:
        Settings(find_method(request.method), request.start_step, request.end_step).window(request.steps)
    except OrthonegError as error:
        given = {"--start-step": request.start_step, "--end-step": request.end_step}
        raise OrthonegError(str(error), " and ".join(k for k, v in given.items() if v is not None)) from error


def with_defaults(model: Model, request: Request, image: Image.Image | None) -> Request:
    """Fill in all that the model or the method decides."""
    pipe, preset = model.pipe, model.preset
    side = getattr(pipe, "default_sample_size", 1024 // pipe.vae_scale_factor) * pipe.vae_scale_factor
    width = height = min(side, 1024)
    if image is not None and not preset.native_side:  # its shape, at no more than the usual area
        scale = min(1, (width * height / image.width / image.height) ** 0.5)
        width, height = (max(1, round(x * scale / preset.multiple)) * preset.multiple for x in image.size)
    request = request.for_preset(preset)
    assert request.steps is not None
    method = find_method(request.method)
    return replace(
        request,
        size=request.size or (width, height),
        strength=method.default_strength(request.steps) if request.strength is None else request.strength,
        start_step=method.default_start(request.steps) if request.start_step is None else request.start_step,
    )


def arguments(model: Model, request: Request, image: Image.Image | None) -> dict[str, Any]:
    """For the pipeline's call."""
    preset = model.preset
    assert request.size is not None
    width, height = request.size
    given = {
        "prompt": request.prompt,
        "width": width,
        "height": height,
        "num_inference_steps": request.steps,
        "max_sequence_length": preset.text_length,
        "generator": torch.Generator().manual_seed(
            request.seed
        ),  # on the CPU, so that every device gets the same noise
        "output_type": "np",
        "strength": request.denoise,
        "image": image if image is None or request.denoise is None else fitted(image, request.size),
        "max_area": width * height if "Kontext" in preset.pipeline else None,
    }
    if "Modular" not in preset.pipeline:
        given |= preset.options | {preset.guidance_argument: request.guidance}
    return {name: value for name, value in given.items() if value is not None}


def draw(model: Model, request: Request, image: Image.Image | None = None) -> Drawn:
    pipe, request = model.pipe, with_defaults(model, request, image)
    modular = "Modular" in model.preset.pipeline
    if modular and request.guidance is not None:
        pipe.update_components(guider=diffusers.ClassifierFreeGuidance(request.guidance))
    names = ("strength", "start_step", "end_step", "method", "exact")
    with suppress(pipe, request.negative, **{name: getattr(request, name) for name in names}):
        result = pipe(**arguments(model, request, image))
    pixels = (result.get("images") if modular else result.images)[0]
    if not np.isfinite(pixels).all():
        raise OrthonegError("the model overflowed and drew nothing. Use bfloat16, or a lower --strength.", "--dtype")
    picture = Image.fromarray((pixels * 255).round().astype(np.uint8))
    versions = {"orthoneg": __version__} | {name: version(name) for name in ("torch", "diffusers", "transformers")}
    settings = asdict(request) | {"text_length": model.preset.text_length} | model.record | {"versions": versions}
    return Drawn(enlarged(picture) if model.preset.native_side else picture, settings)
