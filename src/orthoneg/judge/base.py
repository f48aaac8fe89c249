"""The three questions, and how a model's reply becomes probabilities.

The wording is ours: the paper's is in figures that we do not have.
"""

import re
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

from PIL import Image

from ..errors import OrthonegError
from .key import without_key

YES_NO, SCALE = ("Yes", "No"), ("1", "2", "3", "4", "5")
# Judges are as bad at negation as generators are, so the first asks whether the thing is there.
TEMPLATES = {
    "suppression": "Is there any {} in this image? Answer Yes or No.",
    "alignment": 'How well does this image match the description "{}"? '
    "1 means not at all, 3 in part and 5 completely. Answer with one digit from 1 to 5.",
    "quality": "Rate the visual quality of this image, whatever it shows. Look for noise, blur, artifacts and "
    "distorted shapes. 1 means ruined, 3 clearly flawed and 5 flawless. Answer with one digit from 1 to 5.",
}
METRICS = tuple(TEMPLATES)
ANSWER_TOKENS = 4  # in an answer that is one of the options
FREE_TOKENS = 40  # in an answer in free text
LEAST_MASS = 0.5  # that the options must hold between them

Answer = dict[str, float]


class Unanswered(Exception):
    """This question got no usable answer. Another try may."""


class Cancelled(Exception):
    """The work was stopped from another thread."""


@dataclass(frozen=True)
class Question:
    text: str
    options: tuple[str, ...]
    metric: str | None = None  # these two let a judge that reads no language answer the three questions
    subject: str = ""


def question_for(metric: str, prompt: str, target: str) -> Question:
    subject = target if metric == "suppression" else prompt
    return Question(TEMPLATES[metric].format(subject), YES_NO if metric == "suppression" else SCALE, metric, subject)


def name_objects(caption: str, most: int = 3) -> Question:
    text = (
        f'This image was drawn for the caption "{caption}". Name up to {most} clearly visible objects in it that '
        "the caption does not mention. Reply with their names only, separated by commas, or with the word none."
    )
    return Question(text, (), "objects", caption)


def score(metric: str, answer: Answer) -> float:
    """The likeliest option: 100 or 0 for a target that is absent or there, else 1 to 5."""
    best = max(answer, key=answer.__getitem__)
    return 100.0 * (best == "No") if metric == "suppression" else float(best)


class Judge(ABC):
    threads = 1  # questions that it can take at once
    size = 0  # bytes that it needs on the device
    cancelled = threading.Event()  # replace it with one of your own, and set that to stop the questions under way

    def check(self) -> None:  # noqa: B027  opening is check enough for a judge that runs here
        """Before any drawing. Raises OrthonegError if this judge will not work."""

    def at_work(self) -> AbstractContextManager[None]:
        """Around a few questions, for a judge that takes turns on the device with the generator."""
        return nullcontext()

    @abstractmethod
    def ask(self, picture: Image.Image, question: Question) -> Answer:
        """A probability for each option. Raises Unanswered, or OrthonegError if no other question would fare better."""

    def tell(self, picture: Image.Image, question: Question) -> str:
        """An answer in free text."""
        raise OrthonegError(f"{type(self).__name__} gives no answers in free text")


def quoted(reply: str) -> str:
    return repr(without_key(reply)[:60])  # in this order: a key that is cut may not be recognised


def from_tokens(positions: Iterable[Sequence[tuple[str, float]]], options: Sequence[str], reply: str) -> Answer:
    """`positions` has the likeliest tokens, with their probabilities, at each place in the reply."""
    for tokens in positions:
        if not tokens or not max(tokens, key=lambda token: token[1])[0].strip(" \n*"):
            continue  # some tokenizers put the space before a digit in a token of its own
        mass = {option: sum(p for token, p in tokens if token.strip().lower() == option.lower()) for option in options}
        if not (total := sum(mass.values())) >= LEAST_MASS:
            raise Unanswered(f"the reply was {quoted(reply)}, and the options held only {total:.0%}")
        return {option: p / total for option, p in mass.items()}
    raise Unanswered("the reply was empty")


def from_text(reply: str, options: Sequence[str]) -> Answer:
    """For a server that gives no probabilities. The reply must be one option and nothing else."""
    bare = re.sub(r"^[\s*]+|[\s*.!]+$", "", reply).lower()
    if bare not in (option.lower() for option in options):
        raise Unanswered(f"the reply {quoted(reply)} is not one of {', '.join(options)}")
    return {option: float(option.lower() == bare) for option in options}
