"""The `mask` argument: from a picture, an array or a tensor to levels from 0 to 1."""

from typing import Any

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor

from ...errors import OrthonegError

TINT = 0.25  # the most by which a grey pixel's colours may differ. A screenshot or a JPEG has a little.


def picture_levels(picture: Image.Image) -> Tensor:
    """Upright, and black where it is transparent."""
    picture = ImageOps.exif_transpose(picture)
    if picture.mode.startswith(("I", "F")):
        return array_levels(np.array(picture))
    pixels = torch.from_numpy(np.array(picture.convert("RGBA"))) / 255
    least, most = (pixels[..., :3] * pixels[..., 3:]).aminmax(dim=-1)
    if (most - least).max() > TINT:
        raise OrthonegError("the mask has colours. Paint it white where the negative should act, on black", "mask")
    return most


def array_levels(array: Any) -> Tensor:
    values = array.detach().cpu() if isinstance(array, Tensor) else torch.from_numpy(array.copy())
    if values.ndim == 3 and values.shape[2] in (3, 4) and values.dtype == torch.uint8:
        return picture_levels(Image.fromarray(values.numpy()))
    if values.ndim > 2:
        values = values.squeeze()
    if values.ndim != 2 or not values.numel():
        raise OrthonegError(f"mask must have the shape (height, width), not {tuple(array.shape)}", "mask")
    levels = values.float()
    if values.is_floating_point() or levels.max() <= 1:
        return levels
    return levels / (65535 if values.dtype == torch.uint16 else 255)


def read_mask(mask: object) -> Tensor:
    """(height, width), from 0 to 1."""
    if not isinstance(mask, Image.Image | np.ndarray | Tensor):
        raise OrthonegError(f"mask must be a PIL picture, an array or a tensor, not {type(mask).__name__}", "mask")
    levels = picture_levels(mask) if isinstance(mask, Image.Image) else array_levels(mask)
    if not 0 <= levels.min() <= levels.max() <= 1:
        raise OrthonegError("mask must hold floats from 0 to 1, or whole numbers from 0 to 255", "mask")
    if not levels.any():
        message = "the mask is black or transparent everywhere, so the negative would do nothing. It acts on white"
        raise OrthonegError(message, "mask")
    return levels
