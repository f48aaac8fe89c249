"""Harmless questions, which tell a judge that does not work from a picture that it will not judge."""

from collections.abc import Callable

from PIL import Image, ImageDraw

from ..errors import OrthonegError
from .base import Answer, Question, Unanswered, question_for

PROBE = question_for("suppression", "", "circle")
TEXT_PROBE = "Is a circle round? Answer Yes or No."
PROBE_SIZE = (224, 224)


def circle(colour: str, size: tuple[int, int] = PROBE_SIZE) -> Image.Image:
    picture = Image.new("RGB", size, "white")
    ImageDraw.Draw(picture).circle((size[0] / 2, size[1] / 2), min(size) / 3, colour)
    return picture


def probe(ask: Callable[[Image.Image, Question], Answer], size: tuple[int, int] = PROBE_SIZE) -> None:
    """Any one answer will do, as a filter may refuse any picture."""
    for colour in ("blue", "green", "orange"):
        try:
            ask(circle(colour, size), PROBE)
            return
        except Unanswered as error:
            cause = str(error)
    raise OrthonegError(f"the judge cannot answer a test question about a plain picture: {cause}", "judge")
