"""The embedded model, its world and its reader."""

import random
import runpy
import socket
from pathlib import Path

import diffusers
import numpy as np
import pytest
import torch
from forking import forked
from PIL import Image

import orthoneg
from orthoneg.demo import art, world
from orthoneg.demo.reader import read
from orthoneg.families import PRESETS
from orthoneg.storage.pictures import enlarged


@pytest.fixture(scope="module")
def pipe():
    pipe = orthoneg.load("demo")
    pipe.set_progress_bar_config(disable=True)
    return pipe


def draw(pipe, prompt, seed=0, count=1):
    generator = torch.Generator().manual_seed(seed)
    options = {"num_inference_steps": PRESETS["demo"].steps, "num_images_per_prompt": count}
    return pipe(prompt, generator=generator, **options).images


def test_guidance_removes_what_the_prompt_only_implies(pipe):
    plain, guided, scenes = [], [], []
    for seed, (scene, target) in enumerate(world.SCENARIOS, 70_000):
        plain += [not read(picture).has(target) for picture in draw(pipe, scene.prompts[0], seed, 10)]
        with orthoneg.suppress(pipe, target):
            readings = [read(picture) for picture in draw(pipe, scene.prompts[0], seed, 10)]
        guided += [not reading.has(target) for reading in readings]
        scenes += [reading.scene == scene.name for reading in readings]
    assert np.mean(plain) <= 0.35
    assert np.mean(guided) >= 0.9
    assert np.mean(scenes) >= 0.98


def test_it_is_a_small_stock_pipeline_that_needs_no_network(monkeypatch):
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("used the network"))
    pipe = orthoneg.load("demo")
    assert type(pipe).__bases__ == (diffusers.FluxPipeline,)
    assert [name for name, member in vars(type(pipe)).items() if callable(member) and name[0] == "_"] == [
        "__call__",
        "__reduce__",
    ]
    assert sum(file.stat().st_size for file in Path(PRESETS["demo"].source).rglob("*") if file.is_file()) < 10e6
    with orthoneg.suppress(pipe, "bathtub"):
        picture = pipe("A bathroom", generator=torch.Generator().manual_seed(0)).images[0]
    assert picture.size == (art.SIDE, art.SIDE)
    assert read(picture).scene == "bathroom"


def test_case_and_punctuation_do_not_matter(pipe):
    assert draw(pipe, "a BATHROOM, with: a “mirror”!") == draw(pipe, "A bathroom with a mirror")


def test_an_unknown_word_is_named(pipe):
    with pytest.raises(orthoneg.OrthonegError, match=r"'castle'.*bathtub.*without"):
        draw(pipe, "A castle")
    with pytest.raises(orthoneg.OrthonegError, match="'dragon'"), orthoneg.suppress(pipe, "dragon"):
        draw(pipe, "A bathroom without a bathtub")


def test_the_reader_is_exact_and_no_caption_negates():
    sample = runpy.run_path(str(Path(__file__).parents[1] / "scripts" / "train_demo.py"))["sample"]
    generator = random.Random(0)
    for _ in range(200):
        scene, objects, caption = sample(generator)
        reading = read(enlarged(Image.fromarray(art.paint(scene, objects))))
        assert (reading.scene, reading.objects, reading.error) == (scene, objects, 0)
        assert set(world.words(caption)) <= set(world.WORDS) - {"without"}


def test_the_reader_sees_no_scene_in_noise():
    noise = np.random.default_rng(0).integers(0, 255, (48, 48, 3), dtype=np.uint8)
    assert read(Image.fromarray(noise)).scene is None


def test_the_training_script_is_seeded(tmp_path, monkeypatch):
    script = Path(__file__).parents[1] / "scripts" / "train_demo.py"
    program = f"""
import bfloat16, runpy, sys
sys.argv[1:] = [folder, "--autoencoder-steps=2", "--steps=2"]
with bfloat16.quick_products():
    runpy.run_path({str(script)!r}, run_name="__main__")
"""
    monkeypatch.setattr("sys.argv", ["train"])
    with pytest.raises(SystemExit, match=r"^0$"):
        exec(program, {"folder": str(tmp_path / "a")})
    with forked(exec, program, {"folder": str(tmp_path / "b")}) as child:
        assert child.end() == 0, child.printed("err")
    first, second = ([file.read_bytes() for file in sorted(tmp_path.glob(f"{x}/*/*.safetensors"))] for x in "ab")
    assert len(first) == 4
    assert first == second
