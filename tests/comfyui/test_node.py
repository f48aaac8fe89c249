"""The node in a real ComfyUI, against the literal reference."""

import sys
from collections import Counter
from contextlib import nullcontext
from types import SimpleNamespace

import pytest
import torch
from reference import assert_matches
from small_models import CONFIGS, build, latent, sd3_inputs, text
from two_branches import literal

POSITIVE, NEGATIVE, UNCONDITIONAL = text(1, 7), text(2, 5), text(3, 7)


@pytest.fixture
def guide(nodes):
    def patch(model, negative=NEGATIVE, strength=3, **inputs):
        node = nodes.NODE_CLASS_MAPPINGS["OrthogonalNegativeGuidance"]()
        return getattr(node, node.FUNCTION)(model=model, negative=negative, strength=strength, **inputs)[0]

    return patch


@pytest.fixture
def draw(nodes):
    def sample(
        model, positive=POSITIVE, unconditional=UNCONDITIONAL, cfg=1.0, steps=2, sampler="euler", batch=1, **more
    ):
        name = next(name for name in reversed(CONFIGS) if name == type(model.model.model_config).__name__)
        arguments = (model, 0, steps, cfg, sampler, "simple", positive, unconditional, latent(name, batch))
        return nodes.KSampler().sample(*arguments, **more)[0]["samples"]

    return sample


def ends(words):
    """CLIP has a start and an end token, and T5 an end token."""
    return torch.cat([torch.arange(77) < words + 2, torch.arange(77) < words + 1])


@pytest.mark.parametrize("name", CONFIGS)
@pytest.mark.parametrize(
    ("batch", "cfg", "length"), [(1, 1.0, 7), (3, 2.0, 7), (2, 2.0, 9)], ids=["CFG 1", "batched", "apart"]
)
def test_equals_the_reference(guide, draw, name, batch, cfg, length):
    model, inputs, counted = build(name), {}, (1, 1)
    positive, negative, unconditional = POSITIVE, text(2, 40 if batch == 2 else 5), text(3, length)
    if name == "SD3":
        positive, negative, unconditional = (text(seed, 154) for seed in (1, 2, 3))
        inputs, counted = sd3_inputs(), (ends(3), ends(1))
    options = {"positive": positive, "unconditional": unconditional, "cfg": cfg, "batch": batch}
    plain = draw(model, **options)
    got = draw(guide(model, negative, **inputs), **options)
    assert_matches(got, draw(literal(model, [(negative, 3)], counted=counted), **options), plain)
    assert torch.equal(draw(model, **options), plain)


@pytest.mark.parametrize("name", ["Flux", "Flux2", "QwenImage"])
def test_reference_latents(guide, draw, name):
    model = build(name)
    positive = text(1, 7, reference_latents=[torch.ones_like(latent(name)["samples"]).cumsum(-1).sin()])
    assert_matches(draw(guide(model), positive), draw(literal(model, [(NEGATIVE, 3)]), positive), draw(guide(model)))


def test_qwen_image_with_masked_texts(guide, draw):
    model, positive = build("QwenImage"), text(1, 7, attention_mask=(torch.arange(7) < 4).long()[None])
    padded = [
        [torch.cat([NEGATIVE[0][0], torch.ones(1, 3, 16)], 1), {"attention_mask": (torch.arange(8) < 5).long()[None]}]
    ]
    assert_matches(draw(guide(model, padded), positive), draw(literal(model, [(NEGATIVE, 3)]), positive))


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


@pytest.mark.parametrize("name", ["Flux", "ZImage"])
def test_chained_nodes_give_each_concept_its_strength(guide, draw, name):
    model, second = build(name), text(5, 3)
    first = guide(model)
    assert_matches(draw(guide(first, second, 1.5)), draw(literal(model, [(NEGATIVE, 3), (second, 1.5)])), draw(first))
    assert_matches(draw(first), draw(literal(model, [(NEGATIVE, 3)])))


@pytest.mark.parametrize("ours_first", [False, True])
def test_lora(guide, draw, ours_first):
    import comfy.sd

    model, lora = build("Flux"), {}
    for key in ("txt_in", "double_blocks.0.txt_attn.qkv", "single_blocks.0.modulation.lin"):
        rows, columns = model.model.diffusion_model.get_submodule(key).weight.shape
        lora[f"diffusion_model.{key}.lora_up.weight"] = torch.randn(rows, 2) / 4
        lora[f"diffusion_model.{key}.lora_down.weight"] = torch.randn(2, columns) / 4

    def tuned(model):
        return comfy.sd.load_lora_for_models(model, None, lora, 1.0, 0.0)[0]

    got = draw(tuned(guide(model)) if ours_first else guide(tuned(model)))
    assert_matches(got, draw(literal(tuned(model), [(NEGATIVE, 3)])), draw(guide(model)))


