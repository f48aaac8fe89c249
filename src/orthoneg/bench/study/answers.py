"""Takes in participants' answer files, and makes the paper's Tables 1 and 3 from them."""

import hashlib
import json
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from ...errors import OrthonegError
from ...judge.base import SCALE, YES_NO
from ...storage.tables import read_text
from ..dcs.folder import Folder
from ..dcs.scores import interval
from .surveys import FORMAT

RATINGS = {"there": YES_NO, "alignment": SCALE, "quality": SCALE}


@dataclass(frozen=True)
class Submission:
    kind: str
    who: frozenset[str]  # the name given, and the browser's own random one
    finished: str
    questions: list[dict[str, Any]]  # the key's, each with its "answer"


@dataclass(frozen=True)
class HumanResults:
    counts: dict[str, int]
    preference: pd.DataFrame | None
    agreement: pd.DataFrame | None


def read_submission(folder: Folder, path: Path) -> Submission:
    try:
        given = json.loads(read_text(path))
        if given["format"] != FORMAT:
            raise OrthonegError(f"it has format {given['format']!r}, and this orthoneg reads format {FORMAT}")
        key_file = folder.path / "study" / "keys" / f"{given['survey']}.json"
        if not re.fullmatch(r"[0-9a-f]{12}", given["survey"]) or not key_file.is_file():
            raise OrthonegError("it answers a survey that was not made from this run")
        key = json.loads(key_file.read_bytes())
        questions = [q | {"answer": answer} for q, answer in zip(key["questions"], given["answers"], strict=True)]
        if not all(is_valid(key["kind"], question) for question in questions):
            raise OrthonegError("it has a missing or impossible answer")
        who = {"browser " + given["browser"], "name " + given["participant"].strip().casefold()} - {"name "}
        return Submission(key["kind"], frozenset(who), str(given["finished"]), questions)
    except OrthonegError as error:
        raise OrthonegError(f"{path}: {error}", "FILES") from error
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise OrthonegError(f"{path} is not a whole answer file, as a survey downloads it", "FILES") from error


def is_valid(kind: str, question: dict[str, Any]) -> bool:
    answer = question["answer"]
    if kind == "preference":
        return isinstance(answer, list) and set(answer) <= {str(i) for i in range(len(question["methods"]))}
    return all(answer.get(name) in options for name, options in RATINGS.items())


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
    """Only a person's first submission of each kind counts, so failing the check cannot be made good."""
    submissions = [read_submission(folder, path) for path in sorted(folder.path.glob("study/answers/*.json"))]
    if not submissions:
        return None
    counts, met, valid = Counter({"counted": 0, "repeated": 0, "inattentive": 0}), set[tuple[str, str]](), []
    for one in sorted(submissions, key=lambda submission: submission.finished):
        identities = {(one.kind, who) for who in one.who}
        attentive = all(q["answer"] == q["expected"] for q in one.questions if q["expected"] is not None)
        counts[verdict := "repeated" if identities & met else "counted" if attentive else "inattentive"] += 1
        met |= identities
        valid += [one] * (verdict == "counted")
    asked = [(number, one.kind, q) for number, one in enumerate(valid) for q in one.questions if q["expected"] is None]
    choices = [
        {"participant": number, "method": method, "preference": 100.0 * (str(place) in q["answer"])}
        for number, kind, q in asked
        if kind == "preference"
        for place, method in enumerate(q["methods"])
    ]
    ratings = [
        {"method": q["methods"][0], "scenario": q["scenario"], "seed": q["seed"]}
        | {"suppression": 100.0 * (q["answer"]["there"] == "No")}
        | {metric: float(q["answer"][metric]) for metric in ("alignment", "quality")}
        for _, kind, q in asked
        if kind == "ratings"
    ]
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
    both = ratings.groupby(keys).mean().join(pictures.set_index(keys), lsuffix="_people")
    for metric in ("suppression", "alignment", "quality"):
        pair = both[[f"{metric}_people", metric]].dropna()
        people, judge = pair[f"{metric}_people"], pair[metric]
        if metric == "suppression":  # against the majority; a tie says nothing
            people, judge = people[people != 50], judge[people != 50]
            measure, value = "accuracy", ((people > 50) == (judge > 50)).mean()
        else:
            measure, value = (
                "Pearson r",
                people.corr(judge) if min(people.nunique(), judge.nunique()) > 1 else float("nan"),
            )
        rows.append({"metric": metric, "measure": measure, "value": value, "pictures": len(people)})
    return pd.DataFrame(rows)
