"""The baselines and ablations, each against its own literal form."""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from reference import assert_matches, literal, orthogonal_part, weights
from saved import panels, pixels, settings
from tiny import FAMILIES

import orthoneg
from docs import example, source
from orthoneg import OrthonegError, suppress
from orthoneg.guidance.methods import METHODS
from orthoneg.guidance.methods.ablations import PARTS


def nag(z, positive, negative, scale, p=2, tau=2.5, alpha=0.25):
    z_positive, z_negative = (b.z[:, b.image].transpose(0, 1).flatten(1) for b in (positive, negative))  # all heads
    extrapolated = scale * z_positive - (scale - 1) * z_negative
    ratio = extrapolated.norm(p, 1, True) / z_positive.norm(p, 1, True)
    mixed = alpha * extrapolated * ratio.clamp_max(tau) / ratio + (1 - alpha) * z_positive
    z[:, positive.image] = mixed.unflatten(1, (len(z), -1)).transpose(0, 1)


def nasa(z, positive, negative, scale):
    z[:, positive.image] -= scale * negative.z[:, negative.image]


def vsf(z, positive, negative, scale, beta=0.0):
    k = torch.cat([positive.k, negative.k[:, negative.text]], 1)
    v = torch.cat([positive.v, -scale * negative.v[:, negative.text]], 1)
    bias = -beta * (torch.arange(k.shape[1]) >= positive.k.shape[1])
    z[:, positive.image] = weights(positive.q[:, positive.image], k, bias) @ v


def unprojected(z, positive, negative, alpha):
    z[:, positive.image] -= alpha * negative.z_i2t()


def on_part(name, z, positive, negative, alpha):
    z_positive, z_negative = (sum(branch.part(one) for one in name.split("+")) for branch in (positive, negative))
    z[:, positive.image if name[0] == "i" else positive.text] -= alpha * orthogonal_part(z_negative, z_positive)


CASES = {
    "nag": ("nag", 9, {"rule": nag}),
    "nag for SD3": (orthoneg.NAG(norm=1, limit=1.1, mix=0.125), 9, {"rule": partial(nag, p=1, tau=1.1, alpha=0.125)}),
    "nasa": ("nasa", 0.25, {"rule": nasa}),
    "unprojected": ("unprojected", 2, {"rule": unprojected}),
    "unshared": ("unshared", 3, {"share": False}),
    **{part: (f"part-{part}", 3, {"rule": partial(on_part, part)}) for part in PARTS if part != "i2i"},
}
PROMPTS = ["A bathroom", "A beach with trees"]


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("family", ["flux-dev", "sd3.5-medium"])
def test_equals_its_literal_form(case, family):
    (method, strength, form), tiny = CASES[case], FAMILIES[family]
    pipe = tiny.build()
    with suppress(pipe, ["bathtub", ""], strength=strength, method=method):
        got = tiny.draw(pipe, PROMPTS, cfg=True)
    expected = literal(tiny, pipe, PROMPTS, {"bathtub": [strength, 0]}, form=form, cfg=True)
    assert_matches(got, expected, tiny.draw(pipe, PROMPTS, cfg=True))


@pytest.mark.parametrize("beta", [0, 0.5])
def test_vsf_equals_its_literal_form_with_an_unpadded_negative(beta):
    tiny = FAMILIES["flux-dev"]
    pipe, form = tiny.build(), {"rule": partial(vsf, beta=beta)}
    with suppress(pipe, ["red bathtub", ""], method=orthoneg.VSF(offset=beta)):
        got = tiny.draw(pipe, PROMPTS)
    unpadded = {"max_sequence_length": 3}
    expected = literal(tiny, pipe, PROMPTS, {"red bathtub": [6, 0]}, form=form, negative_options=unpadded)
    assert_matches(got, expected, tiny.draw(pipe, PROMPTS))


def test_vsf_on_sd3_carries_only_the_unpadded_clip_and_t5_tokens():
    tiny, lengths = FAMILIES["sd3.5-large"], []
    pipe = tiny.build()
    pipe.transformer.transformer_blocks[0].attn.add_k_proj.register_forward_hook(
        lambda _, a, __: lengths.append(a[0].shape[1])
    )
    with suppress(pipe, "red bathtub", method="vsf"):
        tiny.draw(pipe)
    assert lengths == [9 + 12 + 4 + 3] * 2


@pytest.mark.parametrize("family", ["z-image", "qwen-image", "flux2-klein", "qwen-image-2.1"])
@pytest.mark.parametrize("case", ["nag", "nasa"])
def test_baselines_on_other_families(family, case):
    (method, strength, form), tiny = CASES[case], FAMILIES[family]
    pipe = tiny.build()
    with suppress(pipe, "bathtub", strength=strength, method=method):
        got = tiny.draw(pipe)
    assert_matches(got, literal(tiny, pipe, "A bathroom", {"bathtub": strength}, form=form), tiny.draw(pipe))


