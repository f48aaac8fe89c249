"""Reads a demo picture by matching each of its cells against all that the world can put there."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from .art import CELL, COLUMNS, ROWS, SIDE, TOP, Cell, paint
from .world import ROW_OF, SCENES

CELLS = [(row, column) for row in range(ROWS) for column in range(COLUMNS)]
THINGS = [None, *ROW_OF]
GARBLED = 12.0  # root-mean-square distance, in levels of 255, beyond which a picture shows no scene of this world


@dataclass(frozen=True)
class Reading:
    scene: str | None  # None if the picture is garbled
    objects: dict[Cell, str]
    error: float  # root-mean-square distance to the nearest clean picture

    def has(self, name: str) -> bool:
        return name in self.objects.values()


@cache
def templates() -> NDArray[np.float32]:
    """(scene, thing, y, x, colour): each scene with one thing in every cell."""
    pictures = [[paint(s.name, dict.fromkeys(CELLS, thing) if thing else {}) for thing in THINGS] for s in SCENES]
    return np.array(pictures, dtype=np.float32)


def read(picture: Image.Image) -> Reading:
    """The nearest clean picture's scene and objects. `picture` may be enlarged."""
    scene, things, error = nearest(picture, templates())
    objects = {cell: thing for cell, index in things.items() if (thing := THINGS[index])}
    return Reading(SCENES[scene].name if error <= GARBLED else None, objects, error)


def nearest(picture: Image.Image, templates: NDArray[np.float32]) -> tuple[int, dict[Cell, int], float]:
    """The index of the nearest backdrop, that of the nearest thing in each cell, and the distance."""
    pixels = np.asarray(picture.convert("RGB").resize((SIDE, SIDE), Image.Resampling.BOX), dtype=np.float32)
    differences = templates - pixels
    grid = differences[:, :, TOP : TOP + ROWS * CELL].reshape(*templates.shape[:2], ROWS, CELL, COLUMNS, 3 * CELL)
    cells = np.einsum("...rycx,...rycx->...rc", grid, grid)
    around = np.delete(differences[:, 0], np.s_[TOP : TOP + ROWS * CELL], axis=1)
    totals = np.square(around).sum((1, 2, 3)) + cells.min(1).sum((1, 2))
    scene = int(totals.argmin())
    things = {cell: int(cells[scene].argmin(0)[cell]) for cell in CELLS}
    return scene, things, float(np.sqrt(totals[scene] / pixels.size))
