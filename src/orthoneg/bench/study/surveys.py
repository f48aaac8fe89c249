"""Writes blind surveys from a run. A survey is one HTML file; its key stays in the run's folder."""

import base64
import io
import secrets
from dataclasses import dataclass, field
from pathlib import Path
from random import Random
from typing import Any

from PIL import Image, ImageOps

from ...errors import OrthonegError
from ...storage.pictures import read_image
from ..dcs.folder import Folder, Item, Plan
from ..dcs.pages import PAGES

FORMAT = 1  # of keys and of answers
SCENARIOS = 20
RATED_A_METHOD = 15
SIDE = 512
RATING_CHECK = {"there": "No", "alignment": "2", "quality": "4"}


@dataclass
class Survey:
    kind: str  # "preference" or "ratings"
    name: str = field(default_factory=lambda: secrets.token_hex(6))
    shown: list[dict[str, Any]] = field(default_factory=list)  # all that a participant receives
    key: list[dict[str, Any]] = field(default_factory=list)


@dataclass
class Study:
    folder: Folder
    plan: Plan
    methods: list[str]
    random: Random

    def __post_init__(self) -> None:
        drawn = set.intersection(*(self.folder.drawn(method) for method in self.methods))
        self.items = [item for item in self.plan.items() if item.stem in drawn]
        if not self.items:
            raise OrthonegError("no scenario has a picture from every one of these methods yet", "methods")
        first = read_image(self.folder.picture(self.methods[0], self.items[0]))
        self.size = ImageOps.contain(first, (SIDE, SIDE)).size

    def blinded(self, method: str, item: Item) -> str:
        """At one size and in one format for every method, with nothing of the file's but its pixels."""
        picture = read_image(self.folder.picture(method, item))
        how = Image.Resampling.NEAREST if picture.width < 128 else Image.Resampling.LANCZOS
        picture = Image.frombytes("RGB", self.size, picture.resize(self.size, how).tobytes())
        picture.save(buffer := io.BytesIO(), "JPEG", quality=92, subsampling=0)
        return "data:image/jpeg;base64," + base64.b64encode(buffer.getvalue()).decode()

    def ask(self, survey: Survey, item: Item, methods: list[str], expected: Any = None) -> None:
        scenario = self.plan.scenario(item)
        pictures = [self.blinded(method, item) for method in methods]
        check = expected is not None
        survey.shown.append(
            {"prompt": scenario.prompt, "target": scenario.target, "pictures": pictures, "check": check}
        )
        survey.key.append({"scenario": item.scenario, "seed": item.seed, "methods": methods, "expected": expected})

    def shuffled(self, values: list[Any]) -> list[Any]:
        return self.random.sample(values, len(values))

    def preference(self) -> Survey:
        survey = Survey("preference")
        items = list({item.scenario: item for item in self.shuffled(self.items)}.values())[:SCENARIOS]
        check = self.random.randrange(len(items) // 3, len(items))
        for place, item in enumerate(items):
            if place == check:
                self.ask(survey, self.random.choice(self.items), self.shuffled(self.methods), expected=["1"])
            self.ask(survey, item, self.shuffled(self.methods))
        return survey

    def ratings(self) -> Survey:
        survey = Survey("ratings")
        chosen = self.shuffled([(m, item) for m in self.methods for item in self.shuffled(self.items)[:RATED_A_METHOD]])
        for place, (method, item) in enumerate(chosen):
            if place == len(chosen) // 2:
                self.ask(survey, self.random.choice(self.items), [self.random.choice(self.methods)], RATING_CHECK)
            self.ask(survey, item, [method])
        return survey

    def write(self, survey: Survey) -> Path:
        study = self.folder.path / "study"
        key = {"format": FORMAT, "kind": survey.kind, "questions": survey.key}
        self.folder.write_json(study / "keys" / f"{survey.name}.json", key, indent=1)
        page = PAGES.get_template("survey.html").render(
            kind=survey.kind, name=survey.name, questions=survey.shown, format=FORMAT, check=RATING_CHECK
        )
        self.folder.write(path := study / "surveys" / f"{survey.kind}-{survey.name}.html", page.encode())
        return path
