"""A map of where the plain picture has the thing."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image, ImageOps

from ...errors import OrthonegError
from ...guidance.methods import Method, find_method
from ...guidance.methods.locating import Locating, LocatingWithoutBlank
from .pipeline import PipelineView


class Heatmap:
    """In place of a method. Each call then samples twice: without guidance for the map, and by `method`.

    heat = orthoneg.Heatmap(pipe)
    with orthoneg.suppress(pipe, "bathtub", method=heat):
        image = pipe("A bathroom").images[0]
    heat.overlay(image).save("map.png")
    """

    def __init__(self, pipe: Any, method: str | Method | None = None) -> None:
        self.method = None if method is None else find_method(method)
        self.token_side = PipelineView(pipe).adapter.patch * pipe.vae_scale_factor  # in pixels
        self.locating = Locating()

    def start(self, has_blank: bool) -> Locating:
        """The method for the unguided sampling."""
        self.locating = Locating() if has_blank else LocatingWithoutBlank()
        return self.locating

    def values(self, size: tuple[int, int], row: int = 0) -> NDArray[np.float32]:
        """For each token of a picture of `size`, from the latest call."""
        if not self.locating.sums:
            raise OrthonegError("there is nothing to map: no guided picture has been drawn with this Heatmap")
        tokens = torch.cat(list(self.locating.sums.values()), 1)[row].sqrt()
        width, height = (side // self.token_side for side in size)
        if width * height > len(tokens):
            raise OrthonegError(f"a picture of {size[0]}x{size[1]} is larger than the one that was drawn")
        return tokens[: width * height].view(height, width).float().cpu().numpy()  # reference tokens come after

    def overlay(self, picture: Image.Image, row: int = 0) -> Image.Image:
        return overlay(picture, self.values(picture.size, row))


def overlay(picture: Image.Image, values: NDArray[np.float32]) -> Image.Image:
    """The picture in grey, glowing from red to yellow where the values are highest."""
    levels = (values - values.min()) / max(float(np.ptp(values)), 1e-30)
    heat = Image.fromarray((255 * levels).astype(np.uint8)).resize(picture.size, Image.Resampling.BICUBIC)
    glow = ImageOps.colorize(heat, black="#301060", mid="#e03020", white="#ffee40")
    return Image.composite(glow, picture.convert("L").convert("RGB"), heat.point(lambda level: 50 + level * 2 // 3))
