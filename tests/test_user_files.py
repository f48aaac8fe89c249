"""Prompt files and pictures, as people really save them."""

import numpy as np
import pytest
from PIL import Image

from orthoneg import OrthonegError
from orthoneg.generate.prompts import read_prompts
from orthoneg.generate.request import Request
from orthoneg.storage.pictures import read_image

ROWS = [("A café, at night", "NA"), ("007", "base")]


def read(tmp_path, name, content):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return [request for _, request in read_prompts(tmp_path / name, Request("", "base"))]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", 'prompt,negative\n"A café, at night",NA\n007,\n'),
        ("a.CSV", "\ufeffPrompt;Negative Prompt;Notes\r\nA café, at night;NA;x\r\n;;\r\n007\r\n"),
        ("a.csv", 'sep=,\nMy prompts,\n\n NEGATIVE , "prompt",\nNA, "A café, at night",\n,007,'),
        ("a.tsv", "prompt\ttarget\rA café, at night\tNA\r007\t\r"),
        ("a.txt", "prompt\tnegative_prompt\nA café, at night\tNA\n007\n"),
        ("a.csv", "```csv\nprompt;negative\nA\xa0café, at night;NA\n007\n```\n"),
        ("a.jsonl", '[{"prompt": "A café, at night", "negative": "NA"},\n"007"]'),
        ("a.json", '[{"Prompt": "A café, at night", "missing_element": "NA", "id": [1]}, "007"]'),
        ("a.jsonl", '{"prompt": "A café, at night", "negative": "NA"}\n\n{"prompt": "007", "negative": null}\n'),
    ],
)
def test_tables(tmp_path, name, content):
    assert [(request.prompt, request.negative) for request in read(tmp_path, name, content)] == ROWS


def test_one_prompt_a_line(tmp_path):
    requests = read(tmp_path, "a.txt", '\ufeffA café, at night; "wet"\r\n\r\n  007 ')
    assert [request.prompt for request in requests] == ['A café, at night; "wet"', "007"]


def test_a_row_may_set_its_strength_and_seed(tmp_path):
    (request,) = read(tmp_path, "a.json", '[{"prompt": "a", "strength": 2.5, "seed": 9007199254740993.0}]')
    assert (request.strength, request.seed) == (2.5, 9007199254740993)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.csv", "A bathroom,bathtub\n", "no header"),
        ("a.csv", "prompt,negative\nA café, at night,people\n", "line 2 has more cells"),
        ("a.csv", 'prompt,negative\n"A café,people\nA beach,sand\n', "unclosed quote"),
        ("a.csv", "prompt,negative,target\na,b,c\n", "both 'negative' and 'target'"),
        ("a.csv", "prompt,negative\n,people\n", "line 2 has no prompt"),
        ("a.csv", "prompt;strength\na;2,5\n", "line 2: the strength '2,5'"),
        ("a.csv", "prompt,strength\na,nan\n", "line 2: the strength"),
        ("a.txt", "A bathroom\tbathtub\n", "line 1 has a tab"),
        ("a.txt", "A café".encode("cp1252"), "UTF-8"),
        ("a.txt", "A cafe".encode("utf-16-le"), "UTF-8"),
        ("a.txt", "\n", "0 prompts"),
        ("a.txt", "a\n" * 10_001, "1 to 10000"),
        ("a.json", '{"prompt": "a"}', "array"),
        ("a.jsonl", '{"prompt": "a"}\n{"prompt": ', "line 2 is not valid JSON"),
        ("a.json", '[{"prompt": ["a"]}]', "entry 1: the prompt must be text"),
    ],
    ids=lambda value: ascii(value)[:20],
)
def test_what_is_ambiguous_is_refused_with_its_cause(tmp_path, name, content, cause):
    with pytest.raises(OrthonegError, match=cause):
        read(tmp_path, name, content)


def test_a_photograph_is_turned_upright(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (40, 20)).save(tmp_path / "a.jpg", exif=exif)
    assert read_image(tmp_path / "a.jpg").size == (20, 40)


@pytest.mark.parametrize(
    ("picture", "colour"),
    [
        (Image.new("RGBA", (4, 4), (255, 0, 0, 0)), (255, 255, 255)),
        (Image.new("CMYK", (4, 4), (0, 255, 255, 0)), (255, 0, 0)),
        (Image.fromarray(np.full((4, 4), 100 * 257, np.uint16)), (100, 100, 100)),
    ],
    ids=lambda value: getattr(value, "mode", ""),
)
def test_other_colour_modes(tmp_path, picture, colour):
    picture.save(tmp_path / "a.tiff")
    assert read_image(tmp_path / "a.tiff").getpixel((0, 0)) == colour
