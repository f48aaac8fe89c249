"""`orthoneg.save`, and drawing its pictures again with the command."""

import shutil
import warnings
from pathlib import Path
from types import SimpleNamespace

import diffusers
import numpy as np
import pytest
import torch
from parts import add_lora
from saved import settings
from tiny import FAMILIES

import orthoneg
from orthoneg.families import PRESETS
from orthoneg.hosts.diffusers.pipeline import PipelineView


@pytest.fixture(scope="module")
def pipe():
    return orthoneg.load("demo")


def seeded(seed=1, **more):
    return {"generator": torch.Generator().manual_seed(seed), "num_inference_steps": 4, **more}


def draws_again(cli, image, *options):
    with warnings.catch_warnings(action="error"):
        orthoneg.save(image, "saved.png", force=True)
    said = cli("generate", "--from", "saved.png", *options).err
    return "It equals the original" in said and " was " not in said


@pytest.mark.parametrize(
    ("negative", "options"),
    [
        ("bathtub, mirror", {}),
        ("bathtub", {"strength": 0}),
        ({"bathtub": 1, "mirror": 1}, {"method": "orthogonal", "end_step": 3, "exact": True}),
        ("bathtub", {"keep": "mirror", "mask": np.array([[0.0], [1.0]]), "start_step": 1}),
        ("bathtub", {"method": orthoneg.NAG(limit=2, mix=0.5)}),
        ("bathtub", {"method": "part-t2t"}),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_saved_picture_is_drawn_again(cli, pipe, negative, options):
    with orthoneg.suppress(pipe, negative, **options):
        image = pipe("A bathroom", **seeded()).images[0]
    assert draws_again(cli, image)


@pytest.mark.parametrize("name", FAMILIES)
def test_in_each_family(cli, name):
    FAMILIES[name].save(Path("model"))
    pipe = orthoneg.load("model")
    with orthoneg.suppress(pipe, "bathtub", strength=20):
        result = pipe(
            prompt="A bathroom" if FAMILIES[name].modular else ["A bathroom"],
            width=32,
            height=32,
            **seeded(num_inference_steps=2),
        )
    assert draws_again(cli, result.images[0], "--model", "model")


def test_it_has_the_settings_that_the_command_stores(cli, pipe):
    image = orthoneg.wrap(pipe)("A bathroom", negative_prompt="bathtub, mirror", **seeded()).images[0]
    orthoneg.save(image, "python.png")
    cli("generate", "A bathroom", "-n", "bathtub, mirror", "-m", "demo", "--seed", 1, "--steps", 4, "-o", "command.png")
    python, command = settings("python.png"), settings("command.png")
    shared = python.keys() & command.keys()
    assert {key: python[key] for key in shared} == {key: command[key] for key in shared}
    assert not any(command[key] for key in command.keys() - python.keys())


def test_each_picture_of_a_batch_or_a_loop_has_its_own(cli, pipe):
    generators = [torch.Generator().manual_seed(seed) for seed in range(4)]
    with orthoneg.suppress(pipe, ["bathtub", ""]):
        images = pipe(["A bathroom", "A beach"], **seeded(generator=generators, num_images_per_prompt=2)).images
    images += pipe("A party", **seeded(9)).images
    for number, image in enumerate(images):
        orthoneg.save(image, f"{number}.png")
    stored = [tuple(settings(f"{number}.png")[key] for key in ("prompt", "negative", "seed")) for number in range(5)]
    rows = [("A bathroom", "bathtub")] * 2 + [("A beach", "")] * 2
    assert stored == [(*row, seed) for seed, row in enumerate(rows)] + [("A party", "", 9)]


@pytest.mark.parametrize("negative", ["bathtub", ""])
def test_a_pipeline_of_your_own_stores_no_path(cli, pipe, negative):
    own = diffusers.FluxPipeline.from_pretrained(PRESETS["demo"].source, dtype=torch.float32)
    size = {"width": 48, "height": 48}
    with orthoneg.suppress(own, negative):
        images = own("A bathroom", **seeded(**size)).images
    images += orthoneg.wrap(own)("A bathroom", negative_prompt=negative, **seeded(**size)).images
    assert type(own) is diffusers.FluxPipeline
    assert all(draws_again(cli, image) for image in images)
    assert "/" not in str(settings("saved.png"))


def test_what_the_settings_cannot_hold_is_named(cli, pipe):
    used = torch.Generator().manual_seed(1)
    torch.rand(1, generator=used)
    image = pipe("A bathroom", prompt_2="A beach", **seeded(generator=used)).images[0]
    with pytest.warns(orthoneg.SettingsWarning, match="lack: seed, prompt_2"):
        orthoneg.save(image, "a.png")
    assert "was drawn with: seed, prompt_2" in cli("generate", "--from", "a.png").err


def test_a_setting_past_the_commands_limit_is_named(cli, pipe):
    with orthoneg.suppress(pipe, "bathtub", strength=101):
        image = pipe("A bathroom", **seeded()).images[0]
    with pytest.warns(orthoneg.SettingsWarning, match="will not draw it again: the strength '101"):
        orthoneg.save(image, "a.png")
    assert settings("a.png")["strength"] == 101


def test_an_edited_picture_and_an_existing_file_are_refused(cli, pipe):
    image = pipe("A bathroom", **seeded()).images[0]
    with pytest.raises(orthoneg.OrthonegError, match="has no settings"):
        orthoneg.save(image.rotate(90), "a.png")
    (shrunk := pipe("A bathroom", **seeded()).images[0]).thumbnail((32, 32))
    with pytest.raises(orthoneg.OrthonegError, match="has no settings"):
        orthoneg.save(shrunk, "a.png")
    Path("a.png").write_text("precious")
    with pytest.raises(orthoneg.OrthonegError, match="exists already"):
        orthoneg.save(image, "a.png")
    assert Path("a.png").read_text() == "precious"


def test_a_relative_folder_is_stored_by_its_name_alone(cli, monkeypatch):
    shutil.copytree(PRESETS["demo"].source, "client/secret")
    own = diffusers.FluxPipeline.from_pretrained("client/secret", dtype=torch.float32)
    monkeypatch.setattr(PipelineView, "is_demo", False)
    image = orthoneg.wrap(own)("A bathroom", **seeded(width=48, height=48)).images[0]
    monkeypatch.chdir("client")
    orthoneg.save(image, "a.png")
    assert settings("a.png")["model"] == "secret"


def test_what_changed_after_loading_is_stored_or_named(cli):
    pipe = orthoneg.load("demo").to(torch.float64)
    add_lora(pipe.transformer)
    with pytest.warns(orthoneg.SettingsWarning, match="the LoRA"):
        orthoneg.save(pipe("A bathroom", **seeded()).images[0], "a.png")
    assert settings("a.png")["dtype"] == "float64"


def test_a_subclass_with_its_own_generator_and_result_still_works(cli, pipe):
    class Result(SimpleNamespace):
        def get(self):
            return self.images

    class Mine(diffusers.FluxPipeline):
        def __call__(self, prompt, generator=None):
            return Result(images=super().__call__(prompt, **seeded(generator or 1, width=48, height=48)).images)

    mine = Mine(**pipe.components)
    for given in ({"generator": 3}, {}):
        torch.manual_seed(77)
        with orthoneg.suppress(mine, "bathtub"):
            (image,) = mine("A bathroom", **given).get()
        with pytest.warns(orthoneg.SettingsWarning, match="lack: seed"):
            orthoneg.save(image, "a.png", force=True)
