"""Reading, arranging and saving pictures."""

import io
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from PIL import Image, ImageDraw, ImageFont, ImageOps
from PIL.PngImagePlugin import PngInfo

from ..errors import OrthonegError, first_line

FORMAT = 1  # of the settings in a PNG
KEY = "orthoneg"
ENLARGEMENT = 8
MAX_PIXELS = 64_000_000  # of a picture that is read


def read_image(path: Path) -> Image.Image:
    """As a viewer shows it: upright, in RGB, over white."""
    try:
        with Image.open(path) as file:
            if file.width * file.height > MAX_PIXELS:
                raise OSError(f"it has more than {MAX_PIXELS // 10**6} megapixels")
            image = ImageOps.exif_transpose(file)
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise OrthonegError(f"cannot read {path}: {first_line(error)}", "image") from error
    if image.mode.startswith("I"):  # 16-bit grey, which conversion would clip to white
        image = image.convert("I").point(lambda level: level * (1 / 257))
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA")).convert("RGB")


def fitted(image: Image.Image, size: tuple[int, int]) -> Image.Image:
    return ImageOps.fit(image, size, Image.Resampling.LANCZOS)


def enlarged(picture: Image.Image) -> Image.Image:
    return picture.resize((picture.width * ENLARGEMENT, picture.height * ENLARGEMENT), Image.Resampling.NEAREST)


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


def as_png(picture: Image.Image, settings: dict[str, Any]) -> bytes:
    info = PngInfo()
    info.add_itxt(KEY, json.dumps({"format": FORMAT} | settings, ensure_ascii=False))
    picture.save(buffer := io.BytesIO(), "PNG", pnginfo=info, compress_level=3)
    return buffer.getvalue()


def read_settings(path: Path) -> dict[str, Any]:
    try:
        with Image.open(path) as picture:
            return dict(json.loads(picture.info[KEY]))
    except (KeyError, OSError, ValueError) as error:
        raise OrthonegError(f"{path} is damaged, or is not orthoneg's; delete it to have it drawn again") from error
