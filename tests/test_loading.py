"""Loading, from tiny checkpoints saved in each format."""

import json
import os
import pickle
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import diffusers
import numpy as np
import pytest
import torch
import transformers
from hub import serving
from layouts import save_gguf
from parts import add_lora
from peft.utils import get_peft_model_state_dict
from reference import assert_matches, literal
from safetensors.torch import load_file, save_file
from saved import pixels, settings
from tiny import FAMILIES, PICTURE, VARIANTS

import orthoneg
from orthoneg.families import PRESETS, family_of
from orthoneg.loading import components, pipelines, placement
from orthoneg.loading.options import LoadOptions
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
            assert family_of(getattr(diffusers, name).__name__)


PRESET_OF = {"flux2-klein": "flux2-klein-base", "flux3": "flux3-base", "flux3-distilled": "flux3"}


@pytest.mark.parametrize("name", FAMILIES)
def test_each_family_through_the_command(name, drawn, tmp_path):
    model, preset = tmp_path / "model", PRESETS[PRESET_OF.get(name, name)]
    FAMILIES[name].save(model)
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

    weights = load_file("a:b.safetensors")
    for stray in ("transformer.transformer_blocks.7.attn.to_q", "text_encoder_3.q"):
        save_file(weights | {f"{stray}.lora_{x}.weight": torch.ones(2, 2) for x in "AB"}, "more.safetensors")
        assert f"{stray}.lora_A" in refusal(*DRAW, "--model", folder, "--lora", "more.safetensors")
    save_file({"unet.other.lora_A.weight": torch.ones(2, 2)}, "other.safetensors")
    Path("broken.safetensors").write_text("<html>")
    for name in ("other.safetensors", "broken.safetensors"):
        assert "--lora" in refusal(*DRAW, "--model", folder, "--lora", name)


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


@pytest.mark.parametrize("name", ["flux-dev", "flux3"])
@pytest.mark.parametrize("component", ["transformer", "text_encoder", "vae"])
def test_a_folder_with_weights_missing_or_unused_is_refused(name, component, tmp_path):
    FAMILIES[name].build().save_pretrained(str(tmp_path))
    (file,) = (tmp_path / component).glob("*.safetensors")
    weights = {key: weight.clone() for key, weight in load_file(file).items()}
    save_file(weights | {"a.scale_weight": torch.ones(())}, file)
    with pytest.raises(orthoneg.OrthonegError, match=rf"the {component} of .* Not used by the model: a\.scale_weight"):
        orthoneg.load(tmp_path)
    lost, _ = weights.popitem()
    save_file(weights, file)
    with pytest.raises(orthoneg.OrthonegError, match=f"Missing: .*{lost[-20:]}"):
        orthoneg.load(tmp_path)


def test_a_folder_that_is_quantised_already(folder, tmp_path):
    pipe = orthoneg.load(folder, quantize="4bit")
    pipe.transformer = flux.build().transformer  # diffusers reads a quantised one back only on a GPU
    pipe.save_pretrained(tmp_path)
    assert torch.equal(flux.draw(orthoneg.load(tmp_path)), flux.draw(pipe))


def test_a_turbo_folder_is_told_under_any_name(tmp_path):
    pipe = FAMILIES["z-image"].build()
    pipe.scheduler.register_to_config(shift=3.0)
    pipe.save_pretrained(tmp_path / "mine")
    assert find_source(str(tmp_path / "mine")).preset == PRESETS["z-image-turbo"]
    cached = tmp_path / "models--stabilityai--stable-diffusion-3.5-large-turbo" / "snapshots" / "abc"
    FAMILIES["sd3.5-large"].build().save_pretrained(cached)
    assert find_source(str(cached)).preset == PRESETS["sd3.5-large-turbo"]


@pytest.mark.parametrize("name", [name for name, tiny in FAMILIES.items() if not tiny.modular])
def test_a_loaded_pipeline_draws_as_the_command_does(name, cli, monkeypatch):
    for key, preset in PRESETS.items():  # few, and no pipeline's own default
        monkeypatch.setitem(PRESETS, key, replace(preset, steps=3))
    FAMILIES[name].build().save_pretrained("model")
    assert cli(*DRAW[:-2], "--model", "model", "-o", "out.png").status == 0
    pipe = orthoneg.load("model")
    assert isinstance(pipe, getattr(diffusers, FAMILIES[name].pipeline))
    with orthoneg.suppress(pipe, "bathtub"):
        image = pipe(prompt="A bathroom", width=32, height=32, generator=torch.Generator().manual_seed(0)).images[0]
    assert np.array_equal(image.convert("RGB"), pixels("out.png"))
    assert settings("out.png")["steps"] == 3


def test_its_defaults_give_way_and_survive_copying():
    pipe = pickle.loads(pickle.dumps(orthoneg.load("demo")))
    pipe("A bathroom")
    assert len(pipe.scheduler.timesteps) == 12
    pipe(["A bathroom", "A beach"], num_inference_steps=3)
    assert len(pipe.scheduler.timesteps) == 3


