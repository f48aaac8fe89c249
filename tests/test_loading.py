"""Loading, from tiny checkpoints saved in each format."""

import os
import subprocess
import sys
from pathlib import Path

import diffusers
import numpy as np
import pytest
import torch
from hub import serving
from parts import add_lora, vision_language_model
from peft.utils import get_peft_model_state_dict
from reference import assert_matches, literal
from safetensors.torch import save_file
from saved import pixels, settings
from tiny import FAMILIES, PICTURE, VARIANTS

import orthoneg
from orthoneg.hosts.diffusers.families import family_named
from orthoneg.loading import placement
from orthoneg.loading.options import LoadOptions
from orthoneg.loading.pipelines import resolve
from orthoneg.loading.presets import PRESETS
from orthoneg.loading.sources import find_source

flux = FAMILIES["flux-dev"]
DRAW = ("generate", "A bathroom", "-n", "bathtub", "--seed", 0, "--size", "32x32", "--steps", 2)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models") / "tiny-flux"
    flux.build().save_pretrained(folder)
    return folder


@pytest.fixture
def drawn(cli, folder):
    def draw(*arguments, model=folder):
        result = cli(*DRAW, "--model", model, *arguments, "-o", "out.png", "--force")
        assert result.status == 0, result.err
        return pixels("out.png").astype(int)

    return draw


def test_every_preset_names_supported_pipelines():
    for preset in PRESETS.values():
        for name in filter(None, (preset.pipeline, preset.img2img)):
            assert family_named(getattr(diffusers, name).__name__)


PRESET_OF = {"flux2-klein": "flux2-klein-base", "flux3": "flux3-base", "flux3-distilled": "flux3"}


@pytest.mark.parametrize("name", FAMILIES)
def test_each_family_through_the_command(name, drawn, tmp_path):
    model, pipe, preset = tmp_path / "model", FAMILIES[name].build(), PRESETS[PRESET_OF.get(name, name)]
    if FAMILIES[name].modular:  # the command leaves the pipeline to read its usual eight layers
        wider = type(pipe.transformer).from_config(pipe.transformer.config, joint_attention_dim=128)
        pipe.update_components(text_encoder=vision_language_model(32), transformer=wider)
    pipe.save_pretrained(str(model))
    assert find_source(str(model)).preset == preset
    plain = drawn("--strength", 0, model=model)
    assert plain.shape == (32, 32, 3)
    assert not np.array_equal(drawn("--strength", 50, model=model), plain)
    assert settings("out.png").items() >= {"model": "model", "guidance": preset.guidance}.items()
    if preset.img2img:
        PICTURE.resize((64, 64)).save("in.png")
        assert not np.array_equal(drawn("--strength", 0, "--image", "in.png", model=model), plain)


def test_kontext_through_the_command(drawn, tmp_path):
    next(tiny for tiny in VARIANTS if tiny.pipeline == "FluxKontextPipeline").build().save_pretrained(tmp_path / "k")
    assert drawn(model=tmp_path / "k").shape == (32, 32, 3)
    assert settings("out.png")["guidance"] == PRESETS["flux-kontext"].guidance


def test_lora(drawn, refusal, folder):
    pipe = flux.build()
    add_lora(pipe.transformer)
    pipe.save_lora_weights(".", get_peft_model_state_dict(pipe.transformer), weight_name="a:b.safetensors")
    plain, half = drawn(), drawn("--lora", "a:b.safetensors:0.5")
    assert settings("out.png")["loras"] == [{"file": "a:b.safetensors", "scale": 0.5}]
    assert np.array_equal(drawn("--lora", "a:b.safetensors:0"), plain)
    whole = drawn("--lora", "a:b.safetensors")
    assert abs(whole - half).max() > 5
    assert abs(drawn(*["--lora", "a:b.safetensors:0.5"] * 2) - whole).max() <= 1

    save_file({"unet.other.lora_A.weight": torch.ones(2, 2)}, "other.safetensors")
    Path("broken.safetensors").write_text("<html>")
    for name in ("other.safetensors", "broken.safetensors"):
        assert "--lora" in refusal(*DRAW, "--model", folder, "--lora", name)


