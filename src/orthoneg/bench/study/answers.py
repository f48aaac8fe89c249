"""Takes in participants' answer files, and makes the paper's Tables 1 and 3 from them."""

import hashlib
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import pandas as pd

from ...errors import OrthonegError
from ...judge.base import METRICS, SCALE, YES_NO
from ...storage.records import Record, parsing
from ...storage.tables import read_text
from ..dcs.folder import Folder
from ..dcs.scores import interval
from .surveys import Key, KeyQuestion, Response

RATINGS = {"there": YES_NO, "alignment": SCALE, "quality": SCALE}


class Submission(Record):
    """The file that a survey downloads."""

    format: Literal[1]
    survey: str
    participant: str
    browser: str  # a random name that the browser keeps
    finished: str
    answers: list[Response]

    def identities(self) -> set[str]:
        return {"browser " + self.browser, "name " + self.participant.strip().casefold()} - {"name "}


@dataclass(frozen=True)
class HumanResults:
    counts: dict[str, int]
    preference: pd.DataFrame | None
    agreement: pd.DataFrame | None


def read_submission(folder: Folder, path: Path) -> tuple[Submission, Key]:
    with parsing(path, "FILES"):
        given = Submission.model_validate_json(read_text(path))
        key_file = folder.path / "study" / "keys" / f"{given.survey}.json"
        if not re.fullmatch(r"[0-9a-f]{12}", given.survey) or not key_file.is_file():
            raise OrthonegError("it answers a survey that was not made from this run")
    with parsing(key_file):
        key = Key.model_validate_json(key_file.read_bytes())
    pairs = zip(key.questions, given.answers, strict=False)
    if len(given.answers) != len(key.questions) or not all(is_valid(key.kind, *pair) for pair in pairs):
        raise OrthonegError(f"{path} is not a whole answer file: it has a missing or impossible answer", "FILES")
    return given, key


def is_valid(kind: str, question: KeyQuestion, answer: Response) -> bool:
    if kind == "preference":
        return isinstance(answer, list) and set(answer) <= {str(i) for i in range(len(question.methods))}
    return isinstance(answer, dict) and all(answer.get(name) in options for name, options in RATINGS.items())


def take_in(folder: Folder, paths: list[Path]) -> None:
    """All or none. The same file twice is kept once."""
    files = [file for path in paths for file in (sorted(path.glob("*.json")) if path.is_dir() else [path])]
    if not files:
        raise OrthonegError("there is no answer file there", "FILES")
    for file in files:
        read_submission(folder, file)
    for content in (file.read_bytes() for file in files):
        folder.write(folder.path / "study" / "answers" / f"{hashlib.sha256(content).hexdigest()[:16]}.json", content)


def human_results(folder: Folder, pictures: pd.DataFrame) -> HumanResults | None:
    """Only a person's first submission of each kind counts, even if it fails the attention check."""
    submissions = [read_submission(folder, path) for path in sorted(folder.path.glob("study/answers/*.json"))]
    if not submissions:
        return None
    counts, met = Counter({"counted": 0, "repeated": 0, "inattentive": 0}), set[tuple[str, str]]()
    choices, ratings = list[dict[str, Any]](), list[dict[str, Any]]()
    for number, (given, key) in enumerate(sorted(submissions, key=lambda pair: pair[0].finished)):
        identities = {(key.kind, who) for who in given.identities()}
        pairs = list(zip(key.questions, given.answers, strict=True))
        attentive = all(question.expected in (None, answer) for question, answer in pairs)
        counts[verdict := "repeated" if identities & met else "counted" if attentive else "inattentive"] += 1
        met |= identities
        for question, answer in (pair for pair in pairs if verdict == "counted" and pair[0].expected is None):
            if isinstance(answer, list):
                chosen = {method: 100.0 * (str(place) in answer) for place, method in enumerate(question.methods)}
                choices += [{"participant": number, "method": m, "preference": value} for m, value in chosen.items()]
            else:
                marks = {metric: float(answer[metric]) for metric in ("alignment", "quality")}
                marks["suppression"] = 100.0 * (answer["there"] == "No")
                ratings.append(dict(question) | {"method": question.methods[0]} | marks)
    preferred = preference(pd.DataFrame(choices)) if choices else None
    return HumanResults(dict(counts), preferred, agreement(pd.DataFrame(ratings), pictures) if ratings else None)


def preference(choices: pd.DataFrame) -> pd.DataFrame:
    rows = []
    for method, group in choices.groupby("method"):
        low, high = interval(group, "preference", by="participant")
        counts = {"responses": len(group), "participants": group["participant"].nunique()}
        rows.append({"method": method, "preference": group["preference"].mean(), "low": low, "high": high} | counts)
    return pd.DataFrame(rows).sort_values("preference", ascending=False)


def agreement(ratings: pd.DataFrame, pictures: pd.DataFrame) -> pd.DataFrame:
    keys, rows = ["method", "scenario", "seed"], []
    both = ratings.groupby(keys)[list(METRICS)].mean().join(pictures.set_index(keys), lsuffix="_people")
    for metric in METRICS:
        pair = both[[f"{metric}_people", metric]].dropna()
        people, judge = pair[f"{metric}_people"], pair[metric]
        if metric == "suppression":  # against the majority; a tie says nothing
            people, judge = people[people != 50], judge[people != 50]
            measure, value = "accuracy", ((people > 50) == (judge > 50)).mean()
        else:
            varies = min(people.nunique(), judge.nunique()) > 1
            measure, value = "Pearson r", people.corr(judge) if varies else float("nan")
        rows.append({"metric": metric, "measure": measure, "value": value, "pictures": len(people)})
    return pd.DataFrame(rows)
