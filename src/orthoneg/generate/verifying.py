"""Verified removal: draw, ask a judge, and try harder until the thing is gone and the picture is still good."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import torch
from PIL import Image

from ..demo.tokenizer import DemoTokenizer
from ..errors import OrthonegError
from ..families.base import Preset
from ..families.tokens import is_blank
from ..guidance.methods import Orthogonal
from ..hosts.diffusers import suppress
from ..hosts.diffusers.api import new_session
from ..hosts.diffusers.calls import call_defaults
from ..judge import judge_for, parse_judge
from ..judge.base import Judge, Unanswered, question_for, score
from ..storage.pictures import Try, enlarged
from .jobs import Verification
from .request import LEAST_SCORE, MAX_SEED, TRIES

T = TypeVar("T")
Strengths = dict[str, float]  # for each negative

RAISE = 1.5
TRIES_A_SEED = 3
SEED_STRIDE = 1_000_003  # far apart, so that a second seed is not the first of another picture


@dataclass(frozen=True)
class Verified(Generic[T]):
    image: T  # the accepted try's, or else the best one's
    verified: bool
    chosen: Try
    tries: list[Try]


@dataclass(frozen=True)
class Verifier:
    judge: Judge
    tries: int = TRIES
    least_score: float = LEAST_SCORE

    def assess(self, picture: Image.Image, prompt: str, seed: int, strengths: Strengths) -> Try:
        def ask(metric: str, target: str = "") -> float:
            return score(metric, self.judge.ask(picture, question_for(metric, prompt, target)))

        try:
            with self.judge.at_work():
                present = [one for text in strengths for one in concepts_in(text) if not ask("suppression", one)]
                return Try(seed, strengths, present, ask("alignment"), ask("quality"))
        except Unanswered as error:
            return Try(seed, strengths, error=str(error))

    def is_intact(self, attempt: Try) -> bool:
        return min(attempt.alignment or 0, attempt.quality or 0) >= self.least_score

    def search(
        self, draw: Callable[[int, Strengths], tuple[Image.Image, T]], prompt: str, seed: int, first: Strengths
    ) -> Verified[T]:
        """`draw` gives the picture to judge, and what to keep of it."""
        results: list[tuple[Try, T]] = []
        strengths = first
        while len(results) < self.tries:
            picture, kept = draw(seed, strengths)
            attempt = self.assess(picture, prompt, seed, strengths)
            results.append((attempt, kept))
            if self.is_intact(attempt) and not attempt.present:
                return Verified(kept, True, attempt, [attempt for attempt, _ in results])
            if len(results) > 1 and attempt.error and results[-2][0].error:
                break  # more pictures would not help
            # A picture that is already degraded gets a new seed, not more strength.
            if self.is_intact(attempt) and sum(other.seed == seed for other, _ in results) < TRIES_A_SEED:
                stubborn = {text for text in strengths if set(concepts_in(text)) & set(attempt.present)}
                strengths = {text: value * RAISE if text in stubborn else value for text, value in strengths.items()}
            else:
                seed, strengths = (seed + SEED_STRIDE) % (MAX_SEED + 1), first

        def merit(result: tuple[Try, T]) -> tuple[bool, bool, int, float]:
            one = result[0]
            return self.is_intact(one), not one.error, -len(one.present), (one.alignment or 0) + (one.quality or 0)

        best, kept = max(results, key=merit)
        return Verified(kept, False, best, [attempt for attempt, _ in results])


def open_verifier(wanted: Verification, preset: Preset, device: str | None) -> Verifier:
    judge = judge_for(wanted.judge, preset.demo).open(device, takes_turns=True)
    judge.check()
    return Verifier(judge, wanted.tries, wanted.least_score)


def concepts_in(negative: str) -> list[str]:
    return [concept.strip() for concept in negative.split(",") if not is_blank(concept)]


def check_verifiable(strengths: Mapping[str, float | None], field: str | None = None) -> None:
    if not strengths or not all(concepts_in(text) and value != 0 for text, value in strengths.items()):
        raise OrthonegError("verifying needs each negative to name something, at a strength above 0", field)


def verify(
    pipe: Any,
    prompt: str,
    negative: str | Mapping[str, float],
    *,
    judge: str | Judge | None = None,
    seed: int = 0,
    strength: float | None = None,
    tries: int = TRIES,
    least_score: float = LEAST_SCORE,
    **arguments: Any,
) -> Verified[Image.Image]:
    """Draw `prompt` until a judge sees no concept of `negative` in it. `arguments` go to the pipeline.

    Check `.verified` on the result. Its picture is `suppress(pipe, .chosen.strengths)` at the seed `.chosen.seed`.
    """
    if not isinstance(negative, str | Mapping) or tries < 1 or "generator" in arguments:
        raise OrthonegError(
            "verify needs a string or a dict as negative, at least one try, and a seed, not a generator"
        )
    given: dict[str, float | None] = dict(negative) if isinstance(negative, Mapping) else {negative: None}
    new_session(pipe, given, strength)  # refuses a wrong pipeline or strength before the judge loads
    given = {text: strength if value is None else value for text, value in given.items()}
    check_verifiable(given)
    demo = isinstance(getattr(pipe, "tokenizer", None), DemoTokenizer)
    if not isinstance(judge, Judge):
        judge = (parse_judge(judge) if judge else judge_for(None, demo)).open(takes_turns=True)
    judge.check()
    steps = (call_defaults(pipe) | arguments).get("num_inference_steps", 28)  # FLUX.3's are both above 12

    def draw(seed: int, strengths: Strengths) -> tuple[Image.Image, Image.Image]:
        with suppress(pipe, strengths):
            result = pipe(prompt=prompt, generator=torch.Generator().manual_seed(seed), **arguments)
        image = (result.images if hasattr(result, "images") else result.get("images"))[0]
        return enlarged(image) if demo else image, image

    default = Orthogonal().default_strength(steps)
    first = {text: default if value is None else value for text, value in given.items()}
    return Verifier(judge, tries, least_score).search(draw, prompt, seed, first)
