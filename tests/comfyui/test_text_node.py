"""The node that takes text, and the two that preview it."""

import sys

import numpy as np
import pytest
import torch
from encoders import Clip
from reference import assert_matches
from small_models import CONFIGS, UNCONDITIONAL, build, ends, latent, reference_latents
from two_branches import literal

ALPHA = 9  # of the anchored rule


@pytest.mark.parametrize("name", CONFIGS)
def test_the_anchored_rule_equals_the_reference(typed, draw, name):
    model, clip = build(name), Clip(name)
    options = {"positive": clip("the small room"), "unconditional": clip("the small dog"), "cfg": 2.0, "batch": 2}
    mask = (torch.arange(48) >= 16).float()[None, :, None].expand(1, 48, 80)
    weights = torch.nn.functional.pad((torch.arange(15) >= 5).float(), (0, 17 * (name == "ZImage")))
    guided = typed(
        model, "table\n(red chair:0.5),", clip, strength=ALPHA / 6, keep="lamp", mask=mask, method="anchored"
    )
    concepts = [(clip("table"), ALPHA), (clip("red chair"), ALPHA / 2)]
    expected = literal(model, concepts, blank=clip(""), keep=[clip("lamp")], mask=weights)
    assert_matches(draw(guided, **options), draw(expected, **options), draw(model, **options))


@pytest.mark.parametrize("name", ["Flux", "SD3"])
def test_the_papers_models_get_its_rule_and_the_list_as_one_text(typed, draw, said, name):
    model, clip = build(name), Clip(name)
    positive, counted = clip("the small room"), (1, ends(3)) if name == "SD3" else (1, 1)
    expected = draw(literal(model, [(clip("table, chair"), 2)], counted=counted), positive)
    assert_matches(draw(typed(model, "table\nchair"), positive), expected, draw(model, positive))
    assert "Guided 2 of 2 steps: orthogonal, strength 1 (α 2)." in said()


def test_comfyuis_own_clip(run, typed, guide, draw):
    import comfy.sd
    import comfy.supported_models_base
    from comfy.text_encoders import flux

    small = {
        "t5xxl_model_config": {"d_model": 16, "d_ff": 16, "d_kv": 8, "num_heads": 2, "num_layers": 1},
        "clip_l_model_config": {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1},
        "dtype": torch.float32,
    }  # fmt: skip
    clip = comfy.sd.CLIP(
        comfy.supported_models_base.ClipTarget(flux.FluxTokenizer, flux.flux_clip()), model_options=small
    )
    for weight in clip.cond_stage_model.parameters():
        weight.normal_(0, 0.5)
    model, encoded = build("Flux"), run("CLIPTextEncode", clip=clip, text=r"table \(old\)")
    assert_matches(draw(typed(model, r"table \(old\)", clip)), draw(guide(model, encoded, -1)), draw(model))


@pytest.mark.parametrize(
    ("negative", "expected"),
    [
        ("a, b\r\nc；d,, ", {"a": 1, "b": 1, "c": 1, "d": 1}),
        (
            "(a:1.5), red (hat:0.5), (b), (c, d:2), (e:0,5)",
            {"e": 0.5, "a": 1.5, "red hat": 0.5, "b": 1.1, "c": 2, "d": 2},
        ),
        (r"a, (a:2), (b:0), c \(d\), 16:9", {"a": 2, r"c \(d\)": 1, "16:9": 1}),
    ],
)
def test_how_the_box_is_read(typed, negative, expected):
    [request] = typed(build("ZImage"), negative).model_options["transformer_options"]["orthoneg_negatives"]
    assert {concept.name: concept.weight for concept in request.concepts} == expected


@pytest.mark.parametrize(
    ("negative", "reason"),
    [
        ("(a:-1)", "weight of 'a'"),
        ("(a:nan)", "weight"),
        ("(a:1.5", "brackets"),
        ("a: 1.5", r"write \(a: 1.5\)"),
        (",".join(map(str, range(129))), "128"),
    ],
    ids=range(5),
)
def test_bad_text_is_refused(typed, negative, reason):
    with pytest.raises(ValueError, match=reason):
        typed(build("ZImage"), negative)


def test_chained_nodes_need_one_method(typed, guide):
    with pytest.raises(ValueError, match="one method"):
        guide(typed(build("ZImage")))


def test_the_report(typed, draw, said):
    model = build("Flux")
    for negative, clip, words in [
        (" ,\n", None, "Off: the negative names nothing."),
        ("浴缸", None, "Left out, as the text encoder does not know its characters: 浴缸"),
        ("table 浴缸", None, "does not know some characters of: table 浴缸"),
        ("table " * 300, Clip("Flux", limit=256), "left off the last 45 tokens of: table"),
    ]:
        got = draw(typed(model, negative, clip))
        assert words in said()
        assert torch.equal(got, draw(model)) == ("Off" in said())


