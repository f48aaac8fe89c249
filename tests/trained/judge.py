"""The reader as a judge."""

from orthoneg.judge.base import Judge

from .reader import read


class WorldJudge(Judge):
    def ask(self, picture, question):
        reading = read(picture)
        answers = {
            "suppression": "Yes" if reading.has(question.subject) else "No",
            "alignment": "5" if reading.scene and reading.scene in question.subject else "1",
            "quality": "5" if reading.scene else "1",
        }
        return {answers[question.metric]: 1.0}

    def tell(self, picture, question):
        return ", ".join(thing.split()[-1] for thing in read(picture).objects.values()) or "none"
