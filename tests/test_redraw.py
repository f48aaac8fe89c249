"""`orthoneg generate --from`, on the embedded model."""

import shutil
import socket
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file, save_file
from saved import copy_with, pixels, settings

from orthoneg.demo import art
from orthoneg.families import PRESETS
from orthoneg.generate import runner

STORED = Path(__file__).parent / "stored"
BATHROOM = ("A bathroom", "-m", "demo", "--steps", 4, "-o", "old.png")
SAME = "It equals the original, pixel for pixel."
METHOD = """
from pathlib import Path
import orthoneg
Path("ran").touch()
class Mine(orthoneg.Orthogonal): pass
"""


def picture_with(**changes):
    return copy_with(STORED / "verified-1.png", "old.png", **changes)


def write_lora(path, seed):
    generator, layer = torch.Generator().manual_seed(seed), "transformer_blocks.0.attn.to_q"
    weights = load_file(Path(PRESETS["demo"].source, "transformer/diffusion_pytorch_model.safetensors"))
    width = len(weights[f"{layer}.weight"])
    shapes = {"A": (2, width), "B": (width, 2)}
    save_file({f"transformer.{layer}.lora_{x}.weight": torch.randn(shapes[x], generator=generator) for x in "AB"}, path)


@pytest.mark.parametrize(
    "arguments",
    [
        ("generate",),
        ("generate", "-n", "bathtub", "-s", 1, "-n", "mirror", "-s", 3, "--end-step", 3, "--exact"),
        ("generate", "-n", "bathtub", "--keep", "mirror", "--compare", "--method", "orthogonal"),
        ("generate", "-n", "bathtub", "--method", "nag@mix=0.5"),
        ("generate", "-n", "bathtub", "--method", "cfg"),
        ("generate", "-n", "bathtub", "--method", "negation"),
        ("sweep", "-n", "bathtub", "--strengths", "0,0.5"),
    ],
    ids=str,
)
def test_any_picture_is_drawn_again(cli, arguments):
    assert cli(*arguments, *BATHROOM).status == 0
    result = cli("generate", "--from", "old.png", "-o", "new.png")
    assert SAME in result.err
    assert " was " not in result.err
    assert Path("new.png").read_bytes() == Path("old.png").read_bytes()


def test_a_map_is_drawn_again(cli):
    cli("generate", *BATHROOM, "-n", "bathtub", "--heatmap")
    assert SAME in cli("generate", "--from", "old-heatmap.png", "-o", "new.png").err
    assert np.array_equal(pixels("new-heatmap.png"), pixels("old-heatmap.png"))


@pytest.mark.parametrize(
    "name", ["verified-1.png", *(f"run-1/pictures/{x}/0001-1.png" for x in ("none", "orthogonal"))]
)
def test_a_picture_of_the_first_release_is_drawn_again(cli, name):
    result = cli("generate", "--from", STORED / name, "-o", "new.png")
    assert "The version of orthoneg was 0.1.0, and here is 0.2" in result.err
    old = Image.open(STORED / name)
    assert np.abs(np.int16(Image.open("new.png").resize(old.size, Image.Resampling.NEAREST)) - old).max() <= 1


def test_a_stored_prompt_is_taken_as_it_is_and_a_new_one_is_not(cli):
    old = picture_with(prompt="A bathroom without a mirror")
    cli("generate", "--from", old, "-o", "same.png")
    cli("generate", "--from", old, "A bathroom without a mirror", "-o", "new.png")
    stored = [(settings(name)["prompt"], settings(name)["negative"]) for name in ("same.png", "new.png")]
    assert stored == [("A bathroom without a mirror", "bathtub"), ("A bathroom", "bathtub, mirror")]


SEVERAL = {"negative": "bathtub, mirror", "strength": None, "concepts": [["bathtub", 1], ["mirror", 2]]}


