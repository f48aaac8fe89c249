"""A map of where the guidance acted."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image, ImageOps
from torch import Tensor

from ...errors import OrthonegError
from ...guidance.methods import Method, Parts, blended, find_method
from .pipeline import PipelineView


class Heatmap(Method):
    """A method that guides as another does, and measures the size of what that subtracts from each image token.

    heat = orthoneg.Heatmap(pipe)
    with orthoneg.suppress(pipe, "bathtub", method=heat):
        image = pipe("A bathroom").images[0]
    heat.overlay(image).save("map.png")
    """

    def __init__(self, pipe: Any, method: str | Method = "orthogonal") -> None:
        self.method = find_method(method)
        if self.method.guides_text:
            raise OrthonegError("this method guides the text, so there is nothing to map on the picture", "heatmap")
        self.token_side = PipelineView(pipe).adapter.patch * pipe.vae_scale_factor  # in pixels
        self.conditional: list[bool] = []
        self.sums: dict[int, Tensor] = {}  # of squares, by the first token of each chunk
        own = vars(Heatmap).keys() | vars(self).keys()
        vars(self).update(
            {name: getattr(self.method, name) for name in vars(Method) if name[0] != "_" and name not in own}
        )

    def begin(self, conditional: list[bool]) -> None:
        self.conditional, self.sums = conditional, {}
        self.method.begin(conditional)

    def guide_(self, parts: Parts, strengths: list[Tensor]) -> None:
        plain = blended(parts.image, parts.prompt)
        self.method.guide_(parts, strengths)
        sizes = torch.linalg.vector_norm(parts.image.out - plain, dim=(1, 3)).square()
        sizes = sizes[self.conditional] if len(sizes) == len(self.conditional) else sizes
        self.sums[parts.first] = self.sums.get(parts.first, 0) + sizes.cpu()

    def values(self, size: tuple[int, int], row: int = 0) -> NDArray[np.float32]:
        """For each token of a picture of `size`, the norm over all heads, blocks and steps of the latest call."""
        if not self.sums:
            raise OrthonegError("there is nothing to map: no guided picture has been drawn with this Heatmap")
        tokens, (width, height) = (
            torch.cat(list(self.sums.values()), 1)[row].sqrt(),
            (x // self.token_side for x in size),
        )
        if width * height > len(tokens):
            raise OrthonegError(f"a picture of {size[0]}x{size[1]} is larger than the one that was drawn")
        return tokens[: width * height].view(height, width).float().numpy()  # reference tokens come after

    def overlay(self, picture: Image.Image, row: int = 0) -> Image.Image:
        return overlay(picture, self.values(picture.size, row))


def overlay(picture: Image.Image, values: NDArray[np.float32]) -> Image.Image:
    """The picture in grey, glowing from red to yellow where the values are highest."""
    levels = (values - values.min()) / max(float(np.ptp(values)), 1e-30)
    heat = Image.fromarray((255 * levels).astype(np.uint8)).resize(picture.size, Image.Resampling.BICUBIC)
    glow = ImageOps.colorize(heat, black="#301060", mid="#e03020", white="#ffee40")
    return Image.composite(glow, picture.convert("L").convert("RGB"), heat.point(lambda level: 50 + level * 2 // 3))
