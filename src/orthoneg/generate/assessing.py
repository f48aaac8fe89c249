"""What a judge says of a guided picture, beside the plain one of the same seed."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from PIL import Image

from ..families.tokens import concepts_in
from ..judge.base import Judge, Unanswered, name_objects, question_for, score
from ..judge.words import asks_for, names, read_objects
from ..storage.pictures import Try

Strengths = dict[str, float]  # for each negative

OBJECTS = 5  # the most that a judge lists


@dataclass(frozen=True)
class Assessor:
    judge: Judge
    prompt: str
    negatives: Sequence[str]
    keep: Sequence[str] = ()

    @property
    def concepts(self) -> list[str]:
        return list(dict.fromkeys(concept for text in self.negatives for concept in concepts_in(text)))

    @property
    def asked(self) -> list[str]:
        """The concepts that the prompt itself asks for."""
        return [concept for concept in self.concepts if asks_for(self.prompt, concept)]

    def ask(self, picture: Image.Image, metric: str, subject: str = "") -> float:
        return score(metric, self.judge.ask(picture, question_for(metric, self.prompt, subject)))

    def seen(self, picture: Image.Image, things: Sequence[str]) -> list[str]:
        return [thing for thing in things if not self.ask(picture, "suppression", thing)]

    def other_objects(self, picture: Image.Image) -> list[str]:
        """A list in free text may hold the target too, or things that the judge then denies seeing."""
        listed = []
        if type(self.judge).tell is not Judge.tell:
            question = name_objects(", ".join([self.prompt, *self.concepts]), OBJECTS)
            listed = read_objects(self.judge.tell(picture, question), OBJECTS) or []
        others = [x for x in listed if not any(names(x, concept) or names(concept, x) for concept in self.concepts)]
        return self.seen(picture, list(dict.fromkeys([*(x for text in self.keep for x in concepts_in(text)), *others])))

    def assess(self, picture: Image.Image, seed: int, strengths: Strengths, plain: Try | None = None) -> Try:
        """Without `plain`, this is the plain picture, and `kept` is what a guided one has to keep."""
        attempt = Try(seed, strengths)
        try:
            with self.judge.at_work():
                attempt = replace(attempt, present=self.seen(picture, self.concepts))
                if plain is None and not attempt.present:
                    return attempt
                kept = self.seen(picture, plain.kept) if plain else self.other_objects(picture)
                lost = [thing for thing in plain.kept if thing not in kept] if plain else []
                # Removing what the prompt asks for has to lower the alignment.
                alignment = None if self.asked else self.ask(picture, "alignment")
                return replace(attempt, alignment=alignment, quality=self.ask(picture, "quality"), kept=kept, lost=lost)
        except Unanswered as error:
            return replace(attempt, error=str(error))


def is_harmed(attempt: Try, plain: Try, least_score: float) -> bool:
    """By the guidance: a low score that the plain picture has too does not count."""
    scores = zip(attempt.scores, plain.scores, strict=True)
    return bool(attempt.lost) or any(now < min(before, least_score) for now, before in scores)