@pytest.mark.parametrize(
    ("stored", "options", "changed"),
    [
        ({}, ("--seed", 0), {"seed": 0}),
        ({}, ("-s", 0), {"strength": 0}),
        ({}, ("-n", "mirror"), {"negative": "mirror"}),
        ({"exact": True}, ("--no-exact",), {"exact": False}),
        ({"start_step": 3}, ("--method", "nag"), {"method": "nag", "strength": 4, "start_step": 0}),
        ({"start_step": 6, "end_step": 12}, ("--steps", 4), {"steps": 4, "start_step": 2, "end_step": 4}),
        ({"strength": 0}, ("-n", "mirror"), {"negative": "mirror", "strength": 4}),
        (SEVERAL, ("-s", 3), {"strength": 3, "concepts": []}),
        (SEVERAL, ("-n", "sofa"), {"negative": "sofa", "strength": 4, "concepts": []}),
        ({"method": "none", "strength": None}, ("-n", "bathtub"), {"method": "anchored", "strength": 6}),
        ({"layout": "sweep", "strengths": [0, 1], "strength": None}, ("-s", 2), {"strength": 2, "layout": "single"}),
    ],
    ids=str,
)
def test_an_option_overrides_its_setting_and_no_other(cli, stored, options, changed):
    old = settings(picture_with(**stored))
    result = cli("generate", "--from", "old.png", *options, "-o", "new.png")
    assert "the original" not in result.err
    asked = old.keys() - {"versions", "verified", "tries", "strengths"}
    assert {key: settings("new.png")[key] for key in asked} == {key: (old | changed)[key] for key in asked}


def test_the_mask_is_in_the_picture_and_the_start_is_found_beside_it(cli, refusal):
    Image.fromarray(art.paint("bathroom", {(1, 0): "bathtub"})).resize((96, 144)).save("start.png")
    Image.linear_gradient("L").resize((1500, 2000)).save("mask.png")
    cli("generate", *BATHROOM, "-n", "bathtub", "--mask", "mask.png", "--image", "start.png", "--denoise", 0.9)
    Path("mask.png").unlink()
    Path("elsewhere").mkdir()
    shutil.move("old.png", "elsewhere")
    shutil.move("start.png", "elsewhere")
    assert SAME in cli("generate", "--from", "elsewhere/old.png").err
    Image.new("RGB", (48, 48)).save("elsewhere/start.png")
    result = cli("generate", "--from", "elsewhere/old.png")
    assert "start.png is not the picture that it started from" in result.err
    assert "It differs from the original" in result.err
    Path("elsewhere/start.png").unlink()
    assert "--image: the picture was drawn with start.png" in refusal("generate", "--from", "elsewhere/old.png")


def test_a_lora_is_found_by_its_name_and_checked_by_its_hash(cli):
    write_lora("style.safetensors", 0)
    cli("generate", *BATHROOM, "-n", "bathtub", "--lora", "style.safetensors:0.5")
    assert SAME in cli("generate", "--from", "old.png").err
    write_lora("style.safetensors", 1)
    was = settings("old.png")["lora_hashes"][0][:10]
    assert f"The hash of style.safetensors was {was}, and here is" in cli("generate", "--from", "old.png").err
    Path("style.safetensors").unlink()
    assert "The LoRA was style.safetensors at 0.5, and here is none." in cli("generate", "--from", "old.png").err


def test_other_weights_under_the_same_name_are_noticed(cli):
    weights = load_file(Path(PRESETS["demo"].source, "transformer/diffusion_pytorch_model.safetensors"))
    save_file(weights, "tuned.safetensors")
    cli("generate", *BATHROOM, "--transformer", "tuned.safetensors")
    assert SAME in cli("generate", "--from", "old.png").err
    save_file({name: weight * 1.01 for name, weight in weights.items()}, "tuned.safetensors")
    assert "The hash of the model's weights was" in cli("generate", "--from", "old.png").err


def test_another_model_and_device_are_named_and_take_their_own_settings(cli):
    flux = {"model": PRESETS["flux-dev"].source, "guidance": 3.5, "size": [1024, 1024], "text_length": 512}
    result = cli("generate", "--from", picture_with(**flux, device="cuda", dtype="bfloat16"), "-m", "demo")
    for said in ("FLUX.1-dev, and here is demo", "bfloat16, and here is float32", "cuda, and here is cpu"):
        assert said in result.err
    assert result.status == 0


