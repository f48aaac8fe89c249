"""The three models of a build, one in memory at a time, with every result cached on disk."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from PIL import Image
from tqdm import tqdm

from ...generate.sampling import draw_batch
from ...generate.settings import Resolved
from ...judge import JudgeSpec
from ...judge.base import Unanswered, name_objects, question_for, score
from ...judge.language import check_writer, open_writer
from ...loading.options import LoadOptions
from ...loading.pipelines import open_model
from ...loading.placement import release_memory
from ...loading.sources import Source
from ...storage.pictures import as_png, enlarged, read_image
from ...storage.records import parsing
from ..dcs.folder import Folder

SEEDS = (0, 1, 2, 3)


@dataclass
class CachedModels:
    """A result's file is named by all that decides it, so changed settings never reuse old results."""

    folder: Folder
    source: Source
    loading: LoadOptions
    settings: Resolved  # of a plain picture
    identity: dict[str, Any]  # of the model and those settings
    judge: JudgeSpec
    llm: JudgeSpec | None
    loaded: tuple[str, Any] | None = None
    checked: bool = False
    failures: list[str] = field(default_factory=list)  # of the questions that went unanswered

    def use(self, role: str, load: Callable[[], Any]) -> Any:
        self.check()
        if self.loaded is None or self.loaded[0] != role:
            self.loaded = None
            release_memory()
            self.loaded = role, load()
        return self.loaded[1]

    def path(self, kind: str, suffix: str, *key: Any) -> Path:
        return self.folder.path / kind / (hashlib.sha256(json.dumps(key).encode()).hexdigest()[:24] + suffix)

    def cached(self, key: list[Any], compute: Callable[[], Any]) -> Any:
        """None for a question that goes unanswered, which the next run asks again."""
        if not (path := self.path("replies", ".json", *key)).is_file():
            try:
                self.folder.write(path, json.dumps({"asked": key, "reply": compute()}).encode())
            except Unanswered as error:
                self.failures.append(str(error))
                return None
        with parsing(path, advice="Delete it to have it asked again."):
            return json.loads(path.read_bytes())["reply"]

    def check(self) -> None:
        """Before the first new work, so that a finished build needs no model."""
        if not self.checked:
            self.judge.check()
            if self.llm:
                check_writer(self.llm)
            self.checked = True

    def write(self, text: str, tokens: int, seed: int | None = None) -> str | None:
        llm = self.llm
        assert llm is not None

        def ask() -> str:
            return self.use("llm", lambda: open_writer(llm, self.loading.device))(text, tokens, seed)

        return self.cached([llm.identity, text, seed], ask)

    def pictures(self, prompt: str) -> list[Path]:
        return [self.path("pictures", ".png", self.identity, prompt, seed) for seed in SEEDS]

    def draw(self, prompts: list[str]) -> None:
        size = len(SEEDS) if self.source.preset.demo else 1
        todo = [
            [(s, path) for s, path in zip(SEEDS, self.pictures(p), strict=True) if not path.is_file()] for p in prompts
        ]
        for prompt, missing in tqdm(list(zip(prompts, todo, strict=True)), "draw", disable=not any(todo)):
            for part in (missing[i : i + size] for i in range(0, len(missing), size)):
                rows = [self.settings.replace(prompt=prompt, seed=seed) for seed, _ in part]
                batch = draw_batch(self.use("model", lambda: open_model(self.source, self.loading, quiet=True)), rows)
                for (_, path), drawn in zip(part, batch, strict=True):
                    self.folder.write(path, as_png(drawn.picture, drawn.record))

    def look(self, path: Path, question: Any, how: Callable[[Any, Image.Image], Any]) -> Any:
        def ask() -> Any:
            picture = enlarged(read_image(path)) if self.source.preset.demo else read_image(path)
            return how(self.use("judge", lambda: self.judge.open(self.loading.device)), picture)

        return self.cached([self.judge.identity, path.name, question.text], ask)

    def objects(self, caption: str) -> list[str]:
        """The judge's reply for each of the caption's pictures that it answers for."""
        question = name_objects(caption)
        texts = [self.look(path, question, lambda judge, x: judge.tell(x, question)) for path in self.pictures(caption)]
        return [text for text in texts if text is not None]

    def sightings(self, prompt: str, target: str) -> list[bool]:
        """Whether the target is there, for each picture that the judge answers for."""
        question = question_for("suppression", prompt, target)
        answers = [self.look(path, question, lambda judge, x: judge.ask(x, question)) for path in self.pictures(prompt)]
        return [score("suppression", answer) == 0 for answer in answers if answer is not None]
