"""What the default does on trained weights. These samples are small; docs/results.md has large ones."""

import runpy
from functools import cache
from pathlib import Path
from random import Random

import pytest
import torch
from PIL import Image
from trained import models, reader, world
from trained.measuring import Subject, cases

subject = cache(Subject)
SEED = 500_000


def named(*names):
    marks = {name: [] if name == "demo" else pytest.mark.download for name in names}
    return pytest.mark.parametrize("name", [pytest.param(name, marks=marks[name]) for name in names])


@named("demo", "flux2", "z-image")
def test_it_finds_and_removes_only_what_was_named(name):
    measure = subject(name).measure
    assert measure(cases("target", 48, SEED), "none")[0] < 0.35
    (gone, kept), found = subject(name).mapped(cases("target", 48, SEED))
    assert (gone >= 0.95, kept >= 0.85, found >= 0.65) == (True, True, True), (gone, kept, found)
    gone, kept = measure(cases("list", 24, SEED))
    assert (gone >= 0.9, kept >= 0.75) == (True, True), (gone, kept)
    unrelated = cases("unrelated", 24, SEED)
    assert measure(unrelated)[1] >= 0.85 > measure(unrelated, "orthogonal")[1]


@named("wan")
def test_in_cross_attention_a_pasted_list_leaves_the_rest(name):
    for kind, least in (("target", 0.8), ("pasted", 0.7)):
        gone, kept = subject(name).measure(cases(kind, 24, SEED))
        assert (gone >= 0.85, kept >= least) == (True, True), (kind, gone, kept)


@named("flux2", "z-image", "wan")
def test_it_removes_a_watermark_that_no_prompt_implies(name):
    todo = cases("watermark", 24, SEED)
    assert subject(name).measure(todo, "none")[0] < 0.75
    assert min(subject(name).measure(todo, "anchored")) >= 0.9


@named("flux2")
@pytest.mark.usefixtures("quick_bfloat16")
def test_in_bfloat16_with_thinned_padding(name):
    gone, kept = Subject(name, dtype=torch.bfloat16).measure(cases("target", 24, SEED))
    assert (gone >= 0.9, kept >= 0.85) == (True, True), (gone, kept)


def test_the_reader_is_exact_and_no_caption_has_a_synonym():
    random = Random(0)
    for _ in range(200):
        caption = world.caption(random)
        reading = reader.read(Image.fromarray(world.picture(random, caption)))
        assert reading.scene == caption.scene.name
        assert all(map(reading.has, caption.named))
        assert not any(f" {synonym}" in f" {caption.text}" for synonym in [*world.SYNONYMS.values(), "without"])


def test_each_model_is_small():
    vae = sum(file.stat().st_size for file in (models.FOLDER / "vae").iterdir())
    for name in models.TRANSFORMERS:
        assert vae + sum(file.stat().st_size for file in (models.FOLDER / name).iterdir()) < 6e6


@pytest.mark.download
@pytest.mark.usefixtures("quick_bfloat16")
def test_the_training_script_runs(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1])
    monkeypatch.setattr("sys.argv", ["train", "wan", "--steps=2", "--no-compile", f"--out={tmp_path}"])
    with pytest.raises(SystemExit, match=r"^0$"):
        runpy.run_module("scripts.train_test_models", run_name="__main__")
    assert models.TRANSFORMERS["wan"].from_pretrained(tmp_path / "wan").proj_out.weight.any()
