"""Pictures for people to look at: a labelled strip, and a map over its picture."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont, ImageOps


def strip(pictures: Sequence[Image.Image], labels: Sequence[str], title: str) -> Image.Image:
    """Pictures of one size side by side, under a title, each above its label."""
    width, height = pictures[0].size
    font = ImageFont.load_default(max(12, width // 18))
    band, gap = max(24, width // 9), max(2, width // 48)
    sheet = Image.new("RGB", (len(pictures) * (width + gap) + gap, height + 2 * band), "white")
    canvas = ImageDraw.Draw(sheet)

    def write(text: str, x: float, y: float, room: int) -> None:
        text = " ".join(text.split())[:300]
        while len(text) > 4 and canvas.textlength(text, font) > room:
            text = text[:-4] + "..."
        canvas.text((x, y), text, "black", font, anchor="mm")

    write(title, sheet.width / 2, band / 2, sheet.width - 2 * gap)
    for index, (picture, label) in enumerate(zip(pictures, labels, strict=True)):
        left = gap + index * (width + gap)
        sheet.paste(picture, (left, band))
        write(label, left + width / 2, height + 1.5 * band, width)
    return sheet


def overlay(picture: Image.Image, values: NDArray[np.float32]) -> Image.Image:
    """The picture in grey, glowing from red to yellow where the values are highest."""
    levels = (values - values.min()) / max(float(np.ptp(values)), 1e-30)
    heat = Image.fromarray((255 * levels).astype(np.uint8)).resize(picture.size, Image.Resampling.BICUBIC)
    glow = ImageOps.colorize(heat, black="#301060", mid="#e03020", white="#ffee40")
    return Image.composite(glow, picture.convert("L").convert("RGB"), heat.point(lambda level: 50 + level * 2 // 3))