@pytest.mark.parametrize(
    ("stored", "cause"),
    [
        ({"method": "mine.py"}, "cannot make orthoneg run"),
        ({"method": "nag@\x1b]0;x.py"}, "by nag@]0;x.py, which"),
        ({"method": "nag@x/../mine.py"}, "cannot make orthoneg run"),
        ({"method": "mine.py@scale=2"}, "cannot make orthoneg run"),
        ({"method": "my-editor"}, "choose the --method yourself"),
        ({"model": "someone/model"}, "--model: the picture was drawn by someone/model"),
        ({"model": "folder"}, "--model: the picture was drawn by folder"),
        ({"model": "\x1b[2Jx"}, "drawn by [2Jx"),
        ({"transformer": "gone.gguf"}, "--transformer: the picture was drawn with gone.gguf"),
        ({"image": "folder/private.png", "denoise": 0.5}, "which is not beside it"),
        ({"image": "é" * 200, "denoise": 0.5}, "which is not beside it"),
        ({"mask": "gone.png"}, "--mask"),
        ({"mask": "m", "mask_png": "AAAA"}, "mask in the picture's settings is damaged"),
        ({"steps": 10**9}, "steps"),
        ({"steps": 0}, "steps"),
        ({"size": [10**6, 48]}, "width"),
        ({"seed": -1}, "seed"),
        ({"strength": float("nan")}, "strength"),
        ({"strengths": [1] * 13}, "12 strengths"),
        ({"dtype": "int4"}, "dtype"),
        ({"prompt": None}, "prompt"),
        ({"format": 2}, "Upgrade orthoneg"),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_a_picture_chooses_no_code_address_or_path(refusal, monkeypatch, stored, cause):
    Path("mine.py").write_text(METHOD)
    shutil.copytree(PRESETS["demo"].source, "folder", ignore=shutil.ignore_patterns("*.safetensors"))
    Image.new("RGB", (48, 48)).save("folder/private.png")
    monkeypatch.setattr(runner, "open_model", lambda *_, **__: pytest.fail("loaded the model"))
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: pytest.fail("looked an address up"))
    assert cause in refusal("generate", "--from", picture_with(**stored))
    assert not Path("ran").exists()


def test_a_methods_file_runs_when_the_user_names_it(cli):
    Path("mine.py").write_text(METHOD)
    result = cli("generate", "--from", picture_with(method="mine.py"), "--method", "./mine.py", "-o", "new.png")
    assert SAME in result.err
    assert settings("new.png").items() >= {"method": "mine.py", "strength": 0.75}.items()


def test_a_file_without_settings_is_refused_with_the_cause(refusal):
    Image.open(STORED / "verified-1.png").save("edited.jpg")
    assert "edited.jpg has no orthoneg settings" in refusal("generate", "--from", "edited.jpg")
    assert "--from: cannot read" in refusal("generate", "--from", __file__)


@pytest.mark.parametrize(
    ("options", "left"),
    [
        (("--method", "orthogonal"), {"negative": "bathtub", "keep": ["mirror"], "mask": "stored"}),
        (("--method", "nag"), {"negative": "bathtub", "keep": [], "mask": "stored"}),
        (("--method", "cfg"), {"negative": "bathtub", "keep": [], "mask": None}),
        (("-n", ""), {"negative": "", "keep": [], "mask": None}),
    ],
    ids=str,
)
def test_what_an_override_cannot_use_is_dropped(cli, options, left):
    Image.new("L", (8, 8), 255).save("mask.png")
    cli("generate", *BATHROOM, "-n", "bathtub", "--keep", "mirror", "--mask", "mask.png")
    assert cli("generate", "--from", "old.png", *options, "-o", "new.png").status == 0
    assert settings("new.png").items() >= left.items()


def test_a_picture_that_verifying_left_plain(cli):
    cli("generate", *BATHROOM, "-n", "tent", "--verify", "--heatmap", "--seed", 1)
    assert settings("old.png")["strength"] == 0
    assert SAME in cli("generate", "--from", "old-heatmap.png").err
    cli("generate", "--from", "old.png", "--seed", 3, "-o", "new.png")
    assert settings("new.png")["strength"] == 6


def test_a_missing_lora_does_not_shift_the_others_hashes(cli):
    for seed, name in enumerate("ab"):
        write_lora(f"{name}.safetensors", seed)
    cli("generate", *BATHROOM, "--lora", "a.safetensors", "--lora", "b.safetensors")
    Path("a.safetensors").unlink()
    said = cli("generate", "--from", "old.png").err
    assert "and here is b.safetensors at 1." in said
    assert "hash" not in said


def test_a_new_prompt_on_the_benchmarks_plain_picture(cli):
    cli("generate", "--from", STORED / "run-1/pictures/none/0001-1.png", "A beach without an umbrella", "-o", "new.png")
    assert settings("new.png").items() >= {"prompt": "A beach", "negative": "umbrella", "method": "anchored"}.items()
