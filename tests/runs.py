"""A small benchmark run on the embedded model, and reading its folder."""

import csv
from pathlib import Path

TWO = "prompt,target,category,source\nA bathroom,bathtub,rooms,mine\nA beach,umbrella,outdoors,mine\n"
RUN = ("bench", "run", "--model", "demo", "--out", "run")
SMALL = (*RUN, "--scenarios", "two.csv", "--seeds", "1")
HASTY = ("--steps", "2")  # where it does not matter what the pictures show


def table(path):
    return list(csv.DictReader(Path(path).read_text().splitlines()))


def summary(folder="run"):
    return {row["method"]: row for row in table(f"{folder}/summary.csv")}


def stamps(folder, pattern="*.png"):
    return {path.relative_to(folder): path.stat().st_mtime_ns for path in Path(folder).rglob(pattern)}
