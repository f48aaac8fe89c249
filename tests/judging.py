"""Questions for a judge, the commands that ask one, and what those leave."""

from pathlib import Path

import pandas as pd
from PIL import Image
from runs import HASTY

from orthoneg.judge.base import question_for

PICTURE = Image.new("RGB", (8, 8))
THERE, QUALITY = (question_for(metric, "A bathroom", "bathtub") for metric in ("suppression", "quality"))
RUN = ("bench", "run", "run", "-m", "demo", "--scenarios", "one.csv", "--seeds", 1, "--methods", "none", *HASTY)
BUILD = ("bench", "build", "-m", "demo", "--candidates", "one.csv", "--out", "built.csv", "--force")
VERIFY = ("generate", "A bathroom", "-n", "bathtub", "-m", "demo", "--seed", 1, "--verify", "-o", "v.png")


def figures(folder="run"):
    return pd.read_csv(f"{folder}/summary.csv", index_col="method")


def files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
