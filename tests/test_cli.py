"""The command, on the embedded model."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from saved import panels, pixels, settings

from orthoneg.demo import art
from orthoneg.demo.reader import read
from orthoneg.generate import layouts, runner
from orthoneg.generate import settings as resolving
from orthoneg.storage.pictures import read_record

BATHROOM = ("A bathroom", "--negative", "bathtub", "--model", "demo")


def has_bathtub(array):
    return read(Image.fromarray(array)).has("bathtub")


@pytest.fixture
def no_loading(monkeypatch):
    monkeypatch.setattr(runner, "open_model", lambda *_, **__: pytest.fail("loaded the model"))


def test_compare_shows_the_plain_and_the_guided_picture(cli):
    assert cli("generate", *BATHROOM, "--seed", 1, "--compare", "-o", "both.png").out == "Saved both.png (seed 1)\n"
    cli("generate", *BATHROOM, "--seed", 1, "-o", "guided.png")
    cli("generate", "A bathroom", "-m", "demo", "--seed", 1, "-o", "plain.png")
    plain, guided = panels("both.png", 2)
    assert (has_bathtub(plain), has_bathtub(guided)) == (True, False)
    assert np.array_equal(plain, pixels("plain.png"))
    assert np.array_equal(guided, pixels("guided.png"))


def test_the_stored_settings_draw_the_same_picture(cli):
    result = cli("generate", *BATHROOM, "-n", "mirror", "--steps", 14)
    name, seed = re.fullmatch(r"Saved (\S+) \(seed (\d+)\)\n", result.out).groups()
    stored = settings(name)
    wanted = {"format": 1, "seed": int(seed), "negative": "bathtub, mirror", "strength": 6, "start_step": 1}
    assert stored.items() >= (wanted | {"model": "demo", "size": [48, 48]}).items()
    assert stored["versions"]["torch"] == torch.__version__
    assert "100%" in result.err
    keys = ("negative", "model", "seed", "strength", "steps", "start_step")
    cli("generate", stored["prompt"], *(f"--{key.replace('_', '-')}={stored[key]}" for key in keys))
    assert Path(name.replace(".png", "-2.png")).read_bytes() == Path(name).read_bytes()


def test_sweep(cli):
    cli("sweep", *BATHROOM, "--seed", 1, "--strengths", "0, 0.1,4", "-o", "sweep.png")
    assert [has_bathtub(panel) for panel in panels("sweep.png", 3)] == [True, True, False]
    assert settings("sweep.png")["strengths"] == [0, 0.1, 4]


def test_img2img_keeps_the_scene(cli):
    Image.fromarray(art.paint("beach", {(1, 0): "umbrella"})).resize((480, 480), 0).save("beach.jpg")
    cli(
        "generate", "", "-n", "sofa", "-m", "demo", "--seed", 0, "--image", "beach.jpg", "--denoise", 0.3, "-o", "o.png"
    )
    reading = read(Image.open("o.png"))
    assert (reading.scene, reading.objects) == ("beach", {(1, 0): "umbrella"})
    assert settings("o.png").items() >= {"image": "beach.jpg", "denoise": 0.3}.items()


def test_a_file_is_replaced_only_by_force(cli, refusal):
    Path("mine.png").write_text("precious")
    assert "--force" in refusal("generate", *BATHROOM, "-o", "mine.png")
    assert Path("mine.png").read_text() == "precious"
    assert cli("generate", *BATHROOM, "-o", "mine.png", "--force").status == 0
    assert [path.name for path in Path().iterdir()] == ["mine.png"]
    assert pixels("mine.png").shape == (384, 384, 3)


def test_a_file_that_appears_while_drawing_is_kept(refusal, monkeypatch):
    draw = layouts.draw_batch
    monkeypatch.setattr(layouts, "draw_batch", lambda *a: Path("late.png").write_text("precious") and draw(*a))
    assert "exists already" in refusal("generate", *BATHROOM, "-o", "late.png")
    assert [path.read_text() for path in Path().iterdir()] == ["precious"]


def test_a_failed_write_leaves_the_old_file(refusal, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    Path("mine.png").write_text("precious")
    monkeypatch.setattr("os.fsync", full)
    assert "No space left" in refusal("generate", *BATHROOM, "-o", "mine.png", "--force")
    assert [path.read_text() for path in Path().iterdir()] == ["precious"]


@pytest.mark.parametrize(
    "arguments",
    [
        *[("--strength", value) for value in ("nan", "inf", "-1", "101", "strong")],
        *[("--size", value) for value in ("512", "0x0", "99999x16", "64x64", "48x-48")],
        *[("--steps", value) for value in ("0", "501", "1.5")],
        *[("--seed", value) for value in ("-1", str(2**64))],
        *[("--output", value) for value in ("missing/a.png", "a.jpg", ".", "x" * 300 + ".png")],
        *[("--model", value) for value in ("flux-shnell", "./missing", "", "missing.gguf", ".")],
        *[("--negative", value) for value in ("dragon", "a " * 6000, "\udcff")],
        ("--start-step", "12"),
        ("--end-step", "13"),
        ("--guidance", "3"),
        ("--denoise", "0.5"),
        ("--image", __file__),
        ("--lora", "missing.safetensors:0.5"),
        ("--lora", "a.safetensors:much"),
        ("--offload", "sequential", "--quantize", "4bit"),
        ("--prompts", __file__),
    ],
    ids=lambda arguments: ascii(" ".join(arguments))[:30],
)
@pytest.mark.usefixtures("no_loading")
def test_bad_input_gets_one_line_that_names_the_option(refusal, arguments):
    assert arguments[0] in refusal("generate", *BATHROOM, *arguments)
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    "arguments", [("generate", "--compare"), ("generate", "--strength=3"), ("sweep", "-n", " "), ("sweep", "-n", ",")]
)
@pytest.mark.usefixtures("no_loading")
def test_guidance_without_a_negative_is_refused(refusal, arguments):
    assert "--negative" in refusal(*arguments, "A bathroom", "-m", "demo")


def test_a_missing_device_is_refused(refusal):
    assert "--device" in refusal("generate", *BATHROOM, "--device", "cuda:99")


@pytest.mark.parametrize(
    ("failure", "advice"),
    [
        (lambda: torch.empty(2**50), "--offload model"),
        (lambda: (_ for _ in ()).throw(torch.OutOfMemoryError("CUDA out of memory.")), "--offload model"),
        (lambda: (_ for _ in ()).throw(KeyboardInterrupt), "interrupted"),
    ],
)
def test_running_out_of_memory_or_patience(refusal, monkeypatch, failure, advice):
    monkeypatch.setattr(torch.nn.Linear, "forward", lambda *_: failure())
    assert advice in refusal("generate", *BATHROOM)


def test_an_overflow_is_an_error_and_not_a_black_picture(refusal, monkeypatch):
    monkeypatch.setattr(torch.nn.GELU, "forward", lambda _, x: x * torch.inf)
    assert "overflowed" in refusal("generate", *BATHROOM)


def test_help_imports_no_heavy_library():
    command = [sys.executable, "-X", "importtime", "-m", "orthoneg", "generate", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--negative" in result.stdout
    assert not re.search(r"\| +(torch|diffusers|transformers|huggingface_hub|pydantic)$", result.stderr, re.MULTILINE)


@pytest.mark.usefixtures("no_loading")
def test_a_bad_row_is_named_before_any_is_drawn(refusal):
    Path("p.txt").write_text("A bathroom\n\nA castle\n")
    assert re.search("--prompts: line 3.*'castle'", refusal("generate", "--prompts", "p.txt", "-m", "demo"))


def test_a_negative_that_names_nothing_is_no_negative(cli, refusal):
    Path("p.csv").write_text('prompt,negative\nA bathroom,","\nA beach,umbrella\n')
    cli("generate", "--prompts", "p.csv", "-m", "demo", "--seed", 1, "--method", "cfg", "-o", "out")
    cli("generate", "A bathroom", "-m", "demo", "--seed", 1, "-n", " , ", "-o", "plain.png")
    assert settings("out/001-a-bathroom-1.png")["negative"] == settings("plain.png")["negative"] == ""
    assert np.array_equal(pixels("out/001-a-bathroom-1.png"), pixels("plain.png"))
    cli("generate", *BATHROOM, "-n", ",", "-o", "one.png")
    assert settings("one.png")["negative"] == "bathtub"
    assert "--strength" in refusal("generate", *BATHROOM, "-s", 1, "-n", ",", "-s", 2)


def test_a_request_is_resolved_once_before_the_model_loads(cli, monkeypatch):
    calls = []
    for module, name in ((resolving, "attention_method"), (runner, "open_model")):
        real = getattr(module, name)
        monkeypatch.setattr(module, name, lambda *a, real=real, **k: calls.append(real.__name__) or real(*a, **k))
    assert cli("generate", *BATHROOM, "--seed", 1, "-s", 0.5, "--verify", "--compare", "--heatmap").status == 0
    assert calls == ["attention_method", "open_model"]


def test_a_pngs_record_has_the_keys_and_values_of_format_1(cli):
    cli("generate", *BATHROOM, "--seed", 1, "-s", 0.5, "--verify", "--method", "orthogonal", "-o", "new.png")
    path = Path(__file__).parent / "stored" / "verified-1.png"
    new, old = settings("new.png"), settings(path)
    assert [{key: one[key] for key in was} for one, was in zip(new["tries"], old["tries"], strict=True)] == old["tries"]
    assert {key: new[key] for key in old} | {"versions": None, "tries": None} == old | {"versions": None, "tries": None}
    assert np.array_equal(pixels("new.png"), pixels(path))
    assert [one.present for one in read_record(path).tries] == [["bathtub"], []]


@pytest.mark.parametrize(
    "prompt", ["A bathroom without a bathtub", "A bathroom, no bathtub", "A bathroom --no bathtub"]
)
def test_a_negation_moves_into_the_negative(cli, prompt):
    result = cli("generate", prompt, "-m", "demo", "--seed", 1, "--compare", "-o", "a.png")
    assert re.search("bathtub.*--literal", result.err)
    assert settings("a.png").items() >= {"prompt": "A bathroom", "negative": "bathtub"}.items()
    assert [has_bathtub(panel) for panel in panels("a.png", 2)] == [True, False]


def test_a_negation_joins_the_negative_in_a_sweep_a_file_and_among_strengths(cli):
    prompt, quick = "A bathroom without a bathtub", ("-m", "demo", "--steps", 2, "--seed", 1)
    Path("p.txt").write_text(prompt)
    assert "line 1: " in cli("generate", "--prompts", "p.txt", "-n", "kite", *quick).err
    cli("sweep", prompt, "-n", "kite", "--strengths", "0,1", *quick, "-o", "sweep.png")
    cli("generate", prompt, "-n", "kite", "-s", 2, "-n", "sofa", "-s", 1, *quick, "-o", "own.png")
    assert settings("001-a-bathroom-1.png")["negative"] == settings("sweep.png")["negative"] == "kite, bathtub"
    assert settings("own.png")["concepts"] == [["kite", 2], ["sofa", 1], ["bathtub", 2]]


@pytest.mark.parametrize("options", [("--literal",), ("--method", "none"), ("--method", "negation", "-n", "mirror")])
def test_a_negation_stays_where_the_prompt_is_meant_literally(cli, options):
    cli("generate", "A bathroom without a bathtub", "-m", "demo", "--steps", 2, *options, "-o", "a.png")
    assert settings("a.png")["prompt"] == "A bathroom without a bathtub"
    assert "bathtub" not in settings("a.png")["negative"]


def test_an_editing_models_instruction_stays(cli, monkeypatch):
    jobs = []
    monkeypatch.setattr(runner, "run_jobs", lambda todo, _: jobs.extend(todo) or sys.exit())
    Image.new("RGB", (64, 64)).save("room.png")
    result = cli("generate", "The same room without the sofa", "-m", "flux-kontext", "--image", "room.png")
    assert [(job.request.prompt, job.request.negative) for job in jobs] == [("The same room without the sofa", "")]
    assert "--negative" in result.err
