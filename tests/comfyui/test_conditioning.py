"""What a CONDITIONING can carry, on the negative and on the prompt."""

from types import SimpleNamespace

import pytest
import stand_ins
import torch
from reference import assert_matches
from small_models import (
    NEGATIVE,
    POSITIVE,
    SD3_TEXTS,
    build,
    ends,
    text,
)
from two_branches import literal


def lower_half(columns=slice(None)):
    """Of a grid of 3 by 5 tokens. The middle row is half covered."""
    weights = torch.zeros(3, 5)
    weights[:, columns] = torch.tensor([0, 0.5, 1])[:, None]
    return weights


MASK = (torch.arange(48) >= 24).float()[None, :, None].expand(1, 48, 80)


@pytest.mark.parametrize("name", ["Flux", "QwenImage", "Krea2"])
@pytest.mark.parametrize(
    ("options", "weights"),
    [
        ({"mask": MASK, "mask_strength": 0.5, "set_area_to_bounds": False}, lower_half() / 2),
        ({"area": (3, 4, 3, 2), "strength": 1.5}, 1.5 * lower_half(slice(1, 3))),
        ({"area": ("percentage", 0.5, 0.4, 0.5, 0.2)}, lower_half(slice(1, 3))),
    ],
    ids=["mask", "area", "percentages"],
)
def test_a_place_and_a_strength_on_the_negative(guide, draw, name, options, weights):
    model = build(name)
    expected = draw(literal(model, [(NEGATIVE, 3)], mask=weights), cfg=2.0)
    assert_matches(draw(guide(model, text(2, 5, **options)), cfg=2.0), expected, draw(guide(model), cfg=2.0))


@pytest.mark.parametrize("kind", ["", "clip_"], ids=["time ranges", "a CLIP schedule"])
def test_each_part_of_a_scheduled_negative_has_its_own_steps(guide, draw, kind):
    model, later = build("Flux"), text(4, 6)
    both = text(2, 5, **{f"{kind}start_percent": 0.0, f"{kind}end_percent": 0.5})
    both += text(4, 6, **{f"{kind}start_percent": 0.5, f"{kind}end_percent": 1.0})
    parts = [literal(model, [(one, 3)]).model_options["model_function_wrapper"] for one in (NEGATIVE, later)]
    expected, border = model.clone(), model.model.model_sampling.percent_to_sigma(0.45)
    expected.set_model_unet_function_wrapper(lambda apply, call: parts[int(call["timestep"][0] < border)](apply, call))
    assert_matches(draw(guide(model, both), steps=4), draw(expected, steps=4), draw(guide(model), steps=4))


@pytest.mark.parametrize("masked", [False, True])
def test_a_regional_prompt_guides_only_the_conditional_side(guide, draw, masked):
    def weights(call, row):
        return lower_half()[1:, :2] if call["input"].shape[-1] == 4 else lower_half()

    model, options = build("Flux"), {"positive": POSITIVE + text(5, 7, area=(4, 4, 2, 0)), "cfg": 3.0}
    expected = draw(literal(model, [(NEGATIVE, 3)], mask=weights if masked else 1), **options)
    negative = text(2, 5, mask=MASK) if masked else NEGATIVE
    assert_matches(draw(guide(model, negative), **options), expected, draw(model, **options))


@pytest.mark.parametrize("negative", [NEGATIVE, text(2, 5, mask=MASK.mT)], ids=["whole", "masked"])
def test_tiles_in_one_batch_equal_tiles_one_by_one(guide, draw, negative):
    model = guide(build("Flux"), negative)
    together, apart = (draw(stand_ins.tiled(model, batched), cfg=3.0) for batched in (True, False))
    assert_matches(together, apart, draw(stand_ins.tiled(build("Flux"), True), cfg=3.0))


def test_a_negative_that_names_nothing_gives_the_plain_picture(run, guide, draw, said):
    model = build("Flux")
    graph = {
        "1": {"class_type": "PrimitiveStringMultiline", "inputs": {"value": " ,\n"}},
        "2": {"class_type": "CLIPTextEncode", "inputs": {"text": ["1", 0], "clip": ["9", 0]}},
        "3": {"class_type": "FluxGuidance", "inputs": {"conditioning": ["2", 0], "guidance": 3.5}},
        "4": {"class_type": "OrthogonalNegativeGuidance", "inputs": {"negative": ["3", 0]}},
    }
    for inputs, reason in [
        ({"graph": graph, "node": "4"}, "names nothing"),
        ({"negative": run("ConditioningZeroOut", conditioning=NEGATIVE)}, "names nothing"),
        ({"strength": 0}, "the strength is 0"),
        ({"negative": text(2, 5, mask=0 * MASK)}, "the mask is black"),
    ]:
        assert torch.equal(draw(guide(model, **inputs)), draw(model))
        assert reason in said()
    graph["1"]["class_type"] = "SomeWildcards"
    assert torch.equal(draw(guide(model, graph=graph, node="4")), draw(guide(model)))


@pytest.mark.parametrize(("prompt", "negative"), [("a room", ""), ("", "table")])
def test_an_encoder_with_an_output_for_each_text(guide, draw, prompt, negative):
    graph = {
        "1": {"class_type": "TextEncodeQwenImage21", "inputs": {"prompt": prompt, "negative_prompt": negative}},
        "2": {"class_type": "OrthogonalNegativeGuidance", "inputs": {"negative": ["1", 1]}},
    }
    model = build("Flux")
    assert torch.equal(draw(guide(model, graph=graph, node="2")), draw(guide(model) if negative else model))


def test_a_clone_of_the_model_copies_nothing_of_the_negative(guide):
    model = guide(build("Flux"))
    (first,), (second,) = (x.model_options["transformer_options"]["orthoneg_negatives"] for x in (model, model.clone()))
    assert first is second


def test_sd3_with_a_joined_or_unknown_prompt(guide, draw, said):
    model, negative = build("SD3"), text(2, 154)
    for positive, inputs in [(text(1, 308), SD3_TEXTS), (text(1, 154), {"negative_text": "table"})]:
        expected = draw(literal(model, [(negative, 3)], counted=(1, ends(1))), positive)
        assert_matches(draw(guide(model, negative, **inputs), positive), expected, draw(model, positive))
        assert "The prompt's padding counts too" in said()


def test_what_describes_the_picture_comes_from_the_prompt(guide, draw, said):
    model = build("Flux")
    assert torch.equal(draw(guide(model)), draw(guide(model, text(2, 5, guidance=9.0))))
    assert "not from the negative: guidance" in said()


@pytest.mark.parametrize(
    ("inputs", "reason"),
    [
        ({"strength": float("nan")}, "strength"),
        ({"start_percent": 0.5, "end_percent": 0.5}, "start_percent"),
        ({"start_percent": 0.1, "end_percent": 0.2}, "no step of this sampler"),
        ({"negative": text(2, 5, gligen=("position",))}, "carries gligen"),
        ({"negative": text(2, 5, hooks=SimpleNamespace(hooks=[SimpleNamespace(_strength_model=1)]))}, "strength_model"),
        ({"negative": text(2, 5, strength=-1)}, "its own strength"),
        ({"negative": text(2, 5, width=9)}, "another text encoder"),
        ({"negative_text": "table"}, r"does not read the two text boxes.*Negative Prompt \(orthoneg\)"),
    ],
)
def test_bad_inputs_are_refused(guide, draw, inputs, reason):
    with pytest.raises(ValueError, match=reason):
        draw(guide(build("Flux"), **inputs))
