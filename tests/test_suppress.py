"""`suppress` on FLUX.1: its arguments, its schedule, and the faults that other tools are known for."""

import copy
import subprocess
import sys
from dataclasses import replace
from unittest import mock

import diffusers
import pytest
import torch
from diffusers.models.transformers.transformer_flux import FluxAttnProcessor
from reference import assert_matches, literal
from tiny import FAMILIES, VARIANTS

import orthoneg
from orthoneg import OrthonegError, suppress

flux = FAMILIES["flux-dev"]


@pytest.fixture
def pipe():
    return flux.build()


def embedded(pipe, prompt, length=12, extra=0):
    tokens, pooled, _ = pipe.encode_prompt(prompt, max_sequence_length=length)
    more = torch.randn(1, extra, tokens.shape[2], generator=torch.Generator().manual_seed(0))
    return {"prompt_embeds": torch.cat([tokens, more], 1), "pooled_prompt_embeds": pooled}


def refused_before_sampling(pipe, match, negative="bathtub", prompt="A bathroom", **arguments):
    with (
        mock.patch.object(pipe.scheduler, "step", side_effect=AssertionError("sampled")),
        pytest.raises(OrthonegError, match=match),
        suppress(pipe, negative, **arguments),
    ):
        flux.draw(pipe, prompt, num_inference_steps=28)


@pytest.mark.parametrize(("steps", "alpha", "tau"), [(4, 2, 0), (11, 2, 0), (12, 4, 0), (14, 4, 1), (28, 4, 2)])
def test_the_defaults_are_the_papers(pipe, steps, alpha, tau):
    with suppress(pipe, "bathtub"):
        got = flux.draw(pipe, num_inference_steps=steps)
    assert_matches(
        got, literal(flux, pipe, "A bathroom", {"bathtub": alpha}, range(tau, 99), num_inference_steps=steps)
    )


def test_the_negative_has_its_own_pooled_vector(pipe):
    own = orthoneg.encode(pipe, "bathtub", max_sequence_length=12)
    borrowed = replace(own, pooled_prompt_embeds=embedded(pipe, "A bathroom")["pooled_prompt_embeds"])
    with suppress(pipe, own):
        got = flux.draw(pipe)
    with suppress(pipe, borrowed):
        assert_matches(got, literal(flux, flux.build(), "A bathroom", {"bathtub": 2}), flux.draw(pipe))


def test_different_negatives_give_different_pictures(pipe):
    with suppress(pipe, "trees"):
        trees = flux.draw(pipe)
    with suppress(pipe, "sky"):
        assert (flux.draw(pipe) - trees).abs().max() > 0.01


def test_one_block_holds_calls_of_different_shapes(pipe):
    calls = [
        ("A bathroom", {}),
        (["A beach", "trees", "sky"], {"height": 20, "width": 32, "num_inference_steps": 3}),
        ("A beach", {"max_sequence_length": 30, "num_images_per_prompt": 2, "cfg": False}),
        ("A bathroom", {"cfg": True}),
    ]
    with suppress(pipe, "bathtub, red mirror"):
        results = [flux.draw(pipe, prompt, **options) for prompt, options in calls]
    for got, (prompt, options) in zip(results, calls, strict=True):
        assert_matches(got, literal(flux, pipe, prompt, {"bathtub, red mirror": 2}, **options))


@pytest.mark.parametrize("negative", ["", "  ", None, ["", None], {}, {"bathtub": 0}, {" ": 3}])
def test_no_negative_is_stock_and_touches_nothing(pipe, negative):
    plain = flux.draw(pipe, ["A bathroom", "A beach"])
    with suppress(pipe, negative):
        assert pipe.transformer._compiled_call_impl is None
        assert torch.equal(flux.draw(pipe, ["A bathroom", "A beach"]), plain)


def test_steps_outside_the_window_are_stock_bit_for_bit(pipe):
    def latents():
        seen = []
        flux.draw(pipe, num_inference_steps=4, callback_on_step_end=lambda *a: seen.append(a[3]["latents"]) or {})
        return seen

    plain = latents()
    with suppress(pipe, "bathtub", start_step=2):
        assert [torch.equal(*pair) for pair in zip(latents(), plain, strict=True)] == [True, True, False, False]


def test_img2img_counts_steps_from_the_top_of_the_schedule():
    tiny = VARIANTS[0]
    pipe = tiny.build()
    with suppress(pipe, "bathtub", start_step=3):
        got = tiny.draw(pipe)
    assert_matches(got, literal(tiny, pipe, "A bathroom", {"bathtub": 2}, range(3, 4)), tiny.draw(pipe))
    with pytest.raises(OrthonegError, match="runs steps 2 to 3"), suppress(pipe, "bathtub", end_step=2):
        tiny.draw(pipe)


def test_a_second_order_scheduler():
    sd3 = FAMILIES["sd3.5-large"]
    pipe = sd3.build()
    pipe.scheduler = diffusers.FlowMatchHeunDiscreteScheduler(shift=10)  # it divides by the last sigma
    with suppress(pipe, "bathtub", start_step=1, end_step=2):
        got = sd3.draw(pipe, num_inference_steps=3)
    assert_matches(got, literal(sd3, pipe, "A bathroom", {"bathtub": 2}, range(1, 2), num_inference_steps=3))


