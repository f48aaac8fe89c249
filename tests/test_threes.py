"""FLUX.2's padding has positions, so it folds only among neighbours."""

from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from reference import STRONG, assert_matches
from tiny import FAMILIES
from trained import models

import orthoneg
from orthoneg.engine import texts
from orthoneg.guidance.folding import BUCKET, middles

PLACES = torch.arange(192)
MIDDLES = PLACES.where(PLACES < 24, PLACES // 3 * 3 + 1)  # 24 words, then triples


@given(st.integers(1, 300), st.integers(0, 300), st.booleans())
def test_words_stay_and_the_padding_keeps_its_weight_and_centre(length, words, on_the_left):
    generator, places = torch.Generator().manual_seed(0), torch.arange(length)
    real = (places < words).flip([0] * on_the_left)
    tokens = torch.randn(2, length, 64, generator=generator)
    tokens[0] = 5 + 0.1 * tokens[0]  # this row is all padding
    tokens[1, ~real] = 0
    rows = texts.in_threes([texts.Text(own.half(), (places,)) for own in tokens])
    for own, row in zip(tokens, rows, strict=True):
        counts, (kept,) = row.key_bias().exp(), row.positions
        assert set(places[real].tolist()) <= set(kept[counts == 1].tolist())
        assert (counts.sum(), counts @ kept.float()) == pytest.approx((length, sum(range(length))), rel=1e-5)
        torch.testing.assert_close(counts @ row.tokens.float(), own.sum(0), atol=0.05, rtol=1e-3)
    assert len(kept) == length or len(kept) % BUCKET in (0, BUCKET - 1)
    assert len(kept) < length or length - words < 0.375 * length + 2 * BUCKET


def test_a_text_that_fills_its_length_stays_whole():
    assert middles(torch.randn(1, 512, 32, generator=torch.Generator().manual_seed(0))) is None


@pytest.mark.parametrize("name", ["flux2-klein", "flux2-dev"])
def test_it_equals_three_tokens_at_the_middles_place(name, monkeypatch):
    monkeypatch.setattr(texts, "FOLDED_DTYPES", (torch.float32,))  # in 16 bits, rounding would hide an error
    tiny, lengths, generator = FAMILIES[name], [], torch.Generator().manual_seed(0)
    pipe = tiny.build()
    tokens = torch.randn(3, len(PLACES), pipe.transformer.config.joint_attention_dim, generator=generator)[:, MIDDLES]
    negative = orthoneg.Embeddings(tokens[2:])
    pipe.transformer.transformer_blocks[0].attn.add_k_proj.register_forward_hook(
        lambda _, args, __: lengths.append(args[0].shape[1])
    )

    def at_middles(_, args):
        return args[0][MIDDLES] if args[0][:, 3].any() else None

    def draw(exact, strength=STRONG):
        with orthoneg.suppress(pipe, negative, strength=strength, method="orthogonal", exact=exact):
            return tiny.draw(pipe, None, prompt_embeds=tokens[:2], max_sequence_length=len(PLACES)), lengths[-1]

    folded, short = draw(False)
    pipe.transformer.pos_embed.register_forward_pre_hook(at_middles)
    expected, full = draw(True)
    assert_matches(folded, expected, draw(True, 0)[0])
    assert (short, full) == (2 * 80, 2 * 192)


@pytest.mark.download
@pytest.mark.usefixtures("quick_bfloat16")
def test_on_trained_weights_it_errs_less_than_an_encoder_in_bfloat16_does(monkeypatch):
    """All else is in float32."""
    monkeypatch.setattr(texts, "FOLDED_DTYPES", (torch.float32,))
    pipe, pair = models.pipeline("flux2"), ("A bathroom", "bathtub")
    full = [orthoneg.encode(pipe, text) for text in pair]
    pipe.text_encoder.bfloat16()
    half = [replace(x := orthoneg.encode(pipe, text), prompt_embeds=x.prompt_embeds.float()) for text in pair]

    def step(prompt, negative, **options):
        call = {"height": 48, "width": 48, "num_inference_steps": 1, "guidance_scale": 1, "output_type": "latent"}
        with orthoneg.suppress(pipe, negative, method="orthogonal", **options):
            return pipe(prompt_embeds=prompt.prompt_embeds, generator=torch.Generator().manual_seed(0), **call).images

    exact = step(*full, exact=True)
    effect = (exact - step(*full, strength=0)).norm()
    by_folding, by_bfloat16 = ((x - exact).norm() / effect for x in (step(*full), step(*half, exact=True)))
    print(f"folding {by_folding:.2%}, bfloat16 {by_bfloat16:.2%}")
    assert 0 < by_folding < by_bfloat16
