"""`mask=` and `keep=`."""

import sys

import numpy as np
import pytest
import torch
from PIL import Image
from reference import STRONG, assert_matches, in_the_paper, literal
from saved import pixels, settings
from test_families import every_family, small_dimensions
from tiny import EDITORS, FAMILIES, PICTURE, VARIANTS

import orthoneg
from orthoneg import OrthonegError, suppress
from orthoneg.demo.reader import read
from orthoneg.guidance import attention
from orthoneg.hosts.diffusers.masks import read_mask

BATHROOM = ("generate", "A bathroom", "-m", "demo", "--seed", 1)
LOWER = np.repeat([[0], [255]], 24, 0).repeat(48, 1).astype(np.uint8)


def tokens_of(mask, *grids):
    """The mask's mean over each token."""
    return torch.cat([mask.view(h, -1, w, mask.shape[1] // w).mean((1, 3)).flatten() for h, w in grids])


def random_mask(height, width):
    return torch.rand(height, width, generator=torch.Generator().manual_seed(0)) ** 3


@every_family
def test_a_mask_and_keep_equal_the_reference(tiny, monkeypatch):
    monkeypatch.setattr(attention, "CPU_CHUNK", 10)
    pipe, (height, width) = tiny.build(), (4, 10) if "21" in tiny.pipeline else (4, 7)
    mask, keep, cfg = random_mask(3 * height, width), ["mirror", "a red sky"], tiny.cfg is not None
    weights = tokens_of(mask, (height, width))
    weights = torch.cat([weights, weights.min().expand(4)]) if tiny.pipeline == "ZImagePipeline" else weights
    with suppress(pipe, "bathtub", strength=5 * STRONG, mask=mask, keep=keep) as run:
        got = tiny.draw(pipe, cfg=cfg)
    expected = literal(tiny, pipe, "A bathroom", {"bathtub": 5 * STRONG}, mask=weights, keep=keep, cfg=cfg)
    assert_matches(got, expected, tiny.draw(pipe, cfg=cfg))
    assert (run.settings["mask"], run.settings["keep"]) == (True, keep)


def variant(pipeline):
    return next(tiny for tiny in VARIANTS if tiny.pipeline == pipeline)


TALL = PICTURE.resize((64, 80))
REFERENCES = {
    "kontext": (variant("FluxKontextPipeline"), {}, [(4, 7), (4, 7)]),
    "klein": (
        variant("Flux2KleinPipeline"),
        {"image": [TALL, TALL.rotate(90, expand=True)]},
        [(4, 7), (20, 16), (16, 20)],
    ),
    "qwen": (EDITORS[1], {}, [(2, 3), (2, 4)]),
}


@pytest.mark.parametrize("name", REFERENCES)
def test_a_mask_lies_over_each_reference_too(name, monkeypatch):
    tiny, options, grids = REFERENCES[name]
    pipe, mask = tiny.build(), random_mask(16, 3).repeat_interleave(5, 0).repeat_interleave(560, 1)
    if name == "qwen":
        monkeypatch.setattr(sys.modules[type(pipe).__module__], "calculate_dimensions", small_dimensions(tiny))
    alpha = 20 if in_the_paper(tiny) else 5 * STRONG
    with suppress(pipe, "bathtub", strength=alpha, mask=mask):
        got = tiny.draw(pipe, **options)
    expected = literal(tiny, pipe, "A bathroom", {"bathtub": alpha}, mask=tokens_of(mask, *grids), **options)
    assert_matches(got, expected, tiny.draw(pipe, **options))


@pytest.mark.parametrize("tiny", VARIANTS, ids=lambda tiny: tiny.pipeline)
def test_an_even_grey_mask_is_a_lower_strength(tiny):
    pipe = tiny.build()
    with suppress(pipe, "bathtub", strength=8, mask=np.full((3, 100), 0.5)):
        got = tiny.draw(pipe)
    with suppress(pipe, "bathtub", strength=4):
        assert_matches(got, tiny.draw(pipe))


@pytest.mark.parametrize("method", ["orthogonal", "anchored"])
def test_keeping_the_negative_or_the_prompt_changes_nothing(method):
    tiny = FAMILIES["flux-dev"]
    pipe = tiny.build()
    with suppress(pipe, "bathtub", method=method, keep="bathtub"):
        assert_matches(tiny.draw(pipe), (plain := tiny.draw(tiny.build())))
    with suppress(pipe, "bathtub", method=method, strength=STRONG, keep=["A bathroom", " "]):
        got = tiny.draw(pipe)
    with suppress(pipe, "bathtub", method=method, strength=STRONG):
        assert_matches(got, tiny.draw(pipe), plain)


WHITE = np.full_like(LOWER, 255)
FORMS = {
    "grey": Image.fromarray(LOWER),
    "one bit": Image.fromarray(LOWER > 0),
    "palette": Image.fromarray(LOWER).convert("P"),
    "16 bits": Image.fromarray(LOWER.astype(np.uint16) * 257),
    "white on transparent": Image.fromarray(np.stack([WHITE, WHITE, WHITE, LOWER], -1)),
    "RGB array": np.stack([LOWER] * 3, -1),
    "booleans": LOWER > 0,
    "whole 0 and 1": (LOWER > 0).astype(int),
    "flipped view": LOWER[::-1].copy()[::-1],
    "batched tensor": torch.tensor(LOWER / 255)[None, None],
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_a_mask_reads_alike(form):
    assert np.array_equal(read_mask(FORMS[form]), LOWER / 255)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mask": np.zeros((4, 4))}, "would do nothing"),
        ({"mask": PICTURE}, "has colours"),
        ({"mask": LOWER.astype(float)}, "floats from 0 to 1"),
        ({"mask": np.full((4, 4), np.nan)}, "floats from 0 to 1"),
        ({"mask": torch.ones(2, 4, 5)}, "shape"),
        ({"mask": "mask.png"}, "not str"),
        ({"mask": LOWER, "method": "part-t2t"}, "guides the text"),
        ({"keep": "mirror", "method": "nag"}, "can protect"),
        ({"keep": {"mirror": 2}}, "keep is a string"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(OrthonegError, match=message):
        suppress(FAMILIES["flux-dev"].build(), "bathtub", **options)


def test_the_command_removes_only_under_the_mask(cli):
    Image.fromarray(LOWER).resize((300, 100)).save("lower.jpg")
    assert (
        cli(*BATHROOM, "-n", "bathtub, mirror", "--mask", "lower.jpg", "--keep", "a bathroom", "-o", "o.png").status
        == 0
    )
    assert list(read(Image.open("o.png")).objects.values()) == ["mirror"]
    assert (settings("o.png")["mask"], settings("o.png")["keep"]) == ("lower.jpg", ["a bathroom"])
    pipe = orthoneg.load("demo")
    with suppress(pipe, "bathtub, mirror", mask=Image.open("lower.jpg"), keep="a bathroom"):
        expected = pipe("A bathroom", generator=torch.Generator().manual_seed(1)).images[0]
    assert np.array_equal(pixels("o.png")[::8, ::8], expected)


def test_the_mask_is_cropped_with_the_picture_to_start_from(cli, refusal):
    Image.new("RGB", (144, 48), "teal").save("wide.png")
    Image.fromarray(np.hstack([0 * LOWER, LOWER, 0 * LOWER])).save("middle.png")
    Image.fromarray(np.hstack([LOWER[:, :24], np.zeros((48, 120), np.uint8)])).save("left.png")
    Image.fromarray(LOWER).save("lower.png")
    Image.new("RGB", (48, 48), "teal").save("square.png")
    cli(*BATHROOM, "-n", "bathtub", "--image", "wide.png", "--denoise", 1, "--mask", "middle.png", "-o", "a.png")
    cli(*BATHROOM, "-n", "bathtub", "--image", "square.png", "--denoise", 1, "--mask", "lower.png", "-o", "b.png")
    assert np.array_equal(pixels("a.png"), pixels("b.png"))
    assert "would do nothing" in refusal(*BATHROOM, "-n", "bathtub", "--image", "wide.png", "--mask", "left.png")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("--keep", "mirror"), "--keep needs something"),
        (("--mask", "m.png"), "--mask needs something"),
        (("-n", "bathtub", "--mask", "m.png", "--method", "cfg"), "--mask: the method cfg"),
        (("-n", "bathtub", "--keep", "mirror", "--method", "nag"), "--keep: only"),
        (("-n", "bathtub", "--keep", "dragon"), "--keep: the demo model does not know"),
        (("-n", "bathtub", "--mask", __file__), "--mask: cannot read"),
    ],
)
def test_the_command_refuses_what_would_do_nothing(refusal, arguments, message):
    Image.fromarray(LOWER).save("m.png")
    assert message in refusal(*BATHROOM, *arguments)