def test_the_prompt_as_embeddings_gets_the_same_guidance(pipe):
    with suppress(pipe, "bathtub"):
        assert torch.equal(
            flux.draw(pipe, None, **embedded(pipe, "A bathroom"), max_sequence_length=512), flux.draw(pipe)
        )


def test_729_extra_tokens_on_the_positive(pipe):
    given = embedded(pipe, "A bathroom", extra=729)
    with suppress(pipe, "bathtub"):
        got = flux.draw(pipe, None, **given)
    assert_matches(got, literal(flux, pipe, None, {"bathtub": 2}, negative_options={}, **given))


def test_a_prompt_that_changes_halfway(pipe):
    change = {"callback_on_step_end": lambda *_: {"prompt_embeds": embedded(pipe, "A beach")["prompt_embeds"]}}
    with suppress(pipe, "bathtub"):
        got, unchanged = flux.draw(pipe, **change), flux.draw(pipe)
    assert_matches(got, literal(flux, pipe, "A bathroom", {"bathtub": 2}, negative_options={}, **change), unchanged)


def test_512_by_320_with_unequal_texts(pipe):
    pipe.vae_scale_factor, size = 8, {"width": 512, "height": 320}
    negative = orthoneg.encode(pipe, "bathtub", max_sequence_length=5)
    with suppress(pipe, negative):
        got = flux.draw(pipe, **size)
    options = size | {"max_sequence_length": 5}
    assert_matches(got, literal(flux, pipe, "A bathroom", {"bathtub": 2}, negative_options=options, **size))


def test_a_zero_negative_gives_finite_output(pipe):
    with suppress(pipe, orthoneg.Embeddings(torch.zeros(1, 4, 16), torch.zeros(1, 16))):
        assert flux.draw(pipe).isfinite().all()


def test_autocast(pipe):
    with torch.autocast("cpu", torch.bfloat16):
        plain, expected = flux.draw(pipe), literal(flux, pipe, "A bathroom", {"bathtub": 4})
        with suppress(pipe, "bathtub", strength=4):
            got = flux.draw(pipe)
    assert (got - expected).norm() < 0.1 * (plain - expected).norm()


def test_the_block_goes_on_after_a_failed_or_cancelled_call(pipe):
    def cancel(pipe, *_):
        pipe._interrupt = True
        return {}

    plain = flux.draw(pipe)
    with suppress(pipe, "bathtub"):
        first = flux.draw(pipe)
        with pytest.raises(ZeroDivisionError):
            flux.draw(pipe, callback_on_step_end=lambda *_: 1 / 0)
        flux.draw(pipe, callback_on_step_end=cancel)
        assert torch.equal(flux.draw(pipe), first)
    assert torch.equal(flux.draw(pipe), plain)


@pytest.mark.parametrize("name", ["flux-dev", "z-image"])
def test_the_callers_arguments_are_unchanged(name):
    tiny, negatives = FAMILIES[name], ["bathtub", {"sky": 1}]
    pipe, before = tiny.build(), copy.deepcopy(negatives)
    with suppress(pipe, negatives):
        tiny.draw(pipe, ["A bathroom", "A beach"])
    assert negatives == before


def test_a_method_object(pipe):
    class Halved(orthoneg.Orthogonal):
        def guide_(self, parts, strengths):
            super().guide_(parts, [strength / 2 for strength in strengths])

    with suppress(pipe, "bathtub", strength=6, method=Halved()):
        got = flux.draw(pipe)
    assert_matches(got, literal(flux, pipe, "A bathroom", {"bathtub": 3}))


@pytest.mark.parametrize(
    ("arguments", "match"),
    [
        *[({"strength": value}, "strength must be") for value in (-1, float("nan"), float("inf"), "4", True)],
        ({"negative": {"bathtub": -1}}, "strength of 'bathtub'"),
        ({"negative": {"bathtub": 1}, "strength": 3}, "no effect"),
        ({"start_step": -1}, "start_step must be"),
        ({"start_step": 0.5}, "start_step must be"),
        ({"start_step": 28}, "no step would be guided"),
        ({"end_step": 2}, "no step would be guided"),
        ({"end_step": 29}, "outside the schedule of 28"),
        ({"start_step": 5, "end_step": 5}, "no step lies"),
        ({"negative": ["bathtub", "sky"]}, "2 entries, but the call has 1"),
        ({"negative": ["bathtub"], "prompt": ["A bathroom", "A beach"]}, "1 entries, but the call has 2"),
        ({"negative": []}, "empty list"),
        ({"negative": 7}, "not int"),
        ({"negative": torch.zeros(1, 3, 16)}, "Embeddings"),
        ({"negative": orthoneg.Embeddings(torch.ones(1, 3, 16))}, "pooled_prompt_embeds"),
        ({"negative": orthoneg.Embeddings(torch.ones(1, 3, 5))}, "shape"),
        ({"method": "magic"}, "orthogonal"),
    ],
)
def test_bad_arguments_are_refused(pipe, arguments, match):
    refused_before_sampling(pipe, match, **arguments)


