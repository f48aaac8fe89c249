"""Pixel art of the demo world: sprites on backdrops, in a grid of cells."""

from collections.abc import Mapping
from functools import cache
from importlib.resources import files

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageColor, ImageDraw

Pixels = NDArray[np.uint8]
Cell = tuple[int, int]  # row, column

CELL, ROWS, COLUMNS = 16, 2, 3
SIDE = COLUMNS * CELL  # of the square picture
TOP = (SIDE - ROWS * CELL) // 2  # of the first row of cells

PALETTE = {
    ".": "#00000000", "k": "#26233a", "w": "#ffffff", "l": "#c9ced8", "g": "#737b8c", "b": "#2456d6",
    "c": "#bdeeff", "r": "#e23b3b", "m": "#96202e", "y": "#ffd83d", "o": "#f5821f", "n": "#7a4524",
    "e": "#23874b", "p": "#ff7fb2", "v": "#7d3cc8",
}  # fmt: skip

# Each backdrop is a list of rectangles: colour, then left, top, right and bottom, inclusive.
Rectangle = tuple[str, int, int, int, int]
BACKDROPS: dict[str, list[Rectangle]] = {
    "bathroom": [
        ("#7fd0c8", 0, 0, 47, 35),
        *[("#a9e4de", x, 0, x, 35) for x in range(3, 48, 8)],
        *[("#a9e4de", 0, y, 47, y) for y in range(3, 35, 8)],
        ("#4a7fa8", 0, 36, 47, 47),
        *[("#86b1cf", x + y % 8, y, x + y % 8 + 3, y + 3) for x in range(0, 48, 8) for y in (36, 40, 44)],
    ],
    "living room": [
        ("#ecd3a2", 0, 0, 47, 33),
        *[("#dfbf88", x, 0, x + 3, 33) for x in range(0, 48, 8)],
        ("#fff4dc", 0, 34, 47, 35),
        ("#b57b48", 0, 36, 47, 47),
        *[("#9c6437", 0, y, 47, y) for y in (41, 45)],
    ],
    "beach": [
        ("#63bdf5", 0, 0, 47, 23),
        ("#1a76c4", 0, 24, 47, 31),
        *[("#8fd3f7", x + y % 2 * 8, y, x + y % 2 * 8 + 4, y) for x in range(1, 48, 16) for y in (26, 29)],
        ("#ffffff", 0, 32, 47, 32),
        ("#f3dc96", 0, 33, 47, 47),
    ],
    "party": [
        ("#dcb6f0", 0, 0, 47, 35),
        *[("#ff5f9e", x + d, 0, x + 6 - d, d + 1) for x in range(0, 48, 16) for d in range(4)],
        *[("#23b5a0", x + d, 0, x + 6 - d, d + 1) for x in range(8, 48, 16) for d in range(4)],
        *[("#fff3a8", x + y % 4, y, x + y % 4, y) for x in range(2, 48, 8) for y in (9, 16, 23, 29)],
        ("#7a4aa8", 0, 36, 47, 47),
    ],
    "camping": [
        ("#18204f", 0, 0, 47, 35),
        *[("#dfe6ff", x + dx, y, x + dx, y) for x in range(0, 48, 16) for dx, y in ((3, 3), (14, 8), (9, 23))],
        *[("#12403a", x + 3 - d, 27 + 2 * d, x + 4 + d, 35) for x in range(0, 48, 8) for d in range(4)],
        ("#27613a", 0, 36, 47, 47),
    ],
    "playground": [
        ("#a5dcf7", 0, 0, 47, 35),
        *[("#fff1d0", x, 29, x + 1, 35) for x in range(1, 48, 4)],
        ("#fff1d0", 0, 31, 47, 31),
        ("#62bb4a", 0, 36, 47, 47),
    ],
}


@cache
def sprites() -> dict[str, Image.Image]:
    """Read sprites.txt: bands of named sprites side by side, one palette letter a pixel."""
    found = {}
    for band in files(__package__).joinpath("sprites.txt").read_text("ascii").split("\n\n"):
        for name, *rows in zip(*(line.split() for line in band.splitlines()), strict=True):
            rgba = [[ImageColor.getcolor(PALETTE[letter], "RGBA") for letter in row] for row in rows]
            found[name] = Image.fromarray(np.array(rgba, dtype=np.uint8))
    return found


@cache
def backdrop(scene: str) -> Image.Image:
    picture = Image.new("RGB", (SIDE, SIDE))
    for colour, *box in BACKDROPS[scene]:
        ImageDraw.Draw(picture).rectangle(box, fill=colour)
    return picture


def paint(scene: str, objects: Mapping[Cell, str]) -> Pixels:
    picture = backdrop(scene).copy()
    for (row, column), name in objects.items():
        picture.paste(sprites()[name], (column * CELL, TOP + row * CELL), sprites()[name])
    return np.array(picture)
