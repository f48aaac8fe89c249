"""The scenes, objects and words of the demo world."""

import re
from dataclasses import dataclass

from ..errors import OrthonegError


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
