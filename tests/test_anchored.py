"""The anchored rule's own behaviour: lists, gates and defaults. test_families.py holds it to its literal form."""

import numpy as np
import pytest
import torch
from reference import STRONG, assert_matches, literal
from saved import pixels, settings
from tiny import FAMILIES

import orthoneg
from orthoneg import suppress
from orthoneg.families import PRESETS
from orthoneg.guidance import attention

BATHROOM = ("generate", "A bathroom", "-m", "demo", "--seed", 1)
ABSENT = "sofa, window, tent, moon, slide"


@pytest.fixture(scope="module")
def demo():
    return orthoneg.load("demo")


def draw(pipe, negative, prompt="A bathroom", **options):
    """The latents, the settings, and the length of the text in each step."""
    lengths, layer = [], pipe.transformer.transformer_blocks[0].attn.add_k_proj
    with (
        layer.register_forward_hook(lambda _, a, __: lengths.append(a[0].shape[1])),
        suppress(pipe, negative, **options) as run,
    ):
        latents = pipe(prompt, generator=torch.Generator().manual_seed(1), output_type="latent").images
    return latents, run.settings, lengths


def test_the_defaults(demo):
    papers = {name for name, preset in PRESETS.items() if preset.method == "orthogonal"}
    assert papers == {name for name in PRESETS if name.startswith(("flux-", "sd3"))}
    assert [draw(demo, "bathtub")[1][key] for key in ("method", "strength", "muted")] == ["anchored", 6, [[]]]


def test_a_list_is_its_concepts_in_any_spelling(demo):
    expected = draw(demo, {"bathtub": None, "mirror": None})[0]
    for negative in ("bathtub, mirror", " bathtub;mirror,, bathtub\n", orthoneg.encode(demo, "bathtub，mirror")):
        assert torch.equal(draw(demo, negative)[0], expected)
    assert draw(demo, {"bathtub, mirror": 1, "mirror": 3})[1]["negatives"] == [
        [{"text": "bathtub", "strength": 1}, {"text": "mirror", "strength": 3}]
    ]


def test_a_long_lists_muted_concepts_are_reported_and_cost_nothing_after_the_first_step(demo):
    _, used, lengths = draw(demo, f"{ABSENT}, bathtub")
    assert used["muted"] == [ABSENT.split(", ")]
    assert lengths == [14 * 8] + [14 * 3] * 11
    assert draw(demo, ABSENT)[2] == [14 * 7] + [14] * 11


def test_a_concept_that_is_named_alone_acts_even_if_muted(demo):
    plain, (guided, used, _) = draw(demo, "")[0], draw(demo, "tent")
    assert used["muted"] == [["tent"]]
    assert (guided - plain).abs().max() > 1e-3


def test_an_empty_prompt_or_an_unmarked_blank_negative_is_harmless(demo):
    assert draw(demo, "bathtub", "")[0].isfinite().all()
    blank = orthoneg.encode(demo, "")
    unmarked = orthoneg.Embeddings(blank.prompt_embeds, blank.pooled_prompt_embeds)
    torch.testing.assert_close(draw(demo, unmarked)[0], draw(demo, "")[0], atol=1e-3, rtol=0)


def test_too_long_a_list_is_refused_at_once(demo):
    with pytest.raises(orthoneg.OrthonegError, match="129 concepts"):
        suppress(demo, ", ".join(map(str, range(129))))


def test_chunks_and_calls_with_fewer_rows_share_the_gates(monkeypatch):
    monkeypatch.setattr(attention, "CPU_CHUNK", 10)
    tiny, negative = FAMILIES["z-image"], "bathtub, sky, trees, mirror, red umbrella"
    pipe, options = tiny.build(), {"cfg": True, "cfg_truncation": 0.3, "num_inference_steps": 4}
    with suppress(pipe, [negative, "sky"], strength=STRONG):
        got = tiny.draw(pipe, ["A bathroom", "A beach"], **options)
    expected = literal(tiny, pipe, ["A bathroom", "A beach"], {negative: [STRONG, 0], "sky": [0, STRONG]}, **options)
    assert_matches(got, expected, tiny.draw(pipe, ["A bathroom", "A beach"], **options))


def test_compiled_blocks_draw_the_same(demo):
    compiled = orthoneg.load("demo")
    compiled.transformer.compile_repeated_blocks(backend="eager", fullgraph=True)
    with suppress(compiled, f"{ABSENT}, bathtub"):
        got = compiled("A bathroom", generator=torch.Generator().manual_seed(1), output_type="latent").images
    torch.testing.assert_close(got, draw(demo, f"{ABSENT}, bathtub")[0], atol=1e-3, rtol=0)


def test_the_command_says_what_was_muted(cli):
    result = cli(*BATHROOM, "-n", "bathtub, tent", "-o", "a.png")
    assert (settings("a.png")["method"], settings("a.png")["muted"]) == ("anchored", ["tent"])
    assert "does not lead the model to tent" in result.err
    assert "--method orthogonal" in result.err
    assert "does not lead" not in cli(*BATHROOM, "-n", "bathtub, tent", "--method", "orthogonal", "-o", "b.png").err
    assert not np.array_equal(pixels("a.png"), pixels("b.png"))
