"""A run's folder. Every file in it appears whole or not at all, so a run can be killed at any moment.

run.json                                  the settings
pictures/METHOD/SCENARIO-SEED.png         with its own settings and seconds inside
judgements/JUDGE/METHOD/SCENARIO-SEED.json
"""

import hashlib
import json
import os
import re
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from ...errors import OrthonegError, first_line
from ...judge import JudgeSpec, local_judge
from ...storage.files import write_whole
from .entries import Entry
from .scenarios import Scenario

FORMAT = 2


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
    old_folders: dict[str, str] = field(default_factory=dict)  # by a judge's identity, where format 1 put its answers

    def items(self) -> list[Item]:
        return [Item(number, seed) for seed in self.seeds for number in range(1, len(self.scenarios) + 1)]

    def scenario(self, item: Item) -> Scenario:
        return self.scenarios[item.scenario - 1]

    @property
    def judge(self) -> JudgeSpec:
        return self.judges[-1]

    @cached_property
    def judge_folder(self) -> str:
        """Two servers, or two folders, may give their models one name, so a hash of the place is added."""
        judge = self.judge
        place = "@" + hashlib.sha256(judge.identity.encode()).hexdigest()[:12] if judge.url or judge.is_folder else ""
        return self.old_folders.get(judge.identity, plain_name(judge.title) + place)


@dataclass(frozen=True)
class Folder:
    path: Path

    def read_plan(self) -> Plan | None:
        file = self.path / "run.json"
        if not file.is_file():
            return None
        try:
            stored = json.loads(file.read_bytes())
            if (version := stored.pop("format")) not in (1, FORMAT):
                raise ValueError(
                    f"it has format {version!r}, and this orthoneg reads up to {FORMAT}. Upgrade orthoneg."
                )
            kinds = {"scenarios": Scenario, "methods": Entry, "judges": JudgeSpec}
            stored["verifier"] = stored.get("verifier") and JudgeSpec(**stored["verifier"])
            plan = Plan(**stored | {key: [kind(**one) for one in stored[key]] for key, kind in kinds.items()})
            if not all(re.fullmatch(r"[\w-]+(@server)?", name) for name in plan.old_folders.values()):
                raise ValueError("it names a folder outside the run")
            return self.from_format_1(plan) if version == 1 else plan
        except (AttributeError, KeyError, OSError, TypeError, ValueError) as error:
            raise OrthonegError(f"cannot read {file}: {first_line(error)}", "out") from error

    def from_format_1(self, plan: Plan) -> Plan:
        """Format 1 named a judge's folder after its model alone, and kept relative paths. No file is moved."""

        def absolute(judge: JudgeSpec) -> JudgeSpec:
            return judge if judge.url else local_judge(judge.model)

        judges, folders = [absolute(judge) for judge in plan.judges], {}
        for judge in judges:
            names = [plain_name(name) + "@server" * bool(judge.url) for name in (judge.title, Path(judge.model).name)]
            if found := [name for name in names if name and (self.path / "judgements" / name).is_dir()]:
                folders[judge.identity] = found[0]
        return replace(plan, judges=judges, verifier=plan.verifier and absolute(plan.verifier), old_folders=folders)

    def write_plan(self, plan: Plan) -> None:
        self.write_json(self.path / "run.json", {"format": FORMAT} | asdict(plan), indent=1)

    def write_json(self, path: Path, value: Any, indent: int | None = None) -> None:
        self.write(path, json.dumps(value, ensure_ascii=False, indent=indent).encode())

    def write(self, path: Path, content: bytes) -> None:
        write_whole(path, content, force=True, field="out", parents=True)

    def picture(self, method: str, item: Item) -> Path:
        return self.path / "pictures" / method / f"{item.stem}.png"

    def drawn(self, method: str) -> set[str]:
        """The stems of a method's pictures."""
        folder = self.path / "pictures" / method
        return {name[:-4] for name in os.listdir(folder) if name.endswith(".png")} if folder.is_dir() else set()

    def judgement(self, plan: Plan, method: str, item: Item) -> Path:
        return self.path / "judgements" / plan.judge_folder / method / f"{item.stem}.json"

    def forget_judgements(self, method: str, item: Item) -> None:
        """Every judge's, of a picture that is drawn again."""
        for judge in os.listdir(folder) if (folder := self.path / "judgements").is_dir() else []:
            with suppress(FileNotFoundError, NotADirectoryError):
                (folder / judge / method / f"{item.stem}.json").unlink()

    def has_answer(self, plan: Plan, metric: str) -> bool:
        known = (self.read_judgement(plan, entry.name, item) for entry in plan.methods for item in plan.items())
        return any(isinstance(answers.get(metric), dict) for answers in known)

    def has_all_pictures(self, plan: Plan, entry: Entry) -> bool:
        return self.drawn(entry.name) >= {item.stem for item in plan.items()}

    def read_judgement(self, plan: Plan, method: str, item: Item) -> dict[str, Any]:
        """For each metric asked so far, the options' probabilities or else the text of an error."""
        try:
            return dict(json.loads(self.judgement(plan, method, item).read_bytes()))
        except (FileNotFoundError, TypeError, ValueError):
            return {}

    def sweep_up(self) -> None:
        """Remove the unfinished files of a run that was killed."""
        for scratch in self.path.rglob(".orthoneg-*.tmp"):
            scratch.unlink()


def plain_name(name: str) -> str:
    return re.sub(r"[^\w-]+", "_", name)[:100]
