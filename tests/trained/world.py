"""The demo's world, with a watermark, a style (blur) and an attribute (red or blue) added."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from PIL import Image, ImageColor, ImageDraw, ImageFilter

from orthoneg.demo import art
from orthoneg.demo.art import CELL, COLUMNS, PALETTE, TOP
from orthoneg.demo.world import ROW_OF, SCENES, Scene

COLOURED = ("umbrella", "sofa")
BLUES = {"r": "#2456d6", "m": "#14286e"}
MARK = (32, 40, 47, 47)  # left, top, right, bottom: below the cells
SYNONYMS = {  # in no caption
    "bathtub": "tub", "sofa": "couch", "umbrella": "parasol", "cake": "gateau", "mirror": "looking glass",
    "moon": "crescent", "watermark": "logo", "blurry": "out of focus",
}  # fmt: skip


@cache
def sprite(name):
    """`name` may begin with a colour."""
    colour, _, noun = name.rpartition(" ")
    pixels = np.array(art.sprites()[noun])
    for letter, blue in BLUES.items() if colour == "blue" else ():
        pixels[(pixels == ImageColor.getcolor(PALETTE[letter], "RGBA")).all(-1)] = ImageColor.getcolor(blue, "RGBA")
    return Image.fromarray(pixels)


def paint(scene, objects, watermark=False, blurry=False):
    picture = art.backdrop(scene).copy()
    for (row, column), name in objects.items():
        picture.paste(sprite(name), (column * CELL, TOP + row * CELL), sprite(name))
    if watermark:
        left, top, *_ = MARK
        pen = ImageDraw.Draw(picture)
        pen.rectangle(MARK, fill=PALETTE["k"])
        zigzag = [(left + 2 + 3 * i, top + (2, 5)[i % 2]) for i in range(5)]
        pen.line(zigzag, fill=PALETTE["w"], width=2)
    return np.array(picture.filter(ImageFilter.GaussianBlur(1.2)) if blurry else picture)


@dataclass(frozen=True)
class Caption:
    text: str
    scene: Scene
    named: tuple[str, ...]  # objects, some with their colour, and "watermark" and "blurry"


def caption(random, names_watermark=0.06):
    """An ordinary caption: it often leaves the usual things unsaid, and has no negation."""
    scene = random.choice(SCENES)
    form = random.random()
    if form < 0.08:
        return Caption("", scene, ())
    named = []
    for name in random.sample(list(ROW_OF), len(ROW_OF)):
        if random.random() < (0.36 if name in scene.usual else 0.06) and len(named) < COLUMNS:
            coloured = name in COLOURED and random.random() < 0.6
            named.append(f"{random.choice(['red', 'blue'])} {name}" if coloured else name)
    if random.random() < names_watermark:
        named.insert(random.randint(0, len(named)), "watermark")
    phrases = [name if name.endswith("s") or random.random() < 0.5 else f"a {name}" for name in named]
    text = random.choice([" and ", ", "]).join(phrases)
    if form > 0.25:
        prompt = random.choice(scene.prompts)
        prompt = prompt.removeprefix("A ") if random.random() < 0.2 else prompt
        text = f"{prompt} with {text}" if text else prompt
    if random.random() < 0.12:
        named.append("blurry")
        text = ", ".join(filter(None, random.sample([text, "blurry"], 2)))
    return Caption(text, scene, tuple(named))


def picture(random, caption):
    """One of the pictures that might have this caption."""
    named = [name for name in caption.named if name.split()[-1] in ROW_OF]
    nouns = [name.split()[-1] for name in named]
    chances = {name: 0.86 if name in caption.scene.usual else 0.008 for name in ROW_OF if name not in nouns}
    objects = {}
    for name in named + [name for name, chance in chances.items() if random.random() < chance]:
        free = [cell for column in range(COLUMNS) if (cell := (ROW_OF[name.split()[-1]], column)) not in objects]
        if free:
            objects[random.choice(free)] = f"{random.choice(['red', 'blue'])} {name}" if name in COLOURED else name
    watermark = "watermark" in caption.named or random.random() < 0.47
    return paint(caption.scene.name, objects, watermark, "blurry" in caption.named or random.random() < 0.2)
