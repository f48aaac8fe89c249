"""Draws pictures from settings that can be stored with them."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, NamedTuple

import diffusers
import numpy as np
import torch
import transformers
from PIL import Image

from .. import __version__
from ..errors import OrthonegError
from ..families.base import Preset
from ..guidance.methods import Method
from ..guidance.settings import Settings
from ..hosts.diffusers import suppress
from ..loading.pipelines import Model
from ..storage.pictures import fitted
from .methods import attention_method, settled_strength, text_arguments
from .request import Request


class Drawn(NamedTuple):
    picture: Image.Image
    settings: dict[str, Any]


def settled(request: Request, preset: Preset) -> Request:
    """Fill in what the preset and the method decide, and refuse before the model loads what would fail after."""
    request = request.for_preset(preset)
    assert request.steps is not None
    given = {"start_step": request.start_step, "end_step": request.end_step}
    options = " and ".join(field for field, value in given.items() if value is not None)
    start = None
    if method := attention_method(request.method, preset):
        try:
            start = Settings(method, request.start_step, request.end_step).window(request.steps).start
        except OrthonegError as error:
            raise OrthonegError(str(error), options) from error
    elif options:
        raise OrthonegError(f"the method {request.method} has no window of steps", options)
    strength = settled_strength(request.method, request.strength, preset, request.steps)
    if request.concepts and request.strength != 0:
        if method is None:
            raise OrthonegError(f"the method {request.method} takes one strength at most", "strength")
        for _, own in request.concepts:
            settled_strength(request.method, own, preset, request.steps)
        strength = None
    return replace(request, strength=strength, start_step=start)


def with_defaults(model: Model, request: Request, image: Image.Image | None) -> Request:
    """Fill in all that the model or the method decides."""
    pipe, preset = model.pipe, model.preset
    side = getattr(pipe, "default_sample_size", 1024 // pipe.vae_scale_factor) * pipe.vae_scale_factor
    width = height = min(side, 1024)
    if image is not None and not preset.demo:  # its shape, at no more than the usual area
        scale = min(1, (width * height / image.width / image.height) ** 0.5)
        width, height = (max(1, round(x * scale / preset.multiple)) * preset.multiple for x in image.size)
    return replace(settled(request, preset), size=request.size or (width, height))


def arguments(model: Model, requests: Sequence[Request], image: Image.Image | None) -> dict[str, Any]:
    """For the pipeline's call."""
    preset, request = model.preset, requests[0]
    assert request.size is not None
    width, height = request.size
    # On the CPU and one a row, so that a seed's noise is the same on every device and in every batch.
    generators = [torch.Generator().manual_seed(row.seed) for row in requests]
    given = {
        "width": width,
        "height": height,
        "num_inference_steps": request.steps,
        "max_sequence_length": preset.text_length,
        "generator": generators if len(generators) > 1 else generators[0],
        "output_type": "np",
        "strength": request.denoise,
        "image": image if image is None or request.denoise is None else fitted(image, request.size),
        "max_area": width * height if preset.size_as_area else None,
    }
    if not preset.family.diffusers.modular:
        given[preset.family.diffusers.guidance] = request.guidance
    given |= text_arguments(request.method, request.strength, preset, [(row.prompt, row.negative) for row in requests])
    return {name: value for name, value in given.items() if value is not None}


def guidance(model: Model, requests: Sequence[Request], method: Method | None) -> AbstractContextManager[Any]:
    first = requests[0]
    if (method := method or attention_method(first.method, model.preset)) is None:
        return nullcontext()
    options = {name: getattr(first, name) for name in ("strength", "start_step", "end_step", "exact")}
    return suppress(model.pipe, [dict(row.concepts) or row.negative for row in requests], method=method, **options)


def versions() -> dict[str, str]:
    return {"orthoneg": __version__} | {lib.__name__: str(lib.__version__) for lib in (torch, diffusers, transformers)}


def draw_batch(
    model: Model, requests: Sequence[Request], image: Image.Image | None = None, method: Method | None = None
) -> list[Drawn]:
    """The requests may differ in their prompt, negative and seed. `method` stands in for the one that they name."""
    first = with_defaults(model, requests[0], image)
    requests = [replace(first, prompt=row.prompt, negative=row.negative, seed=row.seed) for row in requests]
    modular = model.preset.family.diffusers.modular
    if modular and first.guidance is not None:
        model.pipe.update_components(guider=diffusers.ClassifierFreeGuidance(first.guidance))
    with guidance(model, requests, method):
        result = model.pipe(**arguments(model, requests, image))
    pixels = result.get("images") if modular else result.images
    if not np.isfinite(pixels).all():
        raise OrthonegError("the model overflowed and drew nothing. Use bfloat16, or a lower `strength`.", "dtype")
    shared = {"method": Path(first.method).name, "text_length": model.preset.text_length, **model.record}
    return [
        Drawn(
            Image.fromarray((row * 255).round().astype(np.uint8)), asdict(request) | shared | {"versions": versions()}
        )
        for row, request in zip(pixels, requests, strict=True)
    ]