def test_other_pipelines_are_refused_by_name():
    with pytest.raises(OrthonegError, match=r"DDPMPipeline.*FLUX\.1"):
        suppress(diffusers.DDPMPipeline(None, None), "bathtub")
    with pytest.raises(OrthonegError, match=r"Flux2KleinKVPipeline: it splits"):
        suppress(replace(FAMILIES["flux2-klein"], pipeline="Flux2KleinKVPipeline").build(), "bathtub")


def test_nested_blocks_are_refused(pipe):
    with suppress(pipe, "sky"):
        refused_before_sampling(pipe, "already inside")


def test_another_pipeline_on_the_same_transformer_is_refused(pipe):
    other = diffusers.FluxPipeline(**pipe.components | {"scheduler": copy.deepcopy(pipe.scheduler)})
    with suppress(pipe, "bathtub"):
        for _ in range(2):
            with pytest.raises(OrthonegError, match="something other than the pipeline"):
                flux.draw(other)
            flux.draw(pipe)


def test_a_subclass_works(pipe):
    class Mine(diffusers.FluxPipeline):
        def encode_prompt(self, *args, **kwargs):
            return super().encode_prompt(*args, **kwargs)

    mine = Mine(**pipe.components)
    with suppress(mine, "bathtub"):
        got = flux.draw(mine)
    assert_matches(got, literal(flux, pipe, "A bathroom", {"bathtub": 2}))


def test_a_look_alike_that_lacks_a_part_is_refused(pipe):
    del pipe.transformer.single_transformer_blocks[0].norm
    refused_before_sampling(pipe, r"not built like FLUX\.1.*norm")


def test_a_fused_engine_is_refused(pipe):
    pipe.transformer.forward = lambda hidden_states, **_: (hidden_states,)
    refused_before_sampling(pipe, "never calls its blocks")
    pipe.transformer = torch.nn.Identity()
    refused_before_sampling(pipe, "cannot guide Identity")


def test_attention_that_never_reaches_us_is_refused(pipe):
    class Fused:
        def __call__(self, attn, hidden_states, *args, **kwargs):
            return hidden_states

    pipe.transformer.single_transformer_blocks[1].attn.processor = Fused()
    refused_before_sampling(pipe, r"never reached.*Fused")


def test_unknown_keywords_are_passed_on(pipe):
    seen = []

    class Curious(FluxAttnProcessor):
        def __call__(self, attn, hidden_states, text=None, mask=None, rope=None, novelty=None):
            seen.append(novelty)
            return super().__call__(attn, hidden_states, text, mask, rope)

    pipe.transformer.set_attn_processor(Curious())
    stock = pipe.transformer.forward
    pipe.transformer.forward = lambda *, later, **kwargs: seen.append(later) or stock(**kwargs)
    pipe.transformer.register_forward_pre_hook(lambda _, a, k: (a, k | {"later": "later"}), with_kwargs=True)
    with suppress(pipe, "bathtub"):
        flux.draw(pipe, joint_attention_kwargs={"novelty": "new"})
    assert seen[-4:] == ["later", "new", "new", "new"]


def test_no_family_needs_anothers_host_module():
    script = """
import sys
for name in ("z_image", "qwenimage21", "flux3", "krea2", "sd3"):
    sys.modules[f"diffusers.models.transformers.transformer_{name}"] = None
from orthoneg.families import family_of
print(family_of("FluxPipeline").name)
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "FLUX.1\n"


@pytest.mark.parametrize("ours_first", [False, True])
def test_another_block_patch_acts_too(pipe, ours_first):
    def brighten(block, args, kwargs, output):
        assert kwargs["hidden_states"].shape[1] == 28
        assert [part.shape[1] for part in output] == [12, 28]
        return output[0], output[1] + torch.linspace(0, 1, 32)

    block = pipe.transformer.single_transformer_blocks[0]
    if not ours_first:
        block.register_forward_hook(brighten, with_kwargs=True)
    with suppress(pipe, "bathtub"):
        if ours_first:
            block.register_forward_hook(brighten, with_kwargs=True)
        got = flux.draw(pipe)
    assert_matches(got, literal(flux, pipe, "A bathroom", {"bathtub": 2}), flux.draw(pipe))


def test_a_per_row_mask_acts_too(pipe):
    mask = torch.ones(2, 1, 40, 40, dtype=torch.bool)
    mask[0, :, 12:26, :12] = False  # half of the first picture cannot see the prompt...
    mask[0, :, 12:26, 0] = True  # ...but for one token
    mask[1, :, 12:, 2:6] = False
    prompts, options = ["A bathroom", "A beach"], {"joint_attention_kwargs": {"attention_mask": mask}}
    with suppress(pipe, "bathtub"):
        got, unmasked = flux.draw(pipe, prompts, **options), flux.draw(pipe, prompts)
    assert_matches(got, literal(flux, pipe, prompts, {"bathtub": 2}, negative_options={}, **options), unmasked)
