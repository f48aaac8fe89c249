"""Stored run folders: format 1, and damaged records."""

import json
import shutil
from pathlib import Path

import pytest
from PIL import Image
from PIL.PngImagePlugin import PngInfo
from runs import stamps, summary, table
from saved import pixels, settings

from orthoneg.bench.dcs.plan import from_format_1

pytestmark = pytest.mark.usefixtures("cli")  # for its empty folder


def test_a_format_1_folder_opens_whole(cli):
    shutil.copytree(Path(__file__).parent / "stored" / "run-1", "run")
    assert cli("bench", "report", "run").status == 0
    assert [(name, row["suppression"], row["judged"]) for name, row in summary().items()] == [
        ("none", "0.0", "1"),
        ("orthogonal", "100.0", "1"),
    ]
    assert {row["method"]: row["preference"] for row in table("run/preference.csv")} == {
        "orthogonal": "100.0",
        "none": "0.0",
    }
    assert table("run/agreement.csv")[0].items() >= {"measure": "accuracy", "value": "1.0"}.items()


def test_a_format_1_folder_resumes_as_format_2(cli, refusal):
    shutil.copytree(Path(__file__).parent / "stored" / "run-1", "run")
    old, before = pixels("run/pictures/orthogonal/0001-1.png"), stamps("run/pictures/none")
    assert "another dtype" in refusal("bench", "run", "run", "--dtype", "bfloat16")
    Path("run/pictures/orthogonal/0001-1.png").unlink()
    assert cli("bench", "run", "run").status == 0
    assert stamps("run/pictures/none") == before
    assert abs(pixels("run/pictures/orthogonal/0001-1.png").astype(int) - old).max() <= 1
    plan = json.loads(Path("run/run.json").read_text())
    assert plan["format"] == 2
    assert plan["setup"]["model"].items() < settings("run/pictures/orthogonal/0001-1.png").items()


def test_format_1s_files_and_their_fingerprints_are_carried_over():
    stored = json.loads((Path(__file__).parent / "stored" / "run-1" / "run.json").read_text())
    stored["model"] = {"name": "/models/mine", "transformer": "/t.gguf", "loras": [["/a.safetensors", 0.5]]}
    stored["settings"] |= {"model": "mine", "transformer": "tt", "lora": [["aa", 0.5]], "quantize": "4bit"}
    plan = from_format_1(stored, Path("judgements"))
    assert plan.setup.identity() | {"fold": plan.fold} == stored["settings"]
    model = plan.setup.model
    assert (model.model, model.transformer, model.loras[0].file) == ("/models/mine", "/t.gguf", "/a.safetensors")
    assert not plan.setup.demo


@pytest.mark.parametrize("damage", ["cut", "type", "key"])
@pytest.mark.parametrize(
    ("file", "key"),
    [
        ("run.json", "seeds"),
        ("run.json", "settings"),
        ("pictures/none/0001-1.png", "seconds"),
        ("judgements/demo/none/0001-1.json", "quality"),
        ("study/keys/000000000000.json", "questions"),
        ("study/answers/synthetic-ratings.json", "answers"),
    ],
)
def test_a_damaged_record_gets_one_line_that_names_its_file(refusal, file, key, damage):
    shutil.copytree(Path(__file__).parent / "stored" / "run-1", "run")
    path = Path("run", file)
    record = settings(path) if path.suffix == ".png" else json.loads(path.read_text())
    text = json.dumps(record | {key: [[7]] if damage == "type" else {"other": 1}})
    text = json.dumps(record)[:-9] if damage == "cut" else text
    if path.suffix == ".png":
        (info := PngInfo()).add_itxt("orthoneg", text)
        Image.fromarray(pixels(path)).save(path, pnginfo=info)
    else:
        path.write_text(text)
    assert f"cannot read {path}: " in refusal("bench", "report", "run")
