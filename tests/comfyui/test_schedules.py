"""Samplers, guiders and schedules."""

import pytest
import torch
from reference import assert_matches
from small_models import (
    NEGATIVE,
    POSITIVE,
    UNCONDITIONAL,
    build,
    latent,
    text,
)
from two_branches import literal


@pytest.mark.parametrize(("steps", "alpha", "tau"), [(4, 2, 0), (28, 4, 2)])
def test_the_defaults_are_the_papers(guide, draw, steps, alpha, tau):
    from comfy.samplers import calculate_sigmas

    model = build("Flux", depth=1, depth_single_blocks=1)
    first = float(calculate_sigmas(model.model.model_sampling, "simple", steps)[tau])
    expected = draw(literal(model, [(NEGATIVE, alpha)], lambda sigma: sigma <= first), steps=steps)
    assert_matches(draw(guide(model, strength=-1), steps=steps), expected)


@pytest.mark.parametrize("sampler", ["heun", "dpm_2"])
def test_a_window_with_a_sampler_that_evaluates_twice(guide, draw, sampler):
    model, options = build("Flux"), {"sampler": sampler, "steps": 4}
    high, low = (model.model.model_sampling.percent_to_sigma(percent) for percent in (0.15, 0.7))
    expected = draw(literal(model, [(NEGATIVE, 3)], lambda sigma: low <= sigma <= high), **options)
    assert_matches(
        draw(guide(model, start_percent=0.15, end_percent=0.7), **options), expected, draw(guide(model), **options)
    )


@pytest.mark.parametrize("kind", ["Basic", "CFG", "DualCFG"])
def test_guiders(guide, kind):
    import comfy.samplers
    from comfy_extras import nodes_custom_sampler as custom

    def sample(model):
        guider = comfy.samplers.CFGGuider(model) if kind == "CFG" else getattr(custom, f"Guider_{kind}")(model)
        guider.set_conds(
            *{"Basic": [POSITIVE], "CFG": [POSITIVE, UNCONDITIONAL]}.get(kind, [POSITIVE, text(4, 7), UNCONDITIONAL])
        )
        guider.set_cfg(*{"Basic": [1.0], "CFG": [2.0], "DualCFG": [2.0, 1.5]}[kind])
        empty = latent("Flux")["samples"]
        noise = torch.randn(empty.shape, generator=torch.Generator().manual_seed(0))
        return guider.sample(noise, empty, comfy.samplers.sampler_object("euler"), torch.tensor([1.0, 0.5, 0.0]))

    model = build("Flux")
    expected = sample(literal(model, [(NEGATIVE, 3)], positive=2 if kind == "DualCFG" else 0))
    assert_matches(sample(guide(model)), expected, sample(model))


def by_sigmas(run, model, sigmas, latents=None, sampler=None):
    import comfy.samplers

    return run(
        "SamplerCustom", model=model, add_noise=latents is None, noise_seed=0, cfg=1.0, positive=POSITIVE,
        negative=UNCONDITIONAL, sampler=sampler or comfy.samplers.sampler_object("euler"), sigmas=sigmas,
        latent_image=latents or latent("Flux"),
    )  # fmt: skip


def test_a_chained_sampler_with_a_zero_before_its_sigmas(run, guide, said):
    import comfy.samplers
    from comfy.k_diffusion.sampling import sample_euler

    chained = comfy.samplers.KSAMPLER(lambda model, x, sigmas, **options: sample_euler(model, x, sigmas[1:], **options))
    model, given = build("Flux"), (torch.tensor([0, 0.8, 0.5, 0.2, 0]), {"samples": torch.randn(1, 16, 6, 10)}, chained)
    models = guide(model), literal(model, [(NEGATIVE, 3)]), model
    assert_matches(*(by_sigmas(run, one, *given)["samples"] for one in models))
    assert "Guided 3 of 3 steps" in said()


@pytest.mark.parametrize("inputs", [{"end_percent": 0.4}, {"strength": -1}], ids=["an early end", "automatic"])
@pytest.mark.parametrize(
    ("scheduler", "split", "copied"),
    [("simple", 10, False), ("simple", 10, True), ("beta", 1, False), ("beta", 14, False)],
)
def test_two_samplers_equal_the_whole_run(run, guide, said, inputs, scheduler, split, copied):
    from comfy.samplers import calculate_sigmas

    model = guide(build("Flux", depth=1, depth_single_blocks=1), **inputs)
    sigmas = calculate_sigmas(model.model.model_sampling, scheduler, 20)
    first, second = (part.clone() if copied else part for part in (sigmas[: split + 1], sigmas[split:]))
    whole = by_sigmas(run, model, sigmas)["samples"]
    got = by_sigmas(run, model, second, by_sigmas(run, model, first))["samples"]
    assert (got - whole).abs().max() < 1e-4 * whole.abs().max()
    off = "end_percent" in inputs and split > 1
    assert ("no step of this sampler" if off else f"strength {3 if 'end_percent' in inputs else 4}") in said()


def test_a_detail_pass_after_the_window_is_plain(guide, draw):
    model, options = build("Flux"), {"denoise": 0.3, "steps": 3}
    assert torch.equal(draw(guide(model, end_percent=0.4), **options), draw(model, **options))
    assert_matches(draw(guide(model), **options), draw(literal(model, [(NEGATIVE, 3)]), **options))


def test_img2img_counts_its_own_steps(guide, draw, said):
    draw(guide(build("Flux"), strength=-1), steps=8, denoise=0.5)
    assert "Guided 8 of 8 steps: orthogonal, strength 2." in said()


def test_no_value_of_a_widget_fails_alone(guide, draw):
    model = build("Flux")
    assert torch.equal(draw(guide(model, strength=-0.9, start_percent=-0.999)), draw(guide(model, strength=-1)))
