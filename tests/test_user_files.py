"""Prompt files, scenarios, captions and pictures, as people really save them."""

import json
import shutil
from pathlib import Path

import numpy as np
import openpyxl
import pytest
from PIL import Image
from saved import settings

from orthoneg import OrthonegError
from orthoneg.bench.build.captions import read_captions
from orthoneg.bench.dcs.scenarios import Scenario, load_scenarios
from orthoneg.generate.prompts import read_prompts
from orthoneg.generate.request import Request
from orthoneg.storage.pictures import read_image

ROWS = [("A café, at night", "base, NA"), ("007", "base")]
TABLE = 'prompt,negative\n"A café, at night",NA\n007,\n'
NESTED = "[" * 300_000


@pytest.fixture(autouse=True)
def notes(caplog):
    caplog.set_level("INFO", "orthoneg")


def write(path, content):
    """A dict is a workbook's sheets."""
    if isinstance(content, dict):
        book = openpyxl.Workbook()
        for name, rows in content.items():
            sheet = book.create_sheet(name)
            for row in rows:
                sheet.append(row)
        book.save(path)
    else:
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def read(tmp_path, name, content):
    return [request for _, request in read_prompts(write(tmp_path / name, content), Request("", "base"))]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        *[("a.csv", TABLE.encode(encoding)) for encoding in ("utf-8", "cp1252", "utf-16", "utf-16-le")],
        *[("a.txt", above + TABLE) for above in ("\n", "My prompts\n\n", "Prompts\n")],
        ("a.txt", "sep=;\nprompt;negative\nA café, at night;NA\n007;\n"),
        ("a.md", "# Mine\n\n| **Prompt** | Negative |\n|:--|--:|\n| A café, at night | NA |\n| 007 | |\n"),
        ("a.txt", "prompt | negative\n--- | ---\nA café, at night | NA\n007 |\n"),
        ("a.xlsx", {"Mine": [["Title"], [], [None, "Prompt", "Negative"], [None, ROWS[0][0], "NA"], [None, "007"]]}),
        ("a.json", '{"rows": [{"prompt": "A café, at night", "negative": ["NA"]}, "007\\u0000"]}'),
        ("a.CSV", "\ufeffPrompt;Negative Prompt;Notes\r\nA café, at night;NA;x\r\n;;\r\n007\r\n"),
        ("a.csv", 'sep=,\nMy prompts,\n\n NEGATIVE , "prompt",\nNA, "A café, at night",\n,007,'),
        ("a.tsv", "prompt\ttarget\rA café, at night\tNA\r007\t\r"),
        ("a.txt", "prompt\tnegative_prompt\nA café, at night\tNA\n007\n"),
        ("a.csv", "```csv\nprompt;negative\nA\xa0café, at night;NA\n007\n```\n"),
        ("a.jsonl", '[{"prompt": "A café, at night", "negative": "NA"},\n"007"]'),
        ("a.json", '[{"Prompt": "A café, at night", "missing_element": "NA", "id": [1]}, "007"]'),
        ("a.jsonl", '{"prompt": "A café, at night", "negative": "NA"}\n\n{"prompt": "007", "negative": null}\n'),
    ],
    ids=lambda value: ascii(value)[:20],
)
def test_tables(tmp_path, name, content):
    assert [(request.prompt, request.negative) for request in read(tmp_path, name, content)] == ROWS


def test_one_prompt_a_line(tmp_path):
    requests = read(tmp_path, "a.txt", '\ufeffA café, at night; "wet"\r\n\r\n  007 ')
    assert [request.prompt for request in requests] == ['A café, at night; "wet"', "007"]


@pytest.mark.parametrize(
    "first",
    [
        "A happy child, positive, sunny",
        "happy child, positive",
        "A cell, positive, negative",
        "positive",
        "Prompt (1): a",
    ],
)
def test_a_prompt_is_not_taken_for_a_header(tmp_path, first):
    assert [request.prompt for request in read(tmp_path, "a.txt", f"{first}\nA beach\n")] == [first, "A beach"]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", '"A café, at night"\r\n007\r\n'),
        ("a.csv", "prompt\nA café, at night\n007\n"),
        ("a.tsv", "A café, at night\n007\n"),
        ("a.xlsx", {"Mine": [["A café, at night"], ["007"]]}),
    ],
)
def test_one_column(tmp_path, name, content):
    assert [request.prompt for request in read(tmp_path, name, content)] == ["A café, at night", "007"]


@pytest.mark.parametrize(
    ("prompt", "encoding"),
    [("A child’s room", "cp1252"), ("A 90° corner", "cp1252"), ("Ванная комната", "cp1251"), ("浴室の写真", "cp932")],
)
def test_a_code_page_is_read_and_named(tmp_path, caplog, prompt, encoding):
    assert read(tmp_path, "a.csv", f"prompt\n{prompt}\n".encode(encoding))[0].prompt == prompt
    assert encoding[2:] in caplog.text


