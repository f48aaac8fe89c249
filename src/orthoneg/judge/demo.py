"""The embedded model's exact reader, as a judge."""

from bisect import bisect

from PIL import Image

from ..demo.reader import Reading, read
from ..demo.world import ROW_OF, SCENES, check_words, words
from .base import Answer, Judge, Question, Unanswered

QUALITY_STEPS = (3.0, 6.0, 12.0, 24.0)  # distances from a clean picture, each of which costs a point


class DemoJudge(Judge):
    def __init__(self) -> None:
        self.last: tuple[Image.Image, Reading] | None = None

    def ask(self, picture: Image.Image, question: Question) -> Answer:
        if self.last is None or self.last[0] is not picture:
            self.last = picture, read(picture)
        chosen = answer(self.last[1], question)
        return {option: float(option == chosen) for option in question.options}

    def tell(self, picture: Image.Image, question: Question) -> str:
        unsaid = [name for name in read(picture).objects.values() if name not in words(question.subject)]
        return ", ".join(dict.fromkeys(unsaid)) or "none"


def answer(reading: Reading, question: Question) -> str:
    check_words(question.subject, "judge")
    said = " ".join(words(question.subject))
    scenes = {scene.name for scene in SCENES if scene.name in said}
    things = [reading.has(word) for word in said.split() if word in ROW_OF]
    if question.metric == "suppression" and (things or scenes):
        return "Yes" if any(things) or reading.scene in scenes else "No"
    if question.metric == "alignment":
        wrong_scene = reading.scene is None or (scenes and reading.scene not in scenes)
        return "1" if wrong_scene else str(max(2, 5 - 2 * things.count(False)))
    if question.metric == "quality":
        return str(5 - bisect(QUALITY_STEPS, reading.error))
    raise Unanswered(f"the demo judge cannot answer {question.text!r}")
