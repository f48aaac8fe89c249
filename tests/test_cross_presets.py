"""Drawing with SDXL, Anima and H3 Image."""

import json
import re
import warnings
from pathlib import Path
from types import SimpleNamespace

import cross_presets
import diffusers
import numpy as np
import pytest
import torch
from cross_presets import NAMES, SIZE, command, picture
from judge_server import agreeable
from judge_server import serving as judging
from PIL import Image
from safetensors.torch import save_file
from saved import pixels, settings

import orthoneg
from orthoneg.bench.dcs.variants import groups, parse_variants
from orthoneg.bench.speed import check
from orthoneg.families import PRESETS
from orthoneg.generate.request import Request
from orthoneg.generate.sampling import draw_batch
from orthoneg.generate.settings import resolve_request
from orthoneg.guidance.methods import orthogonal
from orthoneg.loading.options import LoadOptions
from orthoneg.loading.pipelines import open_model, resolve
from orthoneg.ui.jobs import Jobs

folders, small, drawn = cross_presets.folders, cross_presets.small, cross_presets.drawn  # fixtures


@pytest.mark.parametrize("name", NAMES)
def test_the_command(name, folders, drawn):
    plain = drawn(folders(name), "-s", 0)
    assert plain.shape == (32, 64, 3)
    assert settings("out.png").items() >= {"model": "mine", "guidance": PRESETS[name].guidance}.items()
    Image.linear_gradient("L").resize((64, 64)).save("grey.png")
    assert (drawn(folders(name), "-s", 50, "--method", "orthogonal", "--heatmap", "--mask", "grey.png") != plain).any()
    assert pixels("out-heatmap.png").shape == plain.shape
    share = ("--denoise", 0.5) * (name != "h3-image")
    assert (drawn(folders(name), "-s", 0, "--image", "grey.png", *share) != plain).any()


@pytest.mark.parametrize("name", NAMES)
def test_a_picture_from_python_is_drawn_again(name, folders, cli):
    pipe, small = orthoneg.load(folders(name)), {"min_generation_area": 64 * 32} if name == "h3-image" else {}
    with orthoneg.suppress(pipe, "bathtub"):
        image = pipe(prompt="A bathroom", **SIZE, **small, generator=torch.Generator().manual_seed(0)).images[0]
    with warnings.catch_warnings(action="ignore"):
        orthoneg.save(image, "a.png")
    assert settings("a.png").get("unrecorded", []) == [*small]
    assert "It equals the original" in cli("generate", "--from", "a.png", "-m", folders(name)).err


@pytest.mark.parametrize("name", NAMES[:2])
def test_cfg_and_the_defaults_of_load(name, folders, drawn):
    pipe, scale = orthoneg.load(folders(name)), PRESETS[name].guidance
    assert abs(picture(pipe) - drawn(folders(name), "-s", 0)).max() < 0.51
    given = {"guidance_scale": scale + 3} if name == "sdxl" else {}
    if name == "anima":
        pipe.update_components(guider=diffusers.ClassifierFreeGuidance(scale + 3))
    expected = picture(lambda **call: pipe(**call, **given, negative_prompt="bathtub"))
    assert abs(expected - drawn(folders(name), "--method", "cfg", "-s", scale + 3)).max() < 0.51


@pytest.mark.parametrize("name", NAMES[:2])
def test_a_batch_the_page_and_the_benchmarks_methods(name, folders):
    model = open_model(*resolve(str(folders(name)), LoadOptions()), quiet=True)
    requests = [Request("A bathroom", "bathtub", size=(32, 32)), Request("A", "mirror", 1, size=(32, 32))]
    rows = [resolve_request(request, model.preset) for request in requests]
    together, steps = draw_batch(model, rows)[1].picture, []
    with Jobs(model).taking_turn(SimpleNamespace(report=lambda _, share=0: steps.append(share))):
        alone = draw_batch(model, rows[1:])[0].picture
    assert abs(np.array(together, int) - np.array(alone)).max() <= 1
    assert sorted(set(steps)) == [0, 0.5]
    assert {"cfg", "nag"} <= {variant.name for variant in parse_variants(["all"], model.preset, 2, {})}


def test_what_h3_image_cannot_do(folders, refusal, cli):
    save_file({"a.lora_A.weight": torch.ones(1, 1)}, "lora.safetensors")
    save_file({"token_refiner.blocks.0.attn.qkv_proj.weight": torch.ones(1, 1)}, "h3.safetensors")
    Image.new("RGB", (16, 64)).save("thin.png")
    for *options, reason in [
        ("--steps", 4, "6 steps"),
        ("--method", "cfg", "no negative prompt"),
        ("--lora", "lora.safetensors", "no LoRA"),
        ("--transformer", "h3.safetensors", "ComfyUI"),
        ("--offload", "model", "only by group"),
        ("--image", "thin.png", "32 pixels"),
    ]:
        assert reason in refusal(*command(folders("h3-image"), *options))
    assert "no empty prompt" in refusal("generate", "", "-m", folders("h3-image"))
    assert "cfg" not in groups(PRESETS["h3-image"], {})["baselines"]
    Path("scenes.csv").write_text("prompt,target\nA bathroom,bathtub\nA beach,umbrella\n")
    options = "--scenarios", "scenes.csv", "--methods", "anchored", "--seeds", 1, "--size", "64x32", "--batch", 2
    with judging(agreeable) as server:
        result = cli("bench", "run", "run", "-m", folders("h3-image"), *options, "--judge", server.url)
    assert result.status == 0, result.err
    assert "one prompt a call" in result.err


@pytest.mark.parametrize("kind", ["WanPipeline", "LTX2Pipeline", "MiniMaxH3ModularPipeline"])
def test_video_is_sent_to_python_and_comfyui(kind, refusal):
    Path("model_index.json").write_text(json.dumps({"_class_name": kind}))
    assert re.search("for video.*Python.*ComfyUI", refusal(*command(".")))


@pytest.mark.parametrize("name", NAMES)
def test_check_passes_unless_guidance_is_broken(name, folders, cli, monkeypatch):
    monkeypatch.setattr(check, "MOST_ROUNDS", 1)
    assert "passed" in cli("check", "-m", folders(name), "--size", "64x32").out
    monkeypatch.setattr(orthogonal, "reject_", lambda vector, direction: vector)
    assert "FAILED" in cli("check", "-m", folders(name), "--size", "64x32").out
