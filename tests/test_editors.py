"""Editing models as the benchmark's baselines."""

import json
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from runs import SMALL, TWO, summary
from saved import pixels, settings
from tiny import KONTEXT_AND_QWEN_EDIT

from orthoneg.generate.editors import MODELS


@pytest.fixture(autouse=True)
def scenario_file(cli):
    Path("two.csv").write_text(TWO)


EDITOR = """
import json, sys
from PIL import Image
keys = "input", "output", "instruction"
jobs = json.load(open(sys.argv[1])) if len(sys.argv) == 2 else [dict(zip(keys, sys.argv[1:]))]
for job in jobs:
    print(job["instruction"], file=open("instructions.txt", "a"))
    Image.open(job["input"]).transpose(0).save(job["output"])
"""


@pytest.mark.parametrize("placeholders", [["{jobs}"], ["{input}", "{output}", "{instruction}"]])
def test_an_external_editor(cli, refusal, placeholders):
    Path("edit.py").write_text(EDITOR)
    Path("two.csv").write_text(TWO.replace("bathtub", "bathtub; $({a})"))
    editor = ("--editor", "mine=" + json.dumps([sys.executable, "edit.py", *placeholders]))
    assert cli(*SMALL, *editor, "--methods", "mine,mine@5").status == 0
    assert list(summary()) == ["none", "mine", "mine@5"]
    assert np.array_equal(pixels("run/pictures/mine/0001-1.png"), pixels("run/pictures/none/0001-1.png")[:, ::-1])
    assert Path("instructions.txt").read_text().splitlines()[::3] == [
        "Remove bathtub; $({a}).",
        "Edit the image to remove umbrella while preserving the original scene described by: A beach.",
    ]
    cli("generate", "A bathroom", "-n", "bathtub", "-m", "demo", *editor, "--method", "mine", "-o", "one.png")
    assert settings("one.png")["instruction"] == "Remove bathtub."
    Path("edit.py").write_text("raise SystemExit(3)")
    assert "give its command again" in refusal("bench", "edit", "run", "--methods", "mine@2")
    assert "status 3" in refusal("bench", "edit", "run", *editor, "--methods", "mine@2")


def test_a_mistyped_editor_or_judge_can_be_corrected(cli, refusal):
    Path("edit.py").write_text(EDITOR)
    assert "cannot start" in refusal(*SMALL, "--methods", "none", "--editor", 'mine=["./pyhton", "{jobs}"]')
    assert cli(*SMALL, "--editor", "mine=" + json.dumps([sys.executable, "edit.py", "{jobs}"])).status == 0
    before = summary()
    Path("empty").mkdir()
    assert "cannot load" in refusal("bench", "judge", "run", "--judge", "empty")
    assert "has not judged" in refusal("bench", "report", "run", "--judge", "empty")
    assert cli("bench", "run", "run").status == 0
    assert summary() == before
    assert before["mine"]["judged"] == "2"


@pytest.mark.parametrize("name", KONTEXT_AND_QWEN_EDIT)
def test_the_editors_in_diffusers(cli, monkeypatch, name):
    monkeypatch.setitem(MODELS, name, replace(MODELS[name], steps=2))  # they enlarge each picture to a megapixel
    KONTEXT_AND_QWEN_EDIT[name].build().save_pretrained("editor")
    Path("two.csv").write_text("prompt,target\nA bathroom,bathtub\n")
    result = cli(*SMALL, "--editor", f"{name}=editor", "--methods", name)
    assert result.status == 0, result.err
    assert pixels(f"run/pictures/{name}/0001-1.png").shape == (48, 48, 3)
    assert float(summary()[name]["seconds"]) > float(summary()["none"]["seconds"])
