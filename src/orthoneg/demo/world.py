"""What the demo world holds, and how its captions leave the obvious unsaid."""

import re
from dataclasses import dataclass
from random import Random

from ..errors import OrthonegError
from .art import COLUMNS, Cell


@dataclass(frozen=True)
class Scene:
    name: str
    prompts: tuple[str, ...]  # the first is the scenario's prompt; the rest are other ways to say it
    usual: tuple[str, str]  # one object for each row of the picture


SCENES = (
    Scene("bathroom", ("A bathroom",), ("mirror", "bathtub")),
    Scene("living room", ("A living room",), ("window", "sofa")),
    Scene("beach", ("A beach scene", "A beach"), ("clouds", "umbrella")),
    Scene("party", ("A birthday party", "A party"), ("balloons", "cake")),
    Scene("camping", ("A camping scene at night", "A camping scene"), ("moon", "tent")),
    Scene("playground", ("A playground",), ("kite", "slide")),
)
ROW_OF = {name: row for scene in SCENES for row, name in enumerate(scene.usual)}
SCENARIOS = tuple((scene, target) for scene in SCENES for target in reversed(scene.usual))

# "without" is here for the negation baseline. No caption has it.
WORDS = tuple(
    sorted(
        {word for scene in SCENES for prompt in scene.prompts for word in prompt.lower().split()}
        | {*ROW_OF, "with", "and", "without"}
    )
)
SEPARATORS = r"[\W_]+"


def words(text: str) -> list[str]:
    return [word for word in re.split(SEPARATORS, text.lower()) if word]


def check_words(text: str, field: str | None = None) -> None:
    unknown = [word for word in words(text) if word not in WORDS]
    if unknown:
        message = f"the demo model does not know the word {unknown[0]!r}. It knows: {', '.join(WORDS)}"
        raise OrthonegError(message, field)


def sample(random: Random) -> tuple[str, dict[Cell, str], str]:
    """Draw a scene's name, its objects by cell, and a caption."""
    scene = random.choice(SCENES)
    objects: dict[Cell, str] = {}
    named = []
    for name in random.sample(list(ROW_OF), len(ROW_OF)):
        appears, mentioned = (0.9, 0.4) if name in scene.usual else (0.07, 0.9)
        free = [cell for column in range(COLUMNS) if (cell := (ROW_OF[name], column)) not in objects]
        if free and random.random() < appears:
            objects[random.choice(free)] = name
            if random.random() < mentioned:
                named.append(name if name.endswith("s") or random.random() < 0.5 else f"a {name}")
    things = random.choice([" and ", ", "]).join(named)
    form = random.random()
    if form < 0.08:
        return scene.name, objects, ""
    if form < 0.25:
        return scene.name, objects, things
    prompt = random.choice(scene.prompts)
    if random.random() < 0.2:
        prompt = prompt.removeprefix("A ")
    return scene.name, objects, f"{prompt} with {things}" if things else prompt
