"""A run's folder. Every file in it appears whole or not at all, so a run can be killed at any moment.

run.json                                  the settings
pictures/METHOD/SCENARIO-SEED.png         with its own settings and seconds inside
judgements/JUDGE/METHOD/SCENARIO-SEED.json
"""

import json
import os
import re
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from ..errors import OrthonegError, first_line
from ..generate.files import write_whole
from ..judge import JudgeSpec
from .entries import Entry
from .scenarios import Scenario

FORMAT = 1


class Item(NamedTuple):
    scenario: int  # counted from 1
    seed: int

    @property
    def stem(self) -> str:
        return f"{self.scenario:04}-{self.seed}"


@dataclass
class Plan:
    """What run.json holds."""

    model: dict[str, Any]  # where to load it from; may change, as a folder may move
    settings: dict[str, Any]  # all that decides the pictures of every method; may not
    scenarios: list[Scenario]
    seeds: list[int]
    methods: list[Entry]
    judges: list[JudgeSpec] = field(default_factory=list)  # the last is the one that the report shows
    questions: dict[str, str] = field(default_factory=dict)
    verifier: JudgeSpec | None = None  # whom the method `verified` asks

    def items(self) -> list[Item]:
        return [Item(number, seed) for seed in self.seeds for number in range(1, len(self.scenarios) + 1)]

    def scenario(self, item: Item) -> Scenario:
        return self.scenarios[item.scenario - 1]


@dataclass(frozen=True)
class Folder:
    path: Path

    def read_plan(self) -> Plan | None:
        file = self.path / "run.json"
        if not file.is_file():
            return None
        try:
            stored = json.loads(file.read_bytes())
            if (version := stored.pop("format")) != FORMAT:
                raise ValueError(f"it has format {version!r}, and this orthoneg reads {FORMAT}. Upgrade orthoneg.")
            kinds = {"scenarios": Scenario, "methods": Entry, "judges": JudgeSpec}
            stored["verifier"] = stored.get("verifier") and JudgeSpec(**stored["verifier"])
            return Plan(**stored | {key: [kind(**one) for one in stored[key]] for key, kind in kinds.items()})
        except (AttributeError, KeyError, OSError, TypeError, ValueError) as error:
            raise OrthonegError(f"cannot read {file}: {first_line(error)}", "--out") from error

    def write_plan(self, plan: Plan) -> None:
        self.write_json(self.path / "run.json", {"format": FORMAT} | asdict(plan), indent=1)

    def write_json(self, path: Path, value: Any, indent: int | None = None) -> None:
        self.write(path, json.dumps(value, ensure_ascii=False, indent=indent).encode())

    def write(self, path: Path, content: bytes) -> None:
        write_whole(path, content, force=True, option="--out", parents=True)

    def picture(self, method: str, item: Item) -> Path:
        return self.path / "pictures" / method / f"{item.stem}.png"

    def drawn(self, method: str) -> set[str]:
        """The stems of a method's pictures."""
        folder = self.path / "pictures" / method
        return {name[:-4] for name in os.listdir(folder) if name.endswith(".png")} if folder.is_dir() else set()

    def judgements(self, judge: JudgeSpec) -> Path:
        return self.path / "judgements" / judge_folder(judge)

    def judgement(self, judge: JudgeSpec, method: str, item: Item) -> Path:
        return self.judgements(judge) / method / f"{item.stem}.json"

    def read_judgement(self, judge: JudgeSpec, method: str, item: Item) -> dict[str, Any]:
        """For each metric asked so far, the options' probabilities or else the text of an error."""
        try:
            return dict(json.loads(self.judgement(judge, method, item).read_bytes()))
        except (FileNotFoundError, TypeError, ValueError):
            return {}

    def sweep_up(self) -> None:
        """Remove the unfinished files of a run that was killed."""
        for scratch in self.path.rglob(".orthoneg-*.tmp"):
            scratch.unlink()


def judge_folder(judge: JudgeSpec) -> str:
    return re.sub(r"[^\w-]+", "_", judge.title)[:100] + ("@server" if judge.url else "")
