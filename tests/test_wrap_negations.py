"""`wrap(literal=False)` moves a prompt's negations. `suppress` and the benchmark never do."""

import copy
from pathlib import Path

import pytest
import torch
from diffusers import FluxPipeline
from runs import SMALL
from saved import settings
from tiny import FAMILIES

import orthoneg
from orthoneg import NoEffectWarning, OrthonegError, suppress, wrap

flux = FAMILIES["flux-dev"]
WITHOUT = "A bathroom without a bathtub"


@pytest.fixture(scope="module")
def pipe():
    return flux.build()


@pytest.mark.parametrize("name", ["flux-dev", "z-image", "flux3"])
def test_a_negation_draws_as_a_negative_prompt_does_and_is_logged(name, caplog):
    tiny = FAMILIES[name]
    pipe = tiny.build()
    caplog.set_level("INFO", "orthoneg")
    got = tiny.draw(wrap(pipe, literal=False), WITHOUT)
    assert caplog.messages == ['orthoneg: Moved "bathtub" to the negative. The prompt is now "A bathroom".']
    assert torch.equal(got, tiny.draw(wrap(pipe), "A bathroom", negative_prompt="bathtub"))
    assert not torch.equal(got, tiny.draw(pipe, "A bathroom"))


@pytest.mark.parametrize(
    ("given", "meant"),
    [
        ({"negative_prompt": "sky"}, {"negative_prompt": "sky, bathtub"}),
        ({"negative_prompt": "Bathtub"}, {"negative_prompt": "Bathtub"}),
        ({"negative_prompt": {"sky": 3}}, {"negative_prompt": {"sky": 3, "bathtub": None}}),
        ({"true_cfg_scale": 2}, {"true_cfg_scale": 2, "negative_prompt": "bathtub"}),
        (
            {"prompt_2": "A beach, no trees, no bathtub"},
            {"prompt_2": "A beach", "negative_prompt": "bathtub, trees"},
        ),
        (
            {"prompt": [WITHOUT, "A beach"]},
            {"prompt": ["A bathroom", "A beach"], "negative_prompt": ["bathtub", ""]},
        ),
        (
            {"prompt": ["A beach", WITHOUT], "negative_prompt": "sky"},
            {"prompt": ["A beach", "A bathroom"], "negative_prompt": ["sky", "sky, bathtub"]},
        ),
        (
            {"prompt": [WITHOUT, "A beach, no trees"], "negative_prompt": [None, "sky"]},
            {"prompt": ["A bathroom", "A beach"], "negative_prompt": ["bathtub", "sky, trees"]},
        ),
    ],
    ids=range(8),
)
def test_each_prompts_things_join_its_own_negative(pipe, given, meant):
    got = flux.draw(wrap(pipe, literal=False), **{"prompt": WITHOUT} | given)
    assert torch.equal(got, flux.draw(wrap(pipe), **meant))


def test_things_join_an_encoded_negative(pipe):
    got = flux.draw(wrap(pipe, literal=False), WITHOUT, negative_prompt=orthoneg.encode(pipe, "sky", **flux.options))
    assert torch.equal(got, flux.draw(wrap(pipe), negative_prompt={"sky": None, "bathtub": None}))


def test_a_positional_prompt_in_a_copy(pipe):
    def draw(call, *arguments):
        options = {"height": 16, "width": 16, "output_type": "latent", "num_inference_steps": 2}
        return call(*arguments, generator=torch.Generator().manual_seed(0), **options).images

    class Mine(type(pipe)):
        def __call__(self, *args, **kwargs):
            return super().__call__(*args, **kwargs)

    got = draw(copy.deepcopy(wrap(pipe, literal=False)), WITHOUT)
    assert torch.equal(got, draw(wrap(pipe), "A bathroom", None, "bathtub"))
    with pytest.warns(NoEffectWarning, match="finds no prompt"):
        draw(wrap(Mine(**pipe.components), literal=False), WITHOUT)


def test_an_unclear_negation_stays_with_a_warning(pipe, caplog):
    prompt = "The bathroom has no bathtub"
    assert torch.equal(flux.draw(wrap(pipe, literal=False), prompt), flux.draw(pipe, prompt))
    assert [(x.levelname, x.message[:27]) for x in caplog.records] == [("WARNING", 'orthoneg: Left "no bathtub"')]


def test_wrong_arguments_are_still_refused(pipe):
    with pytest.raises(OrthonegError, match="literal must be"):
        wrap(pipe, literal="no")
    with pytest.raises(OrthonegError, match="3 entries"):
        flux.draw(wrap(pipe, literal=False), [WITHOUT] * 2, negative_prompt=["sky"] * 3)


def test_wrap_by_default_and_at_strength_zero_is_the_stock_call(pipe):
    for wrapped in (wrap(pipe), wrap(pipe, literal=False, strength=0)):
        assert torch.equal(flux.draw(wrapped, WITHOUT), flux.draw(pipe, WITHOUT))


def test_suppress_never_rewrites_a_prompt(pipe):
    encoded = orthoneg.encode(pipe, WITHOUT, **flux.options)
    embeds = {"prompt_embeds": encoded.prompt_embeds, "pooled_prompt_embeds": encoded.pooled_prompt_embeds}
    with suppress(pipe, "sky") as run:
        got = flux.draw(pipe, WITHOUT)
        assert [concept["text"] for concept in run.settings["negatives"][0]] == ["sky"]
        assert torch.equal(got, flux.draw(pipe, None, **embeds))
        assert not torch.equal(got, flux.draw(pipe, "A bathroom"))


def test_a_benchmark_never_rewrites_a_prompt(cli, monkeypatch):
    seen, stock = set(), FluxPipeline.encode_prompt

    def encode_prompt(self, prompt, *args, **kwargs):
        seen.update([prompt] if isinstance(prompt, str) else prompt)
        return stock(self, prompt, *args, **kwargs)

    monkeypatch.setattr(FluxPipeline, "encode_prompt", encode_prompt)
    Path("two.csv").write_text(f"prompt,target\n{WITHOUT},mirror\n")
    result = cli("bench", "generate", *SMALL[2:], "--methods", "none,negation,orthogonal")
    assert result.status == 0, result.err
    assert seen - {""} == {WITHOUT, f"{WITHOUT} without mirror", "mirror"}
    stored = settings(next(Path("run/pictures/orthogonal").glob("*.png")))
    assert (stored["prompt"], stored["negative"]) == (WITHOUT, "mirror")
