"""The contract that the families for video, and those with cross-attention, keep."""

import diffusers as d
import numpy as np
import pytest
import torch
from PIL import Image
from reference import STRONG, assert_matches
from reference_video import denoisers, literal
from test_families import NEGATIVES, PROMPTS
from tiny_video import CROSS, FAMILIES, VARIANTS

import orthoneg
from orthoneg import OrthonegError, suppress
from orthoneg.guidance import attention

STRENGTHS = {"anchored": STRONG, "orthogonal": 3, "nag": 5, "nasa": 0.5}


def among(tinies, *names):
    return pytest.mark.parametrize("tiny", [pytest.param(tinies[name], id=name) for name in names or tinies])


@among(FAMILIES)
@pytest.mark.parametrize("method", STRENGTHS)
def test_equals_the_reference(tiny, method):
    pipe, alpha, pair = tiny.build(), STRENGTHS[method], method in ("anchored", "nasa")
    prompt, negative, cfg = PROMPTS[pair], NEGATIVES[pair], tiny.cfg is not None and method != "nag"
    with suppress(pipe, negative, strength=alpha, method=method):
        got = tiny.draw(pipe, prompt, cfg=cfg)
    expected = literal(tiny, pipe, prompt, {negative: alpha}, method, cfg=cfg)
    assert_matches(got, expected, tiny.draw(pipe, prompt, cfg=cfg))


@among(VARIANTS)
def test_other_pipelines_equal_the_reference(tiny):
    pipe, cfg = tiny.build().to(torch.float64 if "XL" in tiny.pipeline else torch.float32), tiny.cfg is not None
    with suppress(pipe, "bathtub", strength=STRONG):
        got = tiny.draw(pipe, cfg=cfg)
    assert_matches(got, literal(tiny, pipe, "A bathroom", {"bathtub": STRONG}, cfg=cfg), tiny.draw(pipe, cfg=cfg))


@among(CROSS)
def test_a_batch_of_unequal_texts_equals_the_reference(tiny):
    pipe, concepts = tiny.build(), {NEGATIVES[0]: [STRONG, 0, 0], NEGATIVES[1]: [0, STRONG, 0]}
    if "XL" in tiny.pipeline:  # this strength under CFG makes float32's rounding in its U-Net 2e-5
        pipe.to(torch.float64)
    with suppress(pipe, [*NEGATIVES[:2], ""], strength=STRONG):
        got = tiny.draw(pipe, PROMPTS, cfg=True)
    assert_matches(got, literal(tiny, pipe, PROMPTS, concepts, cfg=True), tiny.draw(pipe, PROMPTS, cfg=True))


