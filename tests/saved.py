"""Reading what the command wrote, and altering it."""

import json

import numpy as np
from PIL import Image
from PIL.PngImagePlugin import PngInfo


def settings(path):
    with Image.open(path) as picture:
        return json.loads(picture.text["orthoneg"])


def copy_with(path, copy, **changes):
    """A copy whose settings someone else might have written."""
    info = PngInfo()
    info.add_itxt("orthoneg", json.dumps(settings(path) | changes))
    with Image.open(path) as picture:
        picture.save(copy, pnginfo=info)
    return copy


def pixels(path):
    with Image.open(path) as picture:
        return np.array(picture.convert("RGB"))


def panels(path, count, side=384):
    """The pictures in a strip."""
    sheet = pixels(path)
    gap, top = (sheet.shape[1] - count * side) // (count + 1), (sheet.shape[0] - side) // 2
    return [sheet[top : top + side, gap + i * (side + gap) :][:, :side] for i in range(count)]