def test_an_accent_far_into_a_file(tmp_path):
    assert read(tmp_path, "a.txt", ("room " * 1000 + "\n") * 50 + "A café")[-1].prompt == "A café"


@pytest.mark.parametrize(
    "name", ["neg_prompt", "negativePrompt", "Negative (optional)", "negatve", "Prompt (negative)"]
)
def test_a_clear_column_is_read(tmp_path, name):
    found = read(tmp_path, "a.csv", f"prompt;{name};Strength (α);steps\na;b;2,5;8\n")
    assert found == [Request("a", "base, b", strength=2.5, steps=8)]


def test_a_rows_negative_adds_only_what_is_not_named_yet(tmp_path):
    assert read(tmp_path, "a.csv", 'prompt,negative\na,"Base, b"\n') == [Request("a", "base, b")]


def test_other_columns_are_named(tmp_path, caplog):
    content = ",prompt,prompt_2,speed,things to avoid,sead,negatve,empty\n0,a,b,3,c,4,d,\n"
    assert read(tmp_path, "a.csv", content) == [Request("a", "base, d")]
    assert "'negatve' as the negative" in caplog.text
    assert "not used: the unnamed column 1, 'prompt_2', 'speed', 'things to avoid', 'sead'. " in caplog.text


def test_a_clean_file_gets_no_message(tmp_path, caplog):
    read(tmp_path, "a.csv", TABLE)
    load_scenarios("dcs")
    assert not caplog.text


def test_what_is_above_the_header_is_named(tmp_path, caplog):
    read(tmp_path, "a.txt", "A beach\n" + TABLE)
    assert "skipped 1 line(s) above the header, from 'A beach'" in caplog.text


def test_a_workbooks_numbers_sheets_and_merged_cells(tmp_path, caplog):
    rows = [["prompt", "negative", "strength", "seed"], [1984, "b", 2.5, 7], ["c"]]
    book = openpyxl.load_workbook(path := write(tmp_path / "a.xlsx", {"Notes": [["Hello"]], "Mine": rows}))
    book["Mine"].merge_cells("B2:B3")
    book.save(path)
    assert [found for _, found in read_prompts(path, Request(""))] == [Request("1984", "b", 7, 2.5), Request("c", "b")]
    assert "read the sheet 'Mine', and not 'Notes'" in caplog.text


@pytest.mark.parametrize("size", ["size\n{},64x32", "width,height\n{},64,32.0"])
def test_a_row_may_set_how_it_is_drawn(tmp_path, size):
    content = "prompt,keep,guidance_scale,start step,End_Step," + size.format('a,"sink, tap",3.5,1,6')
    wanted = Request("a", "base", keep=("sink", "tap"), guidance=3.5, start_step=1, end_step=6, size=(64, 32))
    assert read(tmp_path, "a.csv", content) == [wanted]


def test_the_command_draws_with_a_rows_steps_and_names_the_rest(cli, refusal):
    Path("a.csv").write_text("prompt,steps,notes\nA beach,2,mine\nA beach,3,\n")
    assert "not used: 'notes'" in cli("generate", "--prompts", "a.csv", "-m", "demo", "-o", "out").err
    assert [settings(path)["steps"] for path in sorted(Path("out").iterdir())] == [2, 3]
    Path("a.csv").write_text("prompt,size\nA beach,\nA beach,640x480\n")
    assert "--prompts: line 3" in refusal("generate", "--prompts", "a.csv", "-m", "demo")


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
        ("a.csv", "A bathroom;bathtub\n", "no header"),
        ("a.csv", 'prompt,negative,strength\na,"b, c","2,5"\n', "line 2: the strength '2,5'"),
        ("a.csv", "prompt;seed\na;7.000\n", "line 2: the seed '7.000'"),
        ("a.csv", "prompt,steps\na,0\n", "line 2: the steps '0'"),
        ("a.csv", "prompt,width\na,512\n", "line 2: give either a size"),
        ("a.csv", "prompt,negative\na,#NAME?\n", "line 2: the negative is a spreadsheet's error"),
        ("a.xlsx", {"Mine": [["prompt", "negative"], ["a", "#N/A"]]}, "row 2: the negative is a spreadsheet's error"),
        ("a.xlsx", "prompt\na\n", "as a workbook"),
        ("a.csv", "prompt,strength\na,nan\n", "line 2: the strength"),
        ("a.txt", "A bathroom\tbathtub\n", "line 1 has several cells"),
        ("a.txt", b"\x89PNG\r\n\x1a\n" + bytes(range(256)), "not text"),
        ("a.txt", "\n", "0 prompts"),
        ("a.txt", "a\n" * 10_001, "1 to 10000"),
        ("a.json", '{"title": "a", "rows": []}', "line 1 has no prompt"),
        ("a.json", NESTED, "a.json: line 1 is nested too deeply"),
        ("a.jsonl", '{"prompt": "a"}\n{"prompt": ', "line 2 is not valid JSON"),
        ("a.json", '[{"prompt": ["a"]}]', "entry 1: the prompt must be text"),
    ],
    ids=lambda value: ascii(value)[:20],
)
def test_what_is_ambiguous_is_refused_with_its_cause(tmp_path, name, content, cause):
    with pytest.raises(OrthonegError, match=cause):
        read(tmp_path, name, content)