def means(levels, spans, height, width):
    """Over each token."""
    frames = torch.stack([part.mean(0) for part in levels.split(spans)])
    return frames.view(len(spans), height, -1, width, levels.shape[2] // width).mean((2, 4)).flatten()


H3_SPANS = [1, 4, 4, 4, 4] * 7 + [1, 4]
# The frames in each latent frame; the grids; how many tokens come before them.
MASKED = {
    "wan2.2": ([1, 4], [(2, 4)], 0),
    "vace": ([1, 4], [(2, 4)], 8),
    "ltx-2.3": ([1, 8], [(8, 16)], 0),
    "anima": ([1], [(4, 7)], 0),
    "sdxl": ([1], [(4, 10), (2, 5)], 0),
    "h3": (H3_SPANS, [(1, 2)], 414),
    "h3 editing": ([1], [(2, 3)], 30),
}


@pytest.mark.parametrize("name", MASKED)
def test_a_mask_for_each_frame_with_keep_in_a_window(name, monkeypatch):
    monkeypatch.setattr(attention, "CPU_CHUNK", 100)
    tiny, (spans, grids, before) = (FAMILIES | VARIANTS)[name], MASKED[name]
    pipe, keep, (height, width) = tiny.build(), ["mirror", "a red sky"], grids[0]
    levels = torch.rand(sum(spans), 2 * height, width, generator=torch.Generator().manual_seed(0)) ** 3
    levels[0, :2, :1] = 0
    options = {} if "Image" in tiny.pipeline else {"num_inference_steps": 4}

    def weights(tokens):
        fitting = [x for x in (means(levels, spans, *grid) for grid in grids) if before + len(x) == tokens]
        return torch.cat([torch.zeros(before), fitting[0]]) if fitting else torch.zeros(tokens)  # the second: audio

    with suppress(pipe, "bathtub", strength=5 * STRONG, mask=levels, keep=keep, start_step=1, end_step=3):
        got = tiny.draw(pipe, **options)
    how = {"window": range(1, 3), "keep": keep, "mask": weights}
    expected = literal(tiny, pipe, "A bathroom", {"bathtub": 5 * STRONG}, **how, **options)
    assert_matches(got, expected, tiny.draw(pipe, **options))


def test_the_forms_of_a_mask_for_a_video():
    tiny = FAMILIES["wan"]
    pipe, lower = tiny.build(), np.repeat([[0], [255]], 6, 1).astype(np.uint8)

    def draw(mask):
        with suppress(pipe, "bathtub", strength=STRONG, mask=mask):
            return tiny.draw(pipe)

    right, frames = draw(lower), np.stack([lower] * 5)
    for mask in ([Image.fromarray(lower)] * 5, [lower], frames, frames[..., None].repeat(3, 3), frames[None] / 255):
        assert_matches(draw(mask), right, tiny.draw(pipe))
    for count in (2 + 4, 9):
        with pytest.raises(OrthonegError, match=f"has {count} frames, and the video has 5"):
            draw([lower] * count)
    with pytest.raises(OrthonegError, match="all of one size"):
        draw([lower, lower.T])
    with pytest.raises(OrthonegError, match="black"):
        draw(0 * frames)
    with pytest.raises(OrthonegError, match=r"shape \(height, width\)"):
        suppress(FAMILIES["sdxl"].build(), "bathtub", mask=frames)


@among(FAMILIES)
def test_what_must_change_nothing_and_an_exception_leaves_no_trace(tiny):
    pipe = tiny.build()
    before = tiny.draw(pipe)
    with suppress(pipe, "bathtub", strength=0):
        assert torch.equal(tiny.draw(pipe), before)
    with suppress(pipe, "A bathroom"):
        assert_matches(tiny.draw(pipe), before)

    def interrupt(*_):
        if pipe.scheduler.step_index:
            raise KeyboardInterrupt

    linear = [module for name, module in denoisers(pipe)[-1].named_modules() if name.endswith("to_v")][-1]
    with linear.register_forward_hook(interrupt), pytest.raises(KeyboardInterrupt), suppress(pipe, "bathtub"):
        tiny.draw(pipe)
    assert torch.equal(tiny.draw(pipe), before)
    modules = [module for model in denoisers(pipe) for module in model.modules()]
    assert not any(m._forward_hooks or m._forward_pre_hooks or m._compiled_call_impl for m in modules)


@among(FAMILIES)
def test_wrap_embeddings_exact_and_the_map_give_the_same(tiny):
    pipe, cfg = tiny.build(), tiny.cfg is not None
    with suppress(pipe, "bathtub", strength=STRONG):
        right = tiny.draw(pipe, cfg=cfg)
    assert torch.equal(tiny.draw(orthoneg.wrap(pipe, strength=STRONG), cfg=cfg, negative_prompt="bathtub"), right)
    length = {name: value for name, value in tiny.options.items() if name == "max_sequence_length"}
    heat = orthoneg.Heatmap(pipe)
    with suppress(pipe, orthoneg.encode(pipe, "bathtub", **length), strength=STRONG, exact=True, method=heat):
        assert_matches(tiny.draw(pipe, cfg=cfg), right)
    assert heat.values((1, 1)).min() > 0
    assert heat.values((1, 1)).shape[0] < heat.values((1, 1)).shape[1]


@among(FAMILIES)
def test_bfloat16_stays_near_float32(tiny):
    pipe = tiny.build().to(torch.bfloat16)
    plain = tiny.draw(pipe).float()
    with suppress(pipe, "bathtub", strength=10, method="orthogonal"):
        got = tiny.draw(pipe).float()
    expected = literal(tiny, pipe, "A bathroom", {"bathtub": 10}, "orthogonal").float()
    assert (got - expected).norm() < 0.3 * (plain - expected).norm()


@among(CROSS, "wan", "ltx-2", "anima", "sdxl")
def test_truncation_is_reported(tiny):
    pipe = tiny.build()
    with pytest.warns(orthoneg.TruncationWarning, match="truncated"), suppress(pipe, "blurry " * 30):
        assert tiny.draw(pipe).isfinite().all()


@pytest.mark.parametrize(
    ("name", "limit", "longer"),
    [
        ("wan2.2", 2**29, [1, 0, 1, 0]),
        ("sdxl", 2**29, [1, 0, 0, 0]),
        ("ltx-2", 2**29, [1, 0, 0, 0]),
        ("ltx-2", 99, [1] * 4),
        ("ltx-2.3", 2**29, [1] * 4),
    ],
)
def test_a_negatives_keys_are_computed_once_for_each_expert(name, limit, longer, monkeypatch):
    monkeypatch.setattr("orthoneg.engine.cross.KEPT_BYTES", limit)
    tiny, lengths = FAMILIES[name], []
    pipe = tiny.build()
    for model in denoisers(pipe):
        layer = next(module for name, module in model.named_modules() if name.endswith(".attn2.to_k"))
        layer.register_forward_hook(lambda _, __, keys: lengths.append(keys.shape[1]))
    tiny.draw(pipe, num_inference_steps=4)
    with suppress(pipe, "bathtub"):
        tiny.draw(pipe, num_inference_steps=4)
    assert [length > lengths[0] for length in lengths[4:]] == longer


def test_vsf_is_one_softmax_over_the_prompt_and_the_flipped_negative():
    q, k, v = torch.randn(3, 1, 2, 9, 8, dtype=torch.float64)
    prompt, negative = (attention.Keys(k[:, :, span], v[:, :, span]) for span in (slice(5), slice(5, None)))
    guidance = attention.Guidance(orthoneg.VSF(), [torch.full((1, 1, 1, 1), 3.0)])
    right = (q @ k.mT / 8**0.5).softmax(-1) @ torch.cat([prompt.v, -3 * negative.v], 2)
    assert_matches(attention.cross_attention(q, prompt, [negative], guidance), right)
    pipe = FAMILIES["wan"].build()
    with suppress(pipe, "bathtub", method="vsf"):
        assert not torch.allclose(FAMILIES["wan"].draw(pipe), FAMILIES["wan"].draw(FAMILIES["wan"].build()))


def test_ltx_2s_second_stage():
    tiny = FAMILIES["ltx-2.3"]
    pipe, options = tiny.build(), {"sigmas": [0.9, 0.7, 0.4], "noise_scale": 0.9, "height": 64}
    options["latents"] = torch.randn(1, 4, 2, 16, 16)
    with suppress(pipe, "bathtub", strength=STRONG) as run:
        tiny.draw(pipe)
        got = tiny.draw(pipe, **options)
    assert_matches(got, literal(tiny, pipe, "A bathroom", {"bathtub": STRONG}, **options), tiny.draw(pipe, **options))
    assert run.settings["steps"] == 3


@pytest.mark.parametrize("scheduler", [d.DDIMScheduler, d.LCMScheduler, d.EulerAncestralDiscreteScheduler])
def test_a_window_under_sdxls_schedulers(scheduler):
    tiny, options = FAMILIES["sdxl"], {"num_inference_steps": 4, "cfg": True}
    pipe = tiny.build().to(torch.float64)  # DDIM's large steps magnify rounding a hundred times
    pipe.scheduler = scheduler()
    with suppress(pipe, "bathtub", strength=STRONG, start_step=1, end_step=3):
        got = tiny.draw(pipe, **options)
    expected = literal(tiny, pipe, "A bathroom", {"bathtub": STRONG}, window=range(1, 3), **options)
    assert_matches(got, expected, tiny.draw(pipe, **options))


@pytest.mark.parametrize(
    "name",
    [
        "WanAnimatePipeline",
        "WanModularPipeline",
        "LTX2DFRPipeline",
        "StableDiffusionXLPAGPipeline",
        "PH3ImageModularPipeline",
        "LTXPipeline",
    ],
)
def test_other_variants_are_refused_by_name(name):
    with pytest.raises(OrthonegError, match=f"cannot guide {name}: "):
        suppress(object.__new__(getattr(d, name)), "bathtub")


def test_verify_refuses_a_video_before_drawing_it():
    with pytest.raises(OrthonegError, match="WanPipeline makes video"):
        orthoneg.verify(FAMILIES["wan"].build(), "A bathroom", "bathtub")


@pytest.mark.parametrize("method", ["unshared", "part-i2i", "part-t2t"])
def test_ablations_of_joint_attention_are_refused(method):
    with pytest.raises(OrthonegError, match="needs joint attention"):
        suppress(FAMILIES["wan"].build(), "bathtub", method=method)
