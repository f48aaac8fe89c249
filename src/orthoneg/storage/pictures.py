"""Reading and saving pictures, with the record that a PNG stores."""

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Literal

from PIL import Image, ImageChops, ImageOps, ImageStat
from PIL.PngImagePlugin import PngInfo

from ..errors import OrthonegError, first_line
from .records import HashedModel, Record, parsing

KEY = "orthoneg"
ENLARGEMENT = 8
MAX_PIXELS = 64_000_000  # of a picture that is read
MASK_SIDE = 1024  # at most. That is four times the tokens on a side of the largest picture.
REDRAW = "Delete it to have it drawn again."


class PictureSettings(Record):
    """A request with every default filled in. None means that the model or the method has no such setting."""

    prompt: str
    negative: str
    seed: int
    strength: float | None  # also None where `concepts` or a sweep has several
    start_step: int | None
    end_step: int | None  # None: the guidance never ends
    method: str
    exact: bool
    steps: int
    guidance: float | None
    size: tuple[int, int]
    image: str | None
    denoise: float | None
    concepts: tuple[tuple[str, float], ...] = ()  # some pictures of format 1 lack it
    keep: tuple[str, ...] = ()
    mask: str | None = None  # the name of its file

    @property
    def negatives(self) -> dict[str, float]:
        """Each with its strength."""
        return dict(self.concepts) or {self.negative: self.strength or 0}

    @property
    def is_guided(self) -> bool:
        return bool(self.negative) and any(self.negatives.values())


@dataclass(frozen=True)
class Try:
    seed: int
    strengths: dict[str, float]  # for each negative
    present: list[str] = field(default_factory=list)  # the concepts that the judge still sees
    alignment: float | None = None
    quality: float | None = None
    error: str | None = None  # if the judge gave no answer
    kept: list[str] = field(default_factory=list)  # of the plain picture's other objects, and the texts to keep
    lost: list[str] = field(default_factory=list)

    @property
    def scores(self) -> list[float]:
        return [score for score in (self.alignment, self.quality) if score is not None]


class PictureRecord(HashedModel, PictureSettings):
    """The JSON in a PNG. A field with a default is stored only where it was set."""

    format: Literal[1]
    text_length: int | None
    versions: dict[str, str]
    layout: str | None = None
    mask_png: str | None = None  # in base 64
    image_hash: str | None = None
    unrecorded: Sequence[str] = ()  # what a call from Python used that no setting can hold
    job: str | None = None  # stands for a row of a prompt file, with the options that it was drawn with
    strengths: Sequence[float] = ()  # of a sweep
    muted: Sequence[str] = ()  # the concepts that the anchored rule all but left out
    verified: bool | None = None
    verdict: str | None = None  # of the verification, in words
    tries: Sequence[Try] = ()
    instruction: str | None = None  # for an editor
    seconds: float | None = None  # in a benchmark

    @property
    def note(self) -> str | None:
        if not self.muted or self.verified:
            return None
        return (
            f"This prompt does not lead the model to {', '.join(self.muted)}, so that got little or no guidance. "
            "If it is in the picture, name it alone and at a higher `strength`, or choose the `method` orthogonal."
        )


def open_image(path: Path, field: str | None) -> Image.Image:
    """Upright."""
    try:
        with Image.open(path) as file:
            if file.width * file.height > MAX_PIXELS:
                raise OSError(f"it has more than {MAX_PIXELS // 10**6} megapixels")
            return ImageOps.exif_transpose(file)
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise OrthonegError(f"cannot read {path}: {first_line(error)}", field) from error


def read_image(path: Path) -> Image.Image:
    """As a viewer shows it: upright, in RGB, over white."""
    image = open_image(path, "image")
    if image.mode.startswith("I"):  # 16-bit grey, which conversion would clip to white
        image = image.convert("I").point(lambda level: level * (1 / 257))
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA")).convert("RGB")


def fitted(image: Image.Image, size: tuple[int, int]) -> Image.Image:
    return ImageOps.fit(image, size, Image.Resampling.LANCZOS)


def enlarged(picture: Image.Image) -> Image.Image:
    return picture.resize((picture.width * ENLARGEMENT, picture.height * ENLARGEMENT), Image.Resampling.NEAREST)


def likeness(picture: Image.Image, original: Image.Image) -> str:
    """The original may be the demo model's picture before it was enlarged."""
    picture = picture.resize(original.size, Image.Resampling.NEAREST)
    difference = ImageChops.difference(picture, original.convert(picture.mode))
    if not difference.getbbox(alpha_only=False):
        return "It equals the original, pixel for pixel."
    return f"It differs from the original, by {fmean(ImageStat.Stat(difference).mean):.2g} of 255 on average."


def encoded_mask(mask: Image.Image) -> str:
    mask.save(buffer := io.BytesIO(), "PNG")
    return base64.b64encode(buffer.getvalue()).decode()


def decoded_mask(text: str) -> Image.Image:
    try:
        with Image.open(io.BytesIO(base64.b64decode(text)), formats=["PNG"]) as mask:
            if max(mask.size) > MASK_SIDE:
                raise ValueError("it is too large")
            return mask.convert("L")
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise OrthonegError("the mask in the picture's settings is damaged") from error


def as_png(picture: Image.Image, record: PictureRecord) -> bytes:
    info = PngInfo()
    info.add_itxt(KEY, record.model_dump_json(exclude_unset=True))
    picture.save(buffer := io.BytesIO(), "PNG", pnginfo=info, compress_level=3)
    return buffer.getvalue()


def read_record(path: Path) -> PictureRecord:
    with parsing(path, advice=REDRAW), Image.open(path) as picture:
        return PictureRecord.model_validate_json(picture.info[KEY])