def test_scenarios_with_objects_to_keep_and_columns_of_their_own(cli):
    entry = {"prompt": "A bicycle", "missing_element": "chain", "keep": ["wheel", "saddle"], "question_1": "Is it?"}
    Path("a.json").write_text(json.dumps([entry]))
    listed = cli("bench", "scenarios", "a.json", "--json")
    assert json.loads(listed.out) == [
        {"prompt": "A bicycle", "target": "chain", "category": "", "keep": "wheel, saddle"}
    ]
    assert "not used: 'question_1'" in listed.err


def negt2i(prompt, *slots):
    slots = [dict(zip(("object", "value", "polarity"), x, strict=True)) if isinstance(x, tuple) else x for x in slots]
    return json.dumps({"tag": "neg_attr_color", "category": "color", "slots": slots, "include": [], "prompt": prompt})


def test_negt2ibench(tmp_path, caplog):
    three = ("kettle", "teal", "pos"), ("anvil", "pink", "neg"), ("toy drum", "teal", "neg")
    relation = {"relation": "near", "target": "anvil", "polarity": "neg"}
    lines = [
        negt2i("a teal kettle, a non-pink anvil, and a non-teal toy drum", *three),
        negt2i("a teal kettle", three[0]),
        *[negt2i("a kettle and an anvil, where the kettle is not near the anvil", relation)] * 2,
    ]
    assert load_scenarios(str(write(tmp_path / "a.jsonl", "\n".join(lines)))) == [
        Scenario("a teal kettle, an anvil, and a toy drum", target, "color", "pos1_neg2", "kettle, anvil, toy drum")
        for target in ("pink anvil", "teal toy drum")
    ]
    (note,) = caplog.messages
    assert all(
        text in note for text in ("2 scenarios from 1 of 4", "2 that deny only a relation", "1 that deny nothing")
    )
    with pytest.raises(OrthonegError, match="line 1 does not have NegT2IBench's"):
        load_scenarios(str(write(tmp_path / "a.jsonl", negt2i("an anvil that is not pink", three[1]))))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", "A café, at night\n\nA dog\n"),
        ("a.txt", 'image,caption\n1.jpg,"A café, at night"\n2.jpg,A dog\n'),
        ("a.csv", "Caption;id\nA café, at night;1\nA dog;2\n".encode("cp1252")),
        ("a.tsv", "id\ttext\n1\tA café, at night\n2\tA dog\n"),
        ("a.jsonl", '{"caption": "A café, at night"}\n{"caption": "A dog"}\n'),
        ("a.json", '["A café, at night", {"caption": "A dog", "image_id": 2}]'),
        ("a.xlsx", {"Mine": [["captions"], ["A café, at night"], ["A dog"]]}),
    ],
)
def test_captions(tmp_path, name, content):
    assert read_captions(write(tmp_path / name, content), None) == ["A café, at night", "A dog"]


@pytest.mark.parametrize("content", ['{"annotations": ' + NESTED, '{"label": "A dog"}'], ids=["nested", "unnamed"])
def test_bad_captions_are_refused_by_name(tmp_path, content):
    with pytest.raises(OrthonegError, match=r"a\.json: .*(nested too deeply|has no caption)"):
        read_captions(write(tmp_path / "a.json", content), None)


@pytest.mark.parametrize(
    ("file", "damage"),
    [
        ("run.json", lambda _: NESTED),
        ("run.json", lambda text: text.replace('"dtype"', '"other"')),
        ("judgements/demo/none/0001-1.json", lambda _: "{}"),
        ("judgements/demo/none/0001-1.json", lambda _: '{"suppression": {}}'),
        ("judgements/demo/none/0001-1.json", lambda _: NESTED),
    ],
)
def test_a_damaged_run_gets_one_line_that_names_the_file(refusal, file, damage):
    shutil.copytree(Path(__file__).parent / "stored" / "run-1", "run")
    path = Path("run", file)
    path.write_text(damage(path.read_text()))
    assert f"cannot read {path}: " in refusal("bench", "report", "run")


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
