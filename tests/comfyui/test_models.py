"""Each family in a real ComfyUI, against the literal reference."""

import sys
from collections import Counter

import pytest
import stand_ins
import torch
from reference import assert_matches
from small_models import (
    CONFIGS,
    NEGATIVE,
    POSITIVE,
    SD3_TEXTS,
    build,
    ends,
    reference_latents,
    text,
)
from two_branches import literal


@pytest.mark.parametrize("name", CONFIGS)
@pytest.mark.parametrize(
    ("batch", "cfg", "length"), [(1, 1.0, 7), (3, 2.0, 7), (2, 2.0, 9)], ids=["CFG 1", "batched", "apart"]
)
def test_equals_the_reference(guide, draw, name, batch, cfg, length):
    model, inputs, counted = build(name), {}, (1, 1)
    positive, negative, unconditional = POSITIVE, text(2, 40 if batch == 2 else 5), text(3, length)
    if name == "SD3":
        positive, negative, unconditional = (text(seed, 154) for seed in (1, 2, 3))
        inputs, counted = SD3_TEXTS, (ends(3), ends(1))
    options = {"positive": positive, "unconditional": unconditional, "cfg": cfg, "batch": batch}
    plain = draw(model, **options)
    got = draw(guide(model, negative, **inputs), **options)
    assert_matches(got, draw(literal(model, [(negative, 3)], counted=counted), **options), plain)
    assert torch.equal(draw(model, **options), plain)


def test_qwen_image_with_masked_texts(guide, draw):
    model, positive = build("QwenImage"), text(1, 7, attention_mask=(torch.arange(7) < 4).long()[None])
    padded = [
        [torch.cat([NEGATIVE[0][0], torch.ones(1, 3, 16)], 1), {"attention_mask": (torch.arange(8) < 5).long()[None]}]
    ]
    assert_matches(draw(guide(model, padded), positive), draw(literal(model, [(NEGATIVE, 3)]), positive))


@pytest.mark.parametrize("name", ["Flux", "ZImage"])
def test_chained_nodes_give_each_concept_its_strength(guide, draw, name):
    model, second = build(name), text(5, 3)
    first = guide(model)
    assert_matches(draw(guide(first, second, 1.5)), draw(literal(model, [(NEGATIVE, 3), (second, 1.5)])), draw(first))
    assert_matches(draw(first), draw(literal(model, [(NEGATIVE, 3)])))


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


def test_flux2_folds_three_neighbours_into_one_at_the_middles_place(guide, draw, monkeypatch):
    (texts,) = (module for key, module in sys.modules.items() if key.endswith("orthoneg.engine.texts"))
    monkeypatch.setattr(texts, "FOLDED_DTYPES", (torch.float32,))  # in 16 bits, rounding would hide an error
    model, lengths, places = build("Flux2"), [], torch.arange(512)
    middles = places.where((places < 30) | (places >= 510), places // 3 * 3 + 1)
    network = model.model.diffusion_model
    network.double_blocks[0].txt_attn.qkv.register_forward_hook(lambda _, a, __: lengths.append(a[0].shape[1]))
    positive, negative = ([[tokens[:, middles], options]] for [(tokens, options)] in (text(1, 512), text(2, 512)))
    folded = draw(guide(model, negative), positive, steps=1)
    network.pe_embedder.register_forward_pre_hook(lambda _, a: torch.cat([a[0][:, middles], a[0][:, 512:]], 1))
    assert_matches(folded, draw(guide(model, negative, exact=True), positive, steps=1), draw(model, positive, steps=1))
    assert lengths[:2] == [2 * 192, 2 * 512]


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
    guided = guide(model, text(2, 154), **SD3_TEXTS if name == "SD3" else {})
    assert uses(guided, 2) - uses(guided, 1) == uses(model, 2) - uses(model, 1) != Counter()


def test_other_models_are_refused_by_name(guide, draw):
    model = build("Flux")
    model.model.__class__ = type("LookAlike", (type(model.model),), {})
    with pytest.raises(ValueError, match="cannot guide LookAlike"):
        guide(model)
    model = build("Flux")
    model.model.diffusion_model = torch.nn.Identity()
    with pytest.raises(ValueError, match=r"FLUX\.1 model: .* replaced the network with Identity"):
        guide(model)
    model = build("ZImage")
    del model.model.diffusion_model.layers
    with pytest.raises(ValueError, match="does not know yet"):
        draw(guide(model))


@pytest.mark.parametrize(
    ("name", "way"),
    [(name, None) for name in ("Flux", "Flux2", "QwenImage", "ZImage", "Flux3")]
    + [("Krea2", "index")]
    + [(name, "index_timestep_zero") for name in ("Flux2", "QwenImage", "Krea2")],
)
@pytest.mark.parametrize("length", [5, 40])
def test_reference_latents(guide, draw, name, way, length):
    from comfy.ldm.lumina.model import NextDiT

    if name == "ZImage" and not hasattr(NextDiT, "embed_all"):
        pytest.skip("this ComfyUI's Z-Image takes no references")
    model, negatives = build(name), [(text(2, length), 3), (text(4, 6), 1)]
    positive = text(1, 7, reference_latents=reference_latents(name), reference_latents_method=way)
    guided = guide(guide(model, *negatives[0]), *negatives[1])
    assert_matches(draw(guided, positive), draw(literal(model, negatives), positive), draw(guided))


def test_qwen_image_21_edits(guide, draw):
    model, beside = build("QwenImage21"), {"reference_latents": reference_latents("QwenImage21"), "image_slots": [3]}
    positive, negative = text(1, 7, **beside), text(2, 9, **beside)
    plain, options = draw(model, positive, cfg=2.0, batch=2), {"cfg": 2.0, "batch": 2}
    assert_matches(
        draw(guide(model, negative), positive, **options),
        draw(literal(model, [(negative, 3)]), positive, **options),
        plain,
    )
    assert (draw(guide(model), positive, **options) - plain).abs().max() > 1e-2


def test_distilled_flux3(guide, draw):
    model = build("Flux3", flow_map=True)
    assert_matches(draw(guide(model), steps=3), draw(literal(model, [(NEGATIVE, 3)]), steps=3), draw(model, steps=3))


def test_kleins_cache_of_references(nodes, run, guide, draw):
    if "FluxKVCache" not in nodes.NODE_CLASS_MAPPINGS:
        pytest.skip("this ComfyUI has no FluxKVCache")
    model, positive = build("Flux2"), text(1, 7, reference_latents=reference_latents("Flux2"))
    cached = run("FluxKVCache", model=model)
    got, plain = draw(guide(cached), positive, steps=3), draw(cached, positive, steps=3)
    expected = stand_ins.with_cached_references(literal(model, [(NEGATIVE, 3)]), tokens=12)
    positive[0][1]["reference_latents_method"] = "index_timestep_zero"
    assert_matches(got, draw(expected, positive, steps=3), plain)


@pytest.mark.parametrize("name", ["Flux", "Flux2"])
def test_blocks_that_work_in_chunks(guide, draw, monkeypatch, name):
    from comfy.ldm.flux import layers

    if not hasattr(layers, "CHUNK_TOKENS"):
        pytest.skip("this ComfyUI has no chunks")
    model = build(name)
    expected, chunked = draw(literal(model, [(NEGATIVE, 3)])), guide(model)
    monkeypatch.setattr(layers, "CHUNK_TOKENS", 4)
    chunked.model_options["transformer_options"]["chunk_tokens"] = True
    assert_matches(draw(chunked), expected)