@pytest.mark.parametrize(("name", "lengths"), [("Flux", [16]), ("Flux2", [32, 32])])
def test_known_padding_is_folded_or_thinned(typed, draw, monkeypatch, name, lengths):
    (gates,) = (module for key, module in sys.modules.items() if key.endswith("orthoneg.guidance.gates"))
    monkeypatch.setattr(gates, "FLOOR", 1)  # random weights leave a gate on its edge, where rounding decides it
    model, seen = build(name, torch.bfloat16), []
    network, positive = model.model.diffusion_model, Clip(name)("the small room")
    network.double_blocks[0].txt_attn.qkv.register_forward_hook(lambda _, a, __: seen.append(a[0].shape[1]))
    short, exact = (draw(typed(model, exact=exact), positive, steps=1) for exact in (False, True))
    whole = 256 if name == "Flux" else 512
    assert seen == [sum(lengths) + (16 if name == "Flux" else 192), whole * (1 + len(lengths))]
    # Where FLUX.2 fills the text up with zeros, only its few words carry the effect, and thinning errs more.
    bound = 0.5 if positive[0][0].shape[1] < whole else 0.25
    assert (short - exact).norm() < bound * (draw(model, positive, steps=1) - exact).norm()


def test_two_samplers_share_the_gates(run, typed):
    model, clip = typed(build("QwenImage"), "table, chair", strength=10), Clip("QwenImage")

    def sample(latents, start, end, seed=0):
        return run(
            "KSamplerAdvanced", model=model, add_noise="disable" if start else "enable", noise_seed=seed, steps=4,
            cfg=1.0, sampler_name="euler", scheduler="simple", positive=clip("a table"), negative=UNCONDITIONAL,
            latent_image=latents, start_at_step=start, end_at_step=end, return_with_leftover_noise="enable",
        )  # fmt: skip

    halves = {seed: sample(latent("QwenImage"), 0, 2, seed) for seed in (0, 5)}
    for seed, half in halves.items():
        assert_matches(sample(half, 2, 4)["samples"], sample(latent("QwenImage"), 0, 4, seed)["samples"])


class Vae:
    def decode(self, latents):
        return torch.nn.functional.interpolate(latents[:, :3].sigmoid(), scale_factor=16).movedim(1, -1)


SAMPLING = {"seed": 0, "steps": 2, "cfg": 1.0, "sampler_name": "euler", "scheduler": "simple", "denoise": 1.0}


@pytest.mark.parametrize("by_sigmas", [False, True])
def test_each_panel_of_a_sweep_is_what_that_strength_draws(run, typed, draw, by_sigmas):
    model, positive = build("Flux"), Clip("Flux")("the small room")
    given = SAMPLING | {"positive": positive, "negative": positive, "latent_image": latent("Flux", 2), "vae": Vae()}
    if by_sigmas:
        given |= {"steps": 9, "sigmas": run("BasicScheduler", model=model, scheduler="simple", steps=2, denoise=1.0)}
    sheet = run("OrthonegSweep", model=typed(model, strength=0), strengths="0, 1.5", **given)[0]
    for left, one in [(3, model), (166, typed(model, strength=1.5))]:
        np.testing.assert_allclose(sheet[24:120, left : left + 160], Vae().decode(draw(one, positive))[0], atol=1 / 250)
    for wrong, reason in [({"strengths": "1, x"}, "numbers"), ({"model": model}, "type a negative")]:
        with pytest.raises(ValueError, match=reason):
            run("OrthonegSweep", **{"model": typed(model), "strengths": "1"} | given | wrong)


@pytest.mark.parametrize("has_blank", [True, False])
def test_the_map_lies_over_the_plain_picture(nodes, typed, guide, has_blank):
    model, positive = build("ZImage"), Clip("ZImage")("the small room")
    given = SAMPLING | {"positive": positive, "negative": positive, "latent_image": latent("ZImage"), "vae": Vae()}
    node = nodes.NODE_CLASS_MAPPINGS["OrthonegMap"]()
    weak, strong = (node.locate((typed if has_blank else guide)(model, strength=x), **given) for x in (1, 9))
    assert (weak[0].shape, weak[1].shape) == ((1, 96, 160, 3), (1, 96, 160))
    assert torch.equal(weak[0], strong[0])
    assert weak[1].min() < 0.1 < 0.9 < weak[1].max()


def test_z_images_map_is_of_the_picture_and_not_of_its_references(nodes, typed, monkeypatch):
    (locating,) = (module for key, module in sys.modules.items() if key.endswith("methods.locating"))
    model, [(tokens, options)] = typed(build("ZImage")), Clip("ZImage")("the small room")
    positive = [[tokens, options | {"reference_latents": reference_latents("ZImage")}]]

    def add(self, parts, subtracted):  # the picture's 15 tokens are padded to the last 32
        self.sums[0] = {0: (torch.arange(subtracted.shape[2]) == subtracted.shape[2] - 32 + 14).float()[None]}

    monkeypatch.setattr(locating.Locating, "add", add)
    given = SAMPLING | {"positive": positive, "negative": positive, "latent_image": latent("ZImage"), "vae": Vae()}
    assert nodes.NODE_CLASS_MAPPINGS["OrthonegMap"]().locate(model, **given)[1][0, -1, -1] == 1
