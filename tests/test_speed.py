"""The speed benchmark measures the right things. Nothing here depends on how long they take."""

import json
from dataclasses import replace

import pytest
import tiny
import torch
from reference import assert_matches

from orthoneg.bench.speed import counting, shapes, timing
from orthoneg.engine import texts
from orthoneg.families import FAMILIES
from orthoneg.guidance.methods import Orthogonal
from orthoneg.hosts.diffusers.concepts import parse

NARROW = {"num_attention_heads": 1}
NARROWER = {
    "sd3.5": {"caption_projection_dim": 64, "pos_embed_max_size": 8},
    "z-image": {"dim": 128, "n_heads": 1, "n_kv_heads": 1},
    "krea2": {"num_key_value_heads": 1, "intermediate_size": 64, "text_hidden_dim": 40, "text_intermediate_size": 8},
    "chroma": {"approximator_hidden_dim": 16},
    "wan": {"ffn_dim": 64},
    "ltx-2": {"audio_num_attention_heads": 1, "cross_attention_dim": 128, "audio_cross_attention_dim": 64},
    "minimax-h3": {"hidden_size": 128, "ffn_dim": 64},
    "sdxl": {
        "num_attention_heads": None,
        "block_out_channels": (32, 32, 32),
        "layers_per_block": 1,
        "transformer_layers_per_block": 1,
        "attention_head_dim": 1,
    },
}


@pytest.fixture
def narrow(monkeypatch):
    for name, family in FAMILIES.items():
        config = family.shape.config | ({} if name == "z-image" else NARROW) | NARROWER.get(name, {})
        monkeypatch.setitem(FAMILIES, name, replace(family, shape=replace(family.shape, config=config)))


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.usefixtures("narrow", "quick_bfloat16")
def test_random_weights(cli, family):
    video, batch = ["--frames", 2, "--blocks", 1] * bool(FAMILIES[family].frames), 1 if family == "minimax-h3" else 2
    result = cli("speed", "--family", family, "--size", "128x64", *video, "--batch", batch, "--rounds", 1, "--json")
    assert result.status == 0, result.err
    forms = {row["form"]: row for row in json.loads(result.out)["timings"]}
    assert ("two-branch" in forms) == (family in ("flux", "sd3.5"))
    assert [forms[name]["flops"] for name in ("stock", "unguided", "cfg")] == [1, 1, 2]
    assert forms["default"]["flops"] <= forms["exact"]["flops"] > 1
    assert (forms["default"]["flops"] < 1) == (family in ("flux", "flux2", "sd3.5", "chroma", "krea2", "wan", "anima"))
    unfolded = FAMILIES[family].shape.text == 30 or family in ("ltx-2", "sdxl")
    assert (forms["default"]["flops"] == forms["exact"]["flops"]) == unfolded
    cuda = {row["form"]: row for row in json.loads(result.out)["cuda"]}
    assert cuda["unguided"] == {"form": "unguided", "operations": 0, "bytes": 0, "flops": 1, "weights": 1, "waits": 0}
    assert (cuda["default"]["weights"], cuda["default"]["waits"], cuda["cfg"]["weights"]) == (1, 0, 2)
    if not FAMILIES[family].frames:  # a video is guided in pieces
        assert 20 < cuda["default"]["operations"] <= (38 if FAMILIES[family].method == "orthogonal" else 62)
    assert forms["stock"]["peak_bytes"] == forms["unguided"]["peak_bytes"] <= forms["exact"]["peak_bytes"]
    assert forms["exact"]["memory"] > 1 or FAMILIES[family].diffusers.cross  # where the peak may lie elsewhere