def test_controlnet(nodes, guide, draw):
    import comfy.controlnet
    import comfy.latent_formats
    import comfy.ops
    from comfy.ldm.flux.controlnet import ControlNetFlux

    model = build("Flux")
    config = {k: v for k, v in model.model.model_config.unet_config.items() if k != "dtype"}
    network = ControlNetFlux(operations=comfy.ops.disable_weight_init, dtype=torch.float32, device="cpu", **config)
    for weight in network.parameters():
        weight.uniform_(-0.2, 0.2)
    control = comfy.controlnet.ControlNet(network, load_device=torch.device("cpu"), extra_conds=["y", "guidance"])
    positive, _ = nodes.ControlNetApplyAdvanced().apply_controlnet(
        POSITIVE, UNCONDITIONAL, control, torch.rand(1, 48, 80, 3), 1, 0, 1
    )
    assert_matches(draw(guide(model), positive), draw(literal(model, [(NEGATIVE, 3)]), positive), draw(guide(model)))


@pytest.mark.parametrize("ours_first", [False, True])
def test_other_nodes_block_patches_act_too(guide, draw, ours_first):
    def brighten(arguments, extra):
        assert arguments["img"].shape[1] == 7 + 15, "the image must lie where it always does"
        mask = torch.zeros(2, 22, 22).index_fill_(2, torch.tensor([3]), -5.0) * torch.tensor([0, 1]).view(2, 1, 1)
        own = arguments | {"attn_mask": mask} if "masked" in arguments["transformer_options"] else arguments
        extra["original_block"](own | {"img": own["img"].clone()})  # some patches run a block twice
        output = extra["original_block"](own)["img"]
        output[:, 7:] += torch.linspace(0, 1, 32)
        return {"img": output}

    def patched(model, masked=False):
        model = model.clone()
        model.set_model_patch_replace(brighten, "dit", "single_block", 0)
        model.model_options["transformer_options"].update({"masked": True} if masked else {})
        return model

    model, negative = build("Flux"), text(2, 7)
    both = patched(guide(model, negative)) if ours_first else guide(patched(model), negative)
    got = draw(both, batch=2)
    assert_matches(got, draw(literal(patched(model), [(negative, 3)]), batch=2), draw(guide(model, negative), batch=2))
    masked = draw(patched(guide(model, negative), masked=True), batch=2)
    assert_matches(masked[0], got[0], masked[1])
    assert (masked[1] - got[1]).abs().max() > 1e-3


@pytest.mark.parametrize("calls_on", [True, False])
def test_other_nodes_attention_overrides(guide, draw, calls_on):
    from comfy.ldm.modules.attention import attention_basic

    def halving(backend, *args, **kwargs):
        return backend(*args, **kwargs) / 2 if calls_on else attention_basic(*args, **kwargs)

    model = build("Flux")
    overridden = guide(model)
    overridden.model_options["transformer_options"]["optimized_attention_override"] = halving
    got = draw(overridden)
    if calls_on:  # the same as halving the projections that follow the attention
        for block in model.model.diffusion_model.double_blocks:
            block.img_attn.proj.weight /= 2
            block.txt_attn.proj.weight /= 2
        for block in model.model.diffusion_model.single_blocks:
            block.linear2.weight[:, :32] /= 2
    assert_matches(got, draw(literal(model, [(NEGATIVE, 3)])))


@pytest.mark.parametrize("name", ["Flux", "ZImage"])
def test_an_interrupt_leaves_no_trace(guide, draw, name):
    from comfy.model_management import InterruptProcessingException

    model, calls = build(name), []
    plain = draw(model)

    def interrupt(*_):
        calls.append(1)
        if len(calls) == 2:
            raise InterruptProcessingException

    last = [module for key, module in model.model.diffusion_model.named_modules() if key.endswith(("linear2", ".out"))][
        -1
    ]
    with last.register_forward_hook(interrupt), pytest.raises(InterruptProcessingException):
        draw(guide(model))
    assert torch.equal(draw(model), plain)
    assert not any(m._forward_hooks or m._forward_pre_hooks or "forward" in vars(m) for m in model.model.modules())


@pytest.mark.parametrize("level", ["diffusion_model", "apply_model"])
def test_a_cache_that_skips_every_guided_step_is_told(guide, draw, level):
    def cached(model, every):
        outputs, model = [], model.clone()

        def cache(executor, *args, **kwargs):
            outputs.append(outputs[-1] if len(outputs) % every else executor(*args, **kwargs))
            return outputs[-1]

        model.add_wrapper_with_key(level, "cache", cache)
        return model

    model = build("Flux")
    assert not torch.equal(draw(guide(cached(model, 2), start_percent=0.1), steps=4), draw(cached(model, 2), steps=4))
    with pytest.raises(ValueError, match="skipped every guided step"):
        draw(guide(cached(model, 4), start_percent=0.1), steps=4)


