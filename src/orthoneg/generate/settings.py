"""Resolves a request into complete settings, once, before the model loads."""

from dataclasses import asdict

from PIL import Image
from pydantic import InstanceOf

from ..errors import OrthonegError, within
from ..families.base import Preset
from ..guidance.methods import Method
from ..guidance.settings import Settings
from ..hosts.diffusers.concepts import parse
from ..hosts.diffusers.masks import read_mask
from ..storage.pictures import MASK_SIDE, PictureSettings, encoded_mask, fitted
from .methods import attention_method, resolve_strength
from .request import DENOISE, Request


class Resolved(PictureSettings):
    attention: InstanceOf[Method] | None  # None for a method that only changes the pipeline's arguments
    mask_picture: InstanceOf[Image.Image] | None  # as it lies over the picture
    mask_png: str | None


def resolve_request(
    request: Request, preset: Preset, image: Image.Image | None = None, mask: Image.Image | None = None
) -> Resolved:
    """Fill in what the preset and the method decide, and refuse what would fail after the model has loaded."""
    request.check_for(preset)
    name, steps = request.method or preset.method, request.steps or preset.steps
    method = attention_method(name, preset)
    if request.concepts and method is None:
        raise OrthonegError(f"the method {name} takes one strength at most", "strength")
    for _, strength in request.concepts:
        resolve_strength(name, method, strength, preset, steps)
    for field in ("keep", "mask"):
        if method is None and getattr(request, field):
            raise OrthonegError(f"the method {name} does not guide the attention, and cannot use this", field)
    if method:
        method.check_keep(request.keep)
    if method and method.anchors:
        parse(request.negative, None).split()  # refuses too long a list
    if image and preset.image_use != "start" and min(image.size) < preset.multiple:
        raise OrthonegError(f"a reference needs {preset.multiple} pixels or more on each side", "image")
    size, denoise = request.size or default_size(preset, image), resolve_denoise(request, preset, steps)
    grey = mask and grey_mask(mask)
    filled = {
        "method": name,
        "attention": method,
        "strength": None if request.concepts else resolve_strength(name, method, request.strength, preset, steps),
        "start_step": first_guided_step(request, method, steps),
        "steps": steps,
        "guidance": preset.guidance if request.guidance is None else request.guidance,
        "size": size,
        "denoise": denoise,
        "mask_picture": grey and resolve_mask(grey, image if denoise else None, size),
        "mask_png": grey and encoded_mask(grey),
    }
    return Resolved.model_validate(asdict(request) | filled)


def first_guided_step(request: Request, method: Method | None, steps: int) -> int | None:
    fields = " and ".join(field for field in ("start_step", "end_step") if getattr(request, field) is not None)
    if method is None and fields:
        raise OrthonegError(f"the method {request.method} has no window of steps", fields)
    with within(None, fields):
        return Settings(method, request.start_step, request.end_step).window(steps).start if method else None


def default_size(preset: Preset, image: Image.Image | None) -> tuple[int, int]:
    """The shape of `image`, at no more than the model's usual area."""
    if image is None or preset.demo:
        return preset.side, preset.side
    scale = min(1, (preset.side**2 / image.width / image.height) ** 0.5)
    width, height = (max(1, round(side * scale / preset.multiple)) * preset.multiple for side in image.size)
    return width, height


def grey_mask(mask: object) -> Image.Image:
    """Small enough to store in the PNG."""
    grey = Image.fromarray((255 * read_mask(mask)).round().byte().numpy())
    grey.thumbnail((MASK_SIDE, MASK_SIDE), Image.Resampling.BOX)
    return grey


def resolve_mask(grey: Image.Image, start: Image.Image | None, size: tuple[int, int]) -> Image.Image:
    """It lies over the picture to start from, and so is cropped as that is."""
    grey = fitted(grey.resize(start.size), size) if start else grey
    read_mask(grey)  # the crop may have left nothing
    return grey


def resolve_denoise(request: Request, preset: Preset, steps: int) -> float | None:
    denoise = request.denoise
    if request.image is not None and preset.image_use == "start":
        denoise = DENOISE if denoise is None else denoise
        if steps * denoise < 1:
            raise OrthonegError(f"{denoise:g} of {steps} steps is less than one step", "denoise")
    elif denoise is not None:
        reason = "this model takes `image` as a reference, and starts from noise" if request.image else "needs `image`"
        raise OrthonegError(reason, "denoise")
    return denoise