@pytest.mark.parametrize("family", ["flux", "sd3.5"])
@pytest.mark.usefixtures("narrow")
def test_the_two_branch_baseline_computes_the_same_thing(family, monkeypatch):
    shape, seen, time_steps = FAMILIES[family].shape, [], timing.time_steps
    monkeypatch.setattr(timing, "time_steps", lambda *arguments: seen.append(time_steps(*arguments)) or seen[0])
    torch.manual_seed(0)
    sizes = shapes.Sizes(2, 4, 6, 120, torch.zeros(0))
    view, call = shapes.random_call(FAMILIES[family], shapes.block_counts(shape, 3), sizes)
    negative = shapes.embedded(view, sizes, call.inputs, "a bathtub")
    timing.measure(view, call, parse(negative, 4), Orthogonal(), ["exact", "two-branch"], rounds=1)
    outputs = seen[0][1]
    assert_matches(outputs["two-branch"], outputs["exact"], outputs["stock"])


@pytest.mark.usefixtures("quick_bfloat16")
def test_fluxs_budget_on_cuda(cli):
    costs = json.loads(cli("speed", "--rounds", 0, "--form", "fused", "--json").out)["cuda"]
    eager, fused = ((row["operations"], row["bytes"]) for row in costs)
    assert fused[0] <= 20 < eager[0] <= 35
    assert fused[1] <= 0.15e9 < eager[1] <= 0.3e9


@pytest.mark.parametrize("family", ["wan", "ltx-2", "minimax-h3"])
@pytest.mark.usefixtures("narrow")
def test_a_longer_video_costs_no_larger_share(cli, family):
    def costs(frames):
        given = ("--family", family, "--size", "1024x1024", "--frames", frames, "--blocks", 1, "--dtype", "bfloat16")
        report = json.loads(cli("speed", *given, "--form", "default", "--rounds", 0, "--json").out)
        return report["cuda"][0]["flops"], report["cuda"][0]["bytes"] / report["image_tokens"]

    (flops, moved), (more_flops, more_moved) = costs(2), costs(20)
    assert more_flops < max(flops, 1)
    assert more_moved < 1.02 * moved


def test_counting():
    layer, x, flag = torch.nn.Linear(8, 4, bias=False), torch.ones(2, 8), torch.ones(())

    def step():
        return layer(x).view(-1).relu_() if flag else layer(x), layer(x), x.tolist()

    with torch.no_grad():
        counts = counting.count(step, layer)
    moved = 2 * (64 + 128 + 32) + 2 * 32 + 4
    assert counts == counting.Counts(operations=4, bytes=moved, flops=2 * 128, weights=2 * 128, waits=2)


@pytest.mark.download
@pytest.mark.usefixtures("narrow", "quick_bfloat16")
def test_texts_from_a_real_encoder(cli):
    given = ("--encoder", "google/flan-t5-base", "-n", "bathtub", "--form", "default", "--rounds", 0, "--json")
    report = json.loads(cli("speed", *given).out)
    assert report["negative_tokens"] <= report["prompt_tokens"] <= 64


def test_a_real_model(cli):
    out = cli("speed", "--model", "demo", "--negative", "mirror", "--rounds", 1, "--method", "orthogonal").out
    assert "has 42 tokens" in cli("speed", "--model", "demo", "-n", "mirror, bathtub", "--rounds", 1).out
    assert all(word in out for word in ("two-branch", "cfg", "spread", "of the guidance's effect"))


def test_the_folding_error_is_small_and_would_show_a_wrong_fold(cli, monkeypatch):
    tiny.FAMILIES["flux-dev"].save("model")

    def measured():
        given = ("--model", "model", "--size", "32x32", "--dtype", "float16", "--form", "default", "--form", "exact")
        report = json.loads(cli("speed", *given, "--rounds", 1, "--json").out)
        assert report["negative_tokens"] < 512 / 4
        return report["folding_error"]

    assert 0 < measured() < 0.05
    fold = texts.fold
    monkeypatch.setattr(texts, "fold", lambda *given: (done := fold(*given))._replace(counts=done.counts.sign()))
    assert measured() > 0.2


@pytest.mark.parametrize(
    "arguments",
    [
        ("--blocks", 2, "-m", "demo"),
        ("--rounds", 0, "-m", "demo"),
        ("--negative", "sky"),
        ("--size", "48x48"),
        ("--frames", 2),
        ("--quantize", "4bit"),
    ],
)
def test_options_that_would_do_nothing_are_refused(refusal, arguments):
    assert arguments[0] in refusal("speed", *arguments)