def test_guidance_on_i2i_subtracts_nothing():
    tiny = FAMILIES["flux-dev"]
    pipe = tiny.build()
    with suppress(pipe, "bathtub", method="part-i2i"):
        got = tiny.draw(pipe)
    assert_matches(got, literal(tiny, pipe, "A bathroom", {"bathtub": 2}, form={"rule": partial(on_part, "i2i")}))
    assert_matches(got, tiny.draw(pipe))


@pytest.mark.parametrize(
    ("family", "arguments", "reason"),
    [
        ("flux-dev", {"method": "nag", "strength": 1}, "above 1"),
        ("z-image", {"method": "unshared"}, "two image streams"),
        ("qwen-image", {"method": "part-t2t"}, "padded to the prompt's length"),
        ("qwen-image-2.1", {"method": "part-t2t"}, "text rows"),
    ],
)
def test_what_a_method_cannot_do_is_refused(family, arguments, reason):
    pipe = FAMILIES[family].build()
    with pytest.raises(OrthonegError, match=reason), suppress(pipe, "bathtub", **arguments):
        FAMILIES[family].draw(pipe)


@pytest.mark.parametrize(("steps", "scales"), [(28, [4, 0.2, 8]), (4, [4, 0.25, 6])])
def test_the_baselines_defaults_are_the_papers(steps, scales):
    methods = [METHODS[name]() for name in ("nag", "nasa", "vsf")]
    assert [(m.default_strength(steps), m.default_start(steps)) for m in methods] == [(s, 0) for s in scales]


DEMO = ("generate", "A bathroom", "-m", "demo", "--seed", 1)


def test_negation_and_cfg_through_the_command(cli):
    cli(*DEMO, "-n", "bathtub", "--method", "negation", "--compare", "-o", "negation.png")
    cli("generate", "A bathroom without bathtub", *DEMO[2:], "--literal", "-o", "spelled.png")
    cli(*DEMO, "-n", "bathtub", "--method", "none", "-o", "none.png")
    assert np.array_equal(panels("negation.png", 2), [pixels("none.png"), pixels("spelled.png")])

    cli(*DEMO, "-n", "bathtub", "--method", "cfg", "-o", "cfg.png")
    generator = torch.Generator().manual_seed(1)
    options = {"negative_prompt": "bathtub", "true_cfg_scale": 3.5, "num_inference_steps": 12, "generator": generator}
    assert np.array_equal(pixels("cfg.png")[::8, ::8], orthoneg.load("demo")("A bathroom", **options).images[0])
    assert settings("cfg.png").items() >= {"method": "cfg", "strength": 3.5, "start_step": None}.items()


def test_the_documented_method_is_the_papers_but_for_its_fade():
    pipe = orthoneg.load("demo")

    def latents(method):
        with suppress(pipe, "bathtub", method=method):
            return pipe("A bathroom", generator=torch.Generator().manual_seed(1), output_type="latent").images

    faded = example("benchmark.md", "# mine.py", {})["Mine"]()
    unfaded = example("benchmark.md", "# mine.py", {"parts.timestep / 1000": "1"})["Mine"]()
    assert_matches(latents(unfaded), latents("orthogonal"), latents(faded))


def test_a_method_in_a_file_of_its_own(cli, refusal):
    Path("mine.py").write_text(source("benchmark.md", "# mine.py"))
    options = ("--model", "demo", "--methods", "none,mine.py", "--seeds", "31,32", "--out", "run")
    assert cli("bench", "run", *options).status == 0
    plain, mine = pd.read_csv("run/summary.csv").to_dict("records")[:2]
    assert plain["suppression"] <= 35
    assert mine["suppression"] >= 90
    assert min(mine["alignment"], mine["quality"]) >= 4.5
    Path("empty.py").write_text("")
    assert "one subclass" in refusal(*DEMO, "-n", "bathtub", "--method", "empty.py")


@pytest.mark.parametrize(
    ("arguments", "option"),
    [
        (("--method", "magic"), "--method"),
        (("--method", "negation", "--strength", 2), "--strength"),
        (("--method", "cfg", "--strength", 1), "--strength"),
        (("--method", "cfg", "--start-step", 1), "--start-step"),
        (("--editor", "kontext=me/mine"), "--editor"),
    ],
)
def test_options_that_the_method_would_ignore_are_refused(refusal, arguments, option):
    assert option in refusal(*DEMO, "-n", "bathtub", *arguments)
