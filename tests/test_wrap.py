"""`wrap`, what a block yields, blank negatives, and the memory of encoded texts."""

import copy
import json
import subprocess
import sys
from functools import partial

import pytest
import torch
from parts import add_lora
from tiny import FAMILIES
from tokenizers import normalizers

import orthoneg
from orthoneg import NoEffectWarning, OrthonegError, suppress, wrap
from orthoneg.hosts.diffusers import encoding

flux = FAMILIES["flux-dev"]


@pytest.fixture
def pipe():
    return flux.build()


@pytest.mark.parametrize("name", FAMILIES)
@pytest.mark.filterwarnings("error::orthoneg.NoEffectWarning")
def test_wrap_guides_the_negative_prompt_as_suppress_does(name):
    tiny = FAMILIES[name]
    pipe = tiny.build()
    wrapped, plain = wrap(pipe, strength=3), tiny.draw(pipe)
    with suppress(pipe, "bathtub", strength=3):
        right = tiny.draw(pipe)
    assert torch.equal(tiny.draw(wrapped, negative_prompt="bathtub"), right)
    assert not torch.equal(right, plain)
    for nothing in ({}, {"negative_prompt": None}, {"negative_prompt": " "}):
        assert torch.equal(tiny.draw(wrapped, **nothing), plain)
    assert torch.equal(tiny.draw(pipe), plain)


@pytest.mark.parametrize(
    ("name", "cfg", "blank"),
    [
        ("flux-dev", {"true_cfg_scale": 2}, ""),
        ("qwen-image", {"true_cfg_scale": 2}, " "),
        ("sd3.5-large", {"guidance_scale": 2}, ""),
        ("z-image", {"guidance_scale": 0.5}, ""),
    ],
)
def test_cfg_stays_on_with_a_blank_negative_of_its_own(name, cfg, blank):
    tiny, prompts, negatives = FAMILIES[name], ["A bathroom", "A beach"], ["bathtub", "sky"]
    pipe = tiny.build()
    with suppress(pipe, negatives):
        right, without = tiny.draw(pipe, prompts, **cfg, negative_prompt=[blank] * 2), tiny.draw(pipe, prompts)
    assert torch.equal(tiny.draw(wrap(pipe), prompts, **cfg, negative_prompt=negatives), right)
    assert not torch.equal(right, without)


def test_a_wrapped_pipeline_stands_in_for_the_pipeline(pipe):
    wrapped, options = wrap(pipe), {"height": 16, "width": 16, "output_type": "latent", "num_inference_steps": 2}
    assert isinstance(wrapped, type(pipe))
    assert wrapped.to("cpu") is wrapped
    wrapped.scheduler = copy.deepcopy(pipe.scheduler)
    assert pipe.scheduler is wrapped.scheduler
    results = [
        call(generator=torch.Generator().manual_seed(0), **options).images
        for call in (
            lambda **given: wrapped("A bathroom", negative_prompt="bathtub", **given),
            lambda **given: wrapped("A bathroom", None, "bathtub", **given),
            lambda **given: copy.deepcopy(wrapped)("A bathroom", negative_prompt="bathtub", **given),
            lambda **given: pipe("A bathroom", **given),
        )
    ]
    assert [torch.equal(results[0], other) for other in results[1:]] == [True, True, False]


def test_wrap_keeps_cfg_on_in_a_subclass_that_passes_its_arguments_on(pipe):
    class Mine(type(pipe)):
        def __call__(self, *args, **kwargs):
            return super().__call__(*args, **kwargs)

    assert torch.equal(flux.draw(wrap(Mine(**pipe.components)), cfg=True), flux.draw(wrap(pipe), cfg=True))


def test_wrap_at_strength_zero_is_stock_and_one_negative_serves_all_prompts(pipe):
    assert torch.equal(flux.draw(wrap(pipe, strength=0), cfg=True), flux.draw(pipe, cfg=True))
    one, text = (flux.draw(wrap(pipe), ["A beach", "sky"], negative_prompt=x) for x in (["trees"], "trees"))
    assert torch.equal(one, text)


def test_other_forms_of_a_negative_that_do_nothing_are_told(pipe):
    with pytest.warns(NoEffectWarning, match="ignores negative_prompt_2"):
        flux.draw(wrap(pipe), negative_prompt_2="sky")


def test_a_loaded_qwen_image_has_cfg_however_the_call_is_written(tmp_path):
    FAMILIES["qwen-image"].save(tmp_path)
    pipe = orthoneg.load(tmp_path)
    draw, embeds = (
        partial(FAMILIES["qwen-image"].draw, true_cfg_scale=4),
        orthoneg.encode(pipe, "A bathroom").prompt_embeds,
    )
    right = draw(pipe, negative_prompt=" ")
    for got in (draw(pipe), draw(pipe, negative_prompt=None), draw(pipe, None, prompt_embeds=embeds)):
        assert torch.equal(got, right)


def test_wrap_keeps_a_loaded_models_defaults():
    wrapped = wrap(orthoneg.load("demo"))
    wrapped("A bathroom", negative_prompt="bathtub")
    assert len(wrapped.scheduler.timesteps) == 12


def test_wrap_refuses_wrong_settings_at_once(pipe):
    with pytest.raises(OrthonegError, match="strength must be"):
        wrap(pipe, strength=-1)
    with pytest.raises(OrthonegError, match="wrapped already"):
        wrap(wrap(pipe))


