"""Reads a picture of the test models' world, as the demo's reader does."""

from dataclasses import dataclass
from functools import cache
from itertools import product

import numpy as np

from orthoneg.demo.reader import CELLS, nearest
from orthoneg.demo.world import ROW_OF, SCENES

from .world import COLOURED, paint

THINGS = [None, *(name for name in ROW_OF if name not in COLOURED)]
THINGS += [f"{colour} {name}" for colour, name in product(("red", "blue"), COLOURED)]
BACKDROPS = list(product([scene.name for scene in SCENES], (False, True), (False, True)))  # watermark, blurry
GARBLED = 16.0  # levels of 255


@dataclass(frozen=True)
class Reading:
    scene: str | None  # None if the picture is garbled
    objects: dict[tuple[int, int], str]
    marks: set[str]  # of "watermark" and "blurry"
    error: float

    def has(self, name):
        return name in self.marks or any(name in (thing, thing.split()[-1]) for thing in self.objects.values())


@cache
def templates():
    filled = [dict.fromkeys(CELLS, thing) if thing else {} for thing in THINGS]
    return np.array([[paint(scene, cells, *marks) for cells in filled] for scene, *marks in BACKDROPS], np.float32)


def read(picture):
    backdrop, things, error = nearest(picture, templates())
    scene, *flags = BACKDROPS[backdrop]
    marks = {name for name, flag in zip(("watermark", "blurry"), flags, strict=True) if flag}
    objects = {cell: THINGS[index] for cell, index in things.items() if index}
    return Reading(scene if error <= GARBLED else None, objects, marks, error)