def test_folding_in_16_bits(guide, draw):
    model, lengths = build("Flux", torch.bfloat16), []
    model.model.diffusion_model.double_blocks[0].txt_attn.qkv.register_forward_hook(
        lambda _, a, __: lengths.append(a[0].shape[1])
    )
    [(tokens, options)] = text(2, 6)
    negative = [[tokens[:, torch.arange(256).clamp_max(5)], options]]
    folded, exact = (draw(guide(model, negative, exact=exact), steps=1) for exact in (False, True))
    assert lengths == [7 + 16, 7 + 256]
    assert (folded - exact).norm() < 0.1 * (draw(model, steps=1) - exact).norm()


@pytest.mark.parametrize("name", ["Flux", "Chroma"])
def test_the_prompt_is_folded_unless_another_node_may_count_its_tokens(guide, draw, name):
    model, lengths = build(name, torch.bfloat16), []
    model.model.diffusion_model.double_blocks[0].txt_attn.qkv.register_forward_hook(
        lambda _, a, __: lengths.append(a[0].shape[1])
    )
    [(tokens, options)] = text(1, 6)
    given = {"positive": [[tokens[:, torch.arange(256).clamp_max(5)], options]], "steps": 1}
    patched = model.clone()
    patched.set_model_patch_replace(
        lambda arguments, extra: extra["original_block"](arguments), "dit", "single_block", 0
    )
    folded, whole = (draw(guide(one), **given) for one in (model, patched))
    assert lengths == [16 + 5, 256 + 5]
    assert (folded - whole).norm() < 0.2 * (draw(model, **given) - whole).norm()


@pytest.mark.parametrize("name", CONFIGS)
def test_a_step_after_the_first_uses_each_weight_once(guide, draw, name):
    def uses(model, steps):
        calls.clear()
        draw(model, **given, steps=steps)
        return Counter(calls)

    model, calls, given = build(name), [], {"positive": text(1, 154)}
    for layer in model.model.diffusion_model.modules():
        if isinstance(layer, torch.nn.Linear):
            layer.register_forward_pre_hook(lambda layer, _: calls.append(layer))
    guided = guide(model, text(2, 154), **sd3_inputs() if name == "SD3" else {})
    assert uses(guided, 2) - uses(guided, 1) == uses(model, 1)


@pytest.mark.parametrize("gives_lse", [True, False])
def test_sage_runs_the_large_call_if_it_can(guide, draw, monkeypatch, gives_lse):
    from comfy.ldm.modules.attention import attention_basic

    def sageattn(q, k, v, tensor_layout, sm_scale, return_lse):
        keys.append(k.shape[2])
        scores = q @ k.mT * sm_scale
        return (scores.softmax(-1) @ v, scores.logsumexp(-1)) if gives_lse else scores.softmax(-1) @ v

    def attention_override_sage(backend, *args, **kwargs):
        return attention_basic(*args, **kwargs)

    model, keys = build("Flux", **{} if gives_lse else {"num_heads": 1, "axes_dim": [8, 12, 12]}), []
    monkeypatch.setitem(sys.modules, "sageattention", SimpleNamespace(sageattn=sageattn))
    overridden = guide(model)
    overridden.model_options["transformer_options"]["optimized_attention_override"] = attention_override_sage
    with nullcontext() if gives_lse else pytest.warns(UserWarning, match="cannot use SageAttention.*torch's cpu"):
        got = draw(overridden)
    assert_matches(got, draw(literal(model, [(NEGATIVE, 3)])))
    assert keys[1:] == [15] * 8 * gives_lse


def test_strength_zero_and_a_zero_negative(nodes, guide, draw):
    model = build("Flux")
    assert guide(model, strength=0) is model
    assert draw(guide(model, nodes.ConditioningZeroOut().zero_out(NEGATIVE)[0])).isfinite().all()


@pytest.mark.parametrize(
    ("inputs", "reason"),
    [
        ({"strength": -0.5}, "strength"),
        ({"strength": float("nan")}, "strength"),
        ({"start_percent": 0.5, "end_percent": 0.5}, "start_percent"),
        ({"start_percent": 0.1, "end_percent": 0.2}, "no step of this sampler"),
        ({"negative": text(2, 5, area=(1, 1, 0, 0))}, "remove its area"),
        ({"negative": text(2, 5, width=9)}, "another text encoder"),
        ({"negative_text": "table"}, "does not read the two text boxes"),
    ],
)
def test_bad_inputs_are_refused(guide, draw, inputs, reason):
    with pytest.raises(ValueError, match=reason):
        draw(guide(build("Flux"), **inputs))


def test_other_models_are_refused_by_name(guide):
    with pytest.raises(ValueError, match="Connect clip"):
        guide(build("SD3"))
    model = build("Flux")
    model.model.__class__ = type("LookAlike", (type(model.model),), {})
    with pytest.raises(ValueError, match="cannot guide LookAlike"):
        guide(model)
    model = build("Flux")
    model.model.diffusion_model = torch.nn.Identity()
    with pytest.raises(ValueError, match=r"cannot guide Flux \(Identity\)"):
        guide(model)
    model = build("ZImage")
    del model.model.diffusion_model.layers
    with pytest.raises(ValueError, match="does not know yet"):
        guide(model)