@pytest.mark.parametrize("name", ["flux-dev", "sd3.5-large", "z-image", "krea2", "chroma", "flux3"])
def test_a_negative_prompt_that_the_pipeline_ignores_is_told(name, recwarn):
    tiny = FAMILIES[name]
    pipe = tiny.build()
    with suppress(pipe, "bathtub"):
        tiny.draw(pipe, negative_prompt="sky", cfg=True)
        assert not [w for w in recwarn if w.category is NoEffectWarning]
        with pytest.warns(NoEffectWarning, match="orthoneg.wrap"):
            tiny.draw(pipe, negative_prompt="sky")


def test_a_block_yields_what_its_latest_call_used(pipe):
    with suppress(pipe, {"bathtub": None, "sky": 4}) as run:
        assert run.settings is None
        flux.draw(pipe, num_inference_steps=4)
        assert (run.settings["strength"], run.settings["negatives"][0][0]) == (None, {"text": "bathtub", "strength": 2})
        flux.draw(pipe, num_inference_steps=28)
    assert json.loads(json.dumps(run.settings)) == {
        "method": "orthogonal",
        "negatives": [[{"text": "bathtub", "strength": 4}, {"text": "sky", "strength": 4}]],
        "strength": 4,
        "steps": 28,
        "start_step": 2,
        "end_step": 28,
        "exact": False,
        "keep": [],
        "mask": False,
        "muted": None,
    }
    with suppress(pipe, orthoneg.encode(pipe, "sky"), method=orthoneg.NAG(limit=2)) as run:
        flux.draw(pipe)
    assert json.loads(json.dumps(run.settings))["method"] == "NAG(norm=2, limit=2, mix=0.25)"
    with suppress(pipe, "") as run:
        assert (run.settings["strength"], run.settings["steps"], run.settings["exact"]) == (0, None, False)


@pytest.mark.parametrize("blank", ["", ",", " , ,\n", "...", "，", "\u200b", "-"])
def test_a_negative_that_names_nothing_is_no_guidance(pipe, blank):
    for negative in (blank, orthoneg.encode(pipe, blank), {blank: 3}):
        with suppress(pipe, negative):
            assert torch.equal(flux.draw(pipe), flux.draw(flux.build()))


def test_an_emoji_names_something(pipe):
    with suppress(pipe, "🛁"):
        assert not torch.equal(flux.draw(pipe), flux.draw(flux.build()))


def fuse_and_unload(encoder):
    add_lora(encoder)
    for layer in list(encoder.modules()):
        if hasattr(layer, "lora_A"):
            layer.merge()
    from diffusers.utils.peft_utils import recurse_remove_peft_layers

    recurse_remove_peft_layers(encoder)


CHANGES = {
    "a new encoder": lambda pipe: setattr(pipe, "text_encoder_2", flux.build(seed=1).text_encoder_2),
    "new weights": lambda pipe: pipe.text_encoder.load_state_dict(flux.build(seed=1).text_encoder.state_dict()),
    "a LoRA": lambda pipe: add_lora(pipe.text_encoder),
    "a fused LoRA": lambda pipe: fuse_and_unload(pipe.text_encoder),
    "its scale": lambda pipe: [
        m.set_scale("default", 0.5) for m in pipe.text_encoder_2.modules() if hasattr(m, "lora_A")
    ],
    "a LoRA turned off": lambda pipe: pipe.text_encoder_2.disable_adapters(),
    "padding on the left": lambda pipe: setattr(pipe.tokenizer_2, "padding_side", "left"),
    "a subclass": lambda pipe: setattr(pipe, "__class__", type("Mine", (type(pipe),), {})),
    "a new word": lambda pipe: pipe.tokenizer_2.add_tokens(["bath"]),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_negative_is_encoded_once_until_its_encoder_changes(pipe, change):
    add_lora(pipe.text_encoder_2)
    calls = []
    pipe.text_encoder.register_forward_hook(lambda *_: calls.append(1))

    def draw():
        with suppress(pipe, "bathtub"):
            return flux.draw(pipe)

    first = [draw() for _ in range(3)]
    assert len(calls) == 3 + 1
    assert torch.equal(first[0], first[2])
    CHANGES[change](pipe)
    changed = draw()
    assert len(calls) == 4 + 2
    encoding.CACHES.clear()
    assert torch.equal(changed, draw())


def test_copies_of_a_tokenizer_share_what_is_remembered(pipe):
    first = orthoneg.encode(pipe, "sky")
    pipe.tokenizer_2 = copy.deepcopy(pipe.tokenizer_2)
    orthoneg.encode(pipe, "sky")
    assert len(encoding.CACHES[pipe.text_encoder]) == 1

    pipe.tokenizer_2 = copy.deepcopy(pipe.tokenizer_2)
    pipe.tokenizer_2.backend_tokenizer.normalizer = normalizers.Replace("sky", "bathtub")
    assert not torch.equal(orthoneg.encode(pipe, "sky").prompt_embeds, first.prompt_embeds)


def test_remembered_texts_are_few_and_cannot_be_spoiled(pipe, monkeypatch):
    monkeypatch.setattr(encoding, "CACHED_TEXTS", 16)
    orthoneg.encode(pipe, "sky").prompt_embeds.zero_()
    assert orthoneg.encode(pipe, "sky").prompt_embeds.any()
    for count in range(2 * encoding.CACHED_TEXTS):
        orthoneg.encode(pipe, "sky " * count, max_sequence_length=80)
    assert len(encoding.CACHES[pipe.text_encoder]) == encoding.CACHED_TEXTS
    for _ in range(2):
        with pytest.warns(orthoneg.TruncationWarning):
            orthoneg.encode(pipe, "sky " * 9, max_sequence_length=4)


def test_the_documented_way_to_a_judge_needs_no_other_import():
    script = "import orthoneg; print(orthoneg.judge.parse_judge('demo').model)"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "demo\n"
