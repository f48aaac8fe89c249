"""Negations in the text node's prompt, and in its negative."""

import pytest
import torch
from encoders import Clip
from small_models import build


@pytest.fixture
def both(nodes):
    def outputs(model, negative="", **inputs):
        clip = Clip(type(model.model.model_config).__name__)
        return nodes.NODE_CLASS_MAPPINGS["OrthonegNegativePrompt"]().patch(model, clip, negative, **inputs)

    return outputs


def request_of(model):
    [request] = model.model_options["transformer_options"]["orthoneg_negatives"]
    return request


def weights(model):
    return {concept.name: concept.weight for concept in request_of(model).concepts}


@pytest.mark.parametrize("name", ["Flux", "ZImage"])
def test_a_negation_draws_as_if_it_were_typed_in_the_negative(both, run, typed, draw, said, name):
    model = build(name)
    positive = run("CLIPTextEncode", clip=Clip(name), text="the small room")
    got = draw(*both(model, "chair", prompt="the small room without a table"))
    assert 'Moved "table" to the negative. The prompt is now "the small room". To use' in said()
    assert torch.equal(got, draw(typed(model, "chair, table"), positive))
    assert not torch.equal(got, draw(typed(model, "chair"), positive))


@pytest.mark.parametrize(
    ("prompt", "literal", "note"),
    [("the room without a table", True, None), ("the room, (no table:1.2)", False, 'Left "no table" in the prompt')],
)
def test_a_prompt_that_is_literal_or_unclear_is_encoded_as_typed(both, run, draw, said, prompt, literal, note):
    model = build("ZImage")
    got = draw(*both(model, prompt=prompt, literal=literal))
    assert note in said() if note else said() == "orthoneg: Off: the negative names nothing."
    assert torch.equal(got, draw(model, run("CLIPTextEncode", clip=Clip("ZImage"), text=prompt)))


def test_a_thing_in_both_boxes_keeps_its_weight(both):
    model, _ = both(build("ZImage"), "(Table:0.5)", prompt="the room, no table, no chair")
    assert weights(model) == {"Table": 0.5, "chair": 1}


@pytest.mark.parametrize(
    ("negative", "expected", "note"),
    [
        ("no bathtub", {"bathtub": 1}, 'Read "no bathtub" in the negative as "bathtub".'),
        ("(without a bathtub or a sink:1.5), sink", {"bathtub": 1.5, "sink": 1.5}, 'as "bathtub, sink".'),
        ("no beard\nno hat", {"beard": 1, "hat": 1}, 'Read "no hat"'),
        ("bad anatomy, no eyes", {"bad anatomy": 1, "no eyes": 1}, 'Used "no eyes" in the negative as typed.'),
        ("a man without a hat", {"a man without a hat": 1}, "as typed"),
        ("no parking sign", {"no parking sign": 1}, ""),
    ],
    ids=range(6),
)
def test_a_negation_in_the_negative_means_the_thing_where_that_is_safe(typed, negative, expected, note):
    model = typed(build("ZImage"), negative)
    assert weights(model) == expected
    assert note in " ".join(request_of(model).notes) if note else not request_of(model).notes


def test_a_literal_negative_is_as_typed(typed):
    assert weights(typed(build("ZImage"), "no bathtub", literal=True)) == {"no bathtub": 1}