def save_gguf(weights, path):
    import gguf  # the GPU tests run without it

    writer = gguf.GGUFWriter(path, "flux")
    for name, weight in weights.items():
        packs = weight.ndim == 2 and weight.shape[1] % 32 == 0
        kind = gguf.GGMLQuantizationType.Q8_0 if packs else gguf.GGMLQuantizationType.F32
        writer.add_tensor(name, gguf.quantize(weight.numpy(), kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


@pytest.mark.parametrize(("name", "save"), [("t.safetensors", save_file), ("t.gguf", save_gguf)])
def test_a_single_transformer_file(name, save, drawn, refusal, folder, tmp_path):
    other = flux.build()
    other.transformer = flux.build(seed=1).transformer
    other.save_pretrained(tmp_path / "other")
    save(other.transformer.state_dict(), name)
    right = drawn(model=tmp_path / "other")
    assert abs(drawn("--transformer", name) - right).mean() < 0.1 * abs(drawn() - right).mean()

    pipe = orthoneg.load(folder, transformer=name, device="cpu")
    with orthoneg.suppress(pipe, "bathtub"):
        got = flux.draw(pipe)
    assert_matches(got, literal(flux, pipe, "A bathroom", {"bathtub": 2}), flux.draw(pipe))

    save({"stray": torch.ones(3)}, name)
    assert "--transformer" in refusal(*DRAW, "--model", folder, "--transformer", name)
    assert "cannot tell which model" in refusal(*DRAW, "--model", name)


@pytest.mark.parametrize(("extra", "preset"), [([], "flux-schnell"), (["guidance_in.in_layer.bias"], "flux-dev")])
def test_a_file_alone_implies_its_model(tmp_path, extra, preset):
    names = ["double_blocks.0.img_attn.norm.key_norm.scale", "img_in.weight", *extra]
    save_file({name: torch.ones(2, 64) for name in names}, file := tmp_path / "a.safetensors")
    source, options = resolve(str(file), LoadOptions())
    assert (source.preset, options.transformer) == (PRESETS[preset], file)


@pytest.mark.parametrize(("bits", "dtype"), [("8bit", torch.int8), ("4bit", torch.uint8)])
def test_quantize(bits, dtype, drawn, folder):
    pipe = orthoneg.load(folder, quantize=bits)
    packed = {name for name, m in placement.modules_of(pipe).items() if dtype in {p.dtype for p in m.parameters()}}
    assert packed == {"transformer", "text_encoder_2"}
    full = drawn()
    assert 0 < abs(drawn("--quantize", bits) - full).mean() < abs(drawn("--seed", 1) - full).mean()


FLUX_BF16, FLUX_4BIT = [23.8e9, 9.5e9, 0.4e9], [6.7e9, 3e9, 0.4e9]


@pytest.mark.parametrize(
    ("sizes", "free", "mode"),
    [(FLUX_BF16, 80e9, "none"), (FLUX_BF16, 32e9, "model"), (FLUX_BF16, 24e9, "group"), (FLUX_4BIT, 12e9, "model")],
)
def test_offloading_follows_the_free_memory(sizes, free, mode):
    assert placement.choose_offload(sizes, free) == mode


@pytest.mark.parametrize(("free", "mode"), [(placement.HEADROOM + 1e6, "none"), (1e9, "group")])
def test_the_command_says_which_offloading_it_picked(cli, drawn, folder, monkeypatch, free, mode):
    right = drawn()
    monkeypatch.setattr(placement, "free_memory", lambda device: free)
    assert f"Offloading: {mode} (" in cli(*DRAW, "--model", folder, "-o", "picked.png").err
    assert np.array_equal(pixels("picked.png"), right)


@pytest.mark.gpu
@pytest.mark.parametrize("mode", ["model", "group", "sequential"])
def test_offloading_on_a_gpu(drawn, mode):
    assert abs(drawn("--offload", mode) - drawn("--offload", "none")).max() <= 1


def test_a_folder_of_another_kind_or_damaged_is_refused(refusal, tmp_path):
    Path("model_index.json").write_text('{"_class_name": "StableDiffusionPipeline"}')
    assert "is a StableDiffusionPipeline" in refusal(*DRAW, "--model", tmp_path)
    Path("model_index.json").write_text("{")
    assert "not a JSON object" in refusal(*DRAW, "--model", tmp_path)
    flux.build().save_pretrained(tmp_path)
    next(Path("vae").glob("*.safetensors")).write_text("cut short")
    assert "--model: cannot load" in refusal(*DRAW, "--model", tmp_path)


def test_models_on_the_hub(folder, tmp_path):
    def run(model, address):
        environment = {k: v for k, v in os.environ.items() if not k.startswith("HF_")}
        environment |= {"HF_ENDPOINT": address, "HF_HOME": str(tmp_path / "cache"), "HF_HUB_DISABLE_XET": "1"}
        command = [sys.executable, "-m", "orthoneg", *map(str, DRAW), "--model", model]
        result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert "Traceback" not in result.stderr
        return result

    with serving(folder) as address:
        first, gated = run("me/tiny", address), run("flux-dev", address)
    assert first.returncode == 0, first.stderr
    assert "Downloading me/tiny: up to 0.0 GB. Licence: mit." in first.stderr
    assert gated.returncode == 1
    assert "about 34 GB. Licence: FLUX.1 [dev] Non-Commercial" in gated.stderr
    assert all(advice in gated.stderr.splitlines()[-1] for advice in ("is gated", "hf auth login", "--model demo"))

    # The server is gone now.
    cached, unreachable = run("me/tiny", address), run("me/other", address)
    assert cached.returncode == 0
    assert "Downloading" not in cached.stderr
    assert all(advice in unreachable.stderr.splitlines()[-1] for advice in ("connection", "--model demo"))