@pytest.mark.parametrize("name", PRESETS)
@pytest.mark.parametrize("capability", [(7, 5), (8, 0)])
def test_float16_is_only_for_old_cards_and_models_that_survive_it(name, capability, monkeypatch):
    monkeypatch.setattr(pipelines, "choose_device", lambda *_, **__: torch.device("cuda"))
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: capability)
    safe = name.startswith(("flux-", "sd3", "sdxl", "chroma", "demo")) and capability < (8, 0)
    _, dtype = pipelines.device_and_dtype(find_source(name), LoadOptions())
    assert dtype == (torch.float16 if safe else torch.bfloat16)


def test_a_processor_without_torchvision_is_refused_before_any_weights(refusal, monkeypatch):
    FAMILIES["qwen-image-2.1"].build().save_pretrained("model")
    monkeypatch.setattr("orthoneg.errors.find_spec", lambda package: None)
    monkeypatch.delattr(pipelines, "fetch")
    assert "needs torchvision" in refusal(*DRAW, "--model", "model")


@pytest.mark.parametrize(("free", "expected"), [(8e9, "cuda"), (1e9, "cpu")])
def test_quantised_components_visit_the_gpu_one_at_a_time_and_only_if_they_fit(folder, monkeypatch, free, expected):
    """The GPU is make-believe: a component that is sent there stays on the CPU, and is noted."""
    on_gpu, visits = set(), []

    def visit(model, device_map):
        assert not on_gpu
        visits.append(device_map[""].type)
        if visits[-1] == "cuda":
            on_gpu.add(model)
            model.parameters = lambda: [SimpleNamespace(is_cpu=False)]
            model.to = lambda device: on_gpu.remove(model) or delattr(model, "parameters")

    def load_encoder(*given, device_map, quantization_config, real=transformers.T5EncoderModel.from_pretrained, **more):
        model, found = real(*given, **more)
        visit(model, device_map)
        return model, found

    def fill_transformer(model, *given, device_map, real=components.load_model_dict_into_meta, **more):
        real(model, *given, device_map={"": "cpu"}, **more)
        visit(model, device_map)

    monkeypatch.setattr(transformers.T5EncoderModel, "from_pretrained", load_encoder)
    monkeypatch.setattr(components, "load_model_dict_into_meta", fill_transformer)
    monkeypatch.setattr(components, "free_memory", lambda device: free)
    loader = components.Loader(LoadOptions(quantize="4bit"), torch.device("cuda"), torch.float32)
    pipelines.build(find_source(str(folder)), loader)
    assert (visits, on_gpu) == ([expected] * 2, set())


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


@pytest.mark.gpu
@pytest.mark.parametrize("mode", ["model", "group"])
@pytest.mark.parametrize("bits", ["4bit", "8bit"])
def test_offloading_quantised_weights_on_a_gpu(drawn, bits, mode):
    pytest.importorskip("bitsandbytes")
    assert abs(drawn("--quantize", bits, "--offload", mode) - drawn("--quantize", bits)).max() <= 1


def test_a_folder_of_another_kind_or_damaged_is_refused(refusal, tmp_path):
    Path("model_index.json").write_text('{"_class_name": "StableDiffusionPipeline"}')
    assert "is a StableDiffusionPipeline" in refusal(*DRAW, "--model", tmp_path)
    Path("model_index.json").write_text("{")
    assert "not a JSON object" in refusal(*DRAW, "--model", tmp_path)
    flux.build().save_pretrained(tmp_path)
    next(Path("vae").glob("*.safetensors")).write_text("cut short")
    assert "--model: cannot load" in refusal(*DRAW, "--model", tmp_path)


IN_TURN = """
import json, sys, time, types
import huggingface_hub.utils._http as http
from orthoneg.cli import main

http.time = types.SimpleNamespace(**vars(time) | {"sleep": lambda _: None})  # it waits 23 s between its tries
for arguments in json.loads(sys.argv[1]):
    try:
        main(arguments)
    except SystemExit as stop:
        print(f"<status {stop.code or 0}>", file=sys.stderr)
"""


def test_models_on_the_hub(folder, tmp_path):
    def run(address, *models):
        """In a new process, as the Hub's client reads its address on import."""
        environment = {k: v for k, v in os.environ.items() if not k.startswith("HF_")}
        environment |= {"HF_ENDPOINT": address, "HF_HOME": str(tmp_path / "cache"), "HF_HUB_DISABLE_XET": "1"}
        command = [sys.executable, "-c", IN_TURN, json.dumps([[*map(str, DRAW), "--model", x] for x in models])]
        stderr = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True).stderr
        assert "Traceback" not in stderr
        ends = re.findall(r"(.*?)<status (\d+)>\n", stderr, re.DOTALL)
        return [SimpleNamespace(stderr=text, returncode=int(status)) for text, status in ends]

    with serving(folder) as address:
        first, gated = run(address, "me/tiny", "flux-dev")
    assert first.returncode == 0, first.stderr
    assert "Downloading me/tiny: up to 0.0 GB. Licence: mit." in first.stderr
    assert gated.returncode == 1
    assert "about 34 GB. Licence: FLUX.1 [dev] Non-Commercial" in gated.stderr
    assert all(advice in gated.stderr.splitlines()[-1] for advice in ("is gated", "hf auth login", "--model demo"))

    # The server is gone now.
    cached, unreachable = run(address, "me/tiny", "me/other")
    assert cached.returncode == 0
    assert "Downloading" not in cached.stderr
    assert all(advice in unreachable.stderr.splitlines()[-1] for advice in ("connection", "--model demo"))
