"""Reading what the command wrote."""

import json

import numpy as np
from PIL import Image


def settings(path):
    with Image.open(path) as picture:
        return json.loads(picture.text["orthoneg"])


def pixels(path):
    with Image.open(path) as picture:
        return np.array(picture.convert("RGB"))


def panels(path, count, side=384):
    """The pictures in a strip."""
    sheet = pixels(path)
    gap, top = (sheet.shape[1] - count * side) // (count + 1), (sheet.shape[0] - side) // 2
    return [sheet[top : top + side, gap + i * (side + gap) :][:, :side] for i in range(count)]
