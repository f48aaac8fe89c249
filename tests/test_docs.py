"""Every example in the manual runs, and every link leads somewhere.

A page's examples run in order, in one folder and one namespace. A `csv` block is saved under the name that the next
example reads. A comment `# prints X` is checked. The tables below hold all that differs from the page.
"""

import json
import re
import shlex
import signal
import subprocess
import sys
import warnings
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from urllib.parse import unquote, urlsplit

import click
import forking
import huggingface_hub
import layouts
import parts
import pytest
import tiny
import tiny_video
import torch
from loopback import free_port
from PIL import Image
from runs import TWO
from saved import panels

import docs
import orthoneg
from docs import PAGES, ROOT
from orthoneg.cli import orthoneg as root_command
from orthoneg.demo.reader import read
from orthoneg.families import FAMILIES, PRESETS
from orthoneg.loading.identify import published_names

# Each pattern is replaced wherever an example has it, in this order.
STAND_INS = {
    # Models that are too large to download
    r'load\("flux-(dev|schnell)"': 'load("demo"',
    r"--model (flux-dev|flux-schnell|z-image-turbo)(?! --transformer)": "--model demo",
    r"^orthoneg generate (?!.*(--model|-m|--from) ).*": r"\g<0> --model demo",
    r"Wan-AI/Wan2.1-T2V-1.3B-Diffusers": "tiny-wan",
    r"google/flan-t5-base": "tiny-t5",
    # Large jobs
    r"^orthoneg generate .*\.(safetensors|gguf)$": r"\g<0> --size 32x32 --steps 2",
    r"num_frames=33": "num_frames=5, height=16, width=16, num_inference_steps=2",
    r"^orthoneg speed --size 512x512": "orthoneg speed --size 64x64 --rounds 1",
    r"^orthoneg calibrate .*": r"\g<0> --pictures 4",
    r"^orthoneg bench run .* --seeds 0,1,2,3 --out run$": r"\g<0> --steps 2",
    r"^.* bench run .*(--tune|--out flux-dev).*": r"\g<0> --scenarios two.csv --seeds 0 --steps 2",
    # What is not here: a GPU, a video encoder, a launcher's processes, and OmniGen2
    r'\.to\("cuda"\)': '.to("cpu")',
    r"export_to_video\(frames, .*": "assert frames.shape == (5, 16, 16, 3)",
    r"^accelerate launch -m orthoneg": "orthoneg",
    r"OmniGen2/\.venv/bin/python": Path(sys.executable).as_posix(),
    # Another program may have the port
    r"^(orthoneg ui.*?)(?: --port \d+(.*))?$": r"\1\2 --port FREE_PORT",
}
# What an example reads, but does not make: it is made before the first one that names it.
FILES = {
    "two.csv": lambda path, _: path.write_text(TWO),
    "tiny-wan": lambda path, _: tiny_video.FAMILIES["wan"].build().save_pretrained(path),
    "tiny-t5": lambda path, patch: text_encoder_for_a_narrow_flux(path, patch),
    "z_image_turbo_bf16.safetensors": lambda path, patch: layouts.save(weights(patch, "z-image-turbo"), path),
    "my-mix-Q4_K_S.gguf": lambda path, patch: layouts.save_gguf(weights(patch, "flux-dev"), path),
    "my-checkpoint.safetensors": lambda path, patch: layouts.save(weights(patch, "sdxl"), path),
    "NegT2IBench/": lambda path, _: write(path / "negt2ibench_prompts/color/a.jsonl", json.dumps(NON_RED_APPLE)),
    "OmniGen2/inference.py": lambda path, _: write(path, COPYING_EDITOR),
}
# Commands whose arguments are checked, but which are not run.
ONLY_PARSED = {
    r"^make ": "it installs packages, and `make test` would run this test",
    r"^python -m scripts\.measure_": "it takes up to an hour",
}
# Blocks that another test runs, with more checks.
RUN_ELSEWHERE = {
    ("serving.md", "ThreadPoolExecutor"): "test_serving.py",
    ("benchmark.md", "# mine.py"): "test_methods.py",
}

NON_RED_APPLE = {
    "tag": "neg_attr_color",
    "prompt": "a photo of a non-red apple",
    "slots": [{"object": "apple", "value": "red", "polarity": "neg"}],
}
COPYING_EDITOR = """
import shutil, sys
shutil.copy(*(sys.argv[sys.argv.index(f"--{side}_image_path") + 1] for side in ("input", "output")))
"""
SHELL_TOOLS = ("cat", "printf")
NOT_CODE = ("", "csv", "json", "text")
LOOKS_LIKE_CODE = r"(?m)^\s*(\$ |>>> |import |from \S+ import |(orthoneg|python|pip|make|git)[ .])"
EXAMPLES = [(page, example) for page in PAGES for example in docs.examples(page)]


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def weights(monkeypatch, preset):
    """Makes the preset a tiny model. Returns other weights for its denoiser."""
    family = (tiny.FAMILIES | tiny_video.FAMILIES)[preset.removesuffix("-turbo")]
    family.build().save_pretrained(folder := Path(f"tiny-{preset}").resolve())
    names = tuple(published_names(PRESETS[preset]))
    monkeypatch.setitem(PRESETS, preset, replace(PRESETS[preset], source=str(folder), file_names=names))
    other = family.build(seed=1)
    if preset == "z-image-turbo":  # a lone file is recognised by its authors' names
        return layouts.original(other.transformer)
    return (other.unet if preset == "sdxl" else other.transformer).state_dict()


def text_encoder_for_a_narrow_flux(folder, monkeypatch):
    parts.t5().save_pretrained(folder)
    parts.t5_tokenizer().save_pretrained(folder)
    shape = FAMILIES["flux"].shape
    narrow = replace(shape, config=shape.config | {"num_attention_heads": 1})
    monkeypatch.setitem(FAMILIES, "flux", replace(FAMILIES["flux"], shape=narrow))


def with_stand_ins(code):
    for pattern, new in STAND_INS.items():
        code = re.sub(pattern, new, code)
    return code


def is_only_parsed(example):
    return example.language == "sh" and any(re.search(pattern, example.code) for pattern in ONLY_PARSED)


def is_run_elsewhere(page, example):
    return any(page.name == name and text in example.code for name, text in RUN_ELSEWHERE)


def parse(words):
    match words:
        case ["make", *arguments]:  # `--question` runs nothing, and gives 2 for a target that does not exist
            question = ["make", "--question", "MAKE=true", "--directory", ROOT, *arguments]
            assert subprocess.run(question, capture_output=True).returncode in (0, 1), words
        case ["python", "-m", module, *arguments]:
            import_module(module).main.make_context(module, arguments)
        case _:
            raise AssertionError(f"nothing here can parse {words}")


def serve(words):
    """In a process of its own, as it takes over the signals and runs until it is stopped."""
    port = str(free_port())
    with forking.command(*(port if word == "FREE_PORT" else word for word in words[1:])) as child:
        child.wait_for(lambda: "\n" in child.printed())
        assert f"http://127.0.0.1:{port}" in child.printed().splitlines()[0]
        child.end(signal.SIGTERM)


def run_command(line, cli):
    match words := shlex.split(line):
        case ["orthoneg", "ui", *_]:
            serve(words)
        case ["orthoneg", *arguments]:
            result = cli(*arguments)
            assert result.status == 0, f"{line}\n{result.err}"
        case [tool, *_] if tool in SHELL_TOOLS:
            subprocess.run(["sh", "-ec", line], check=True)
        case _:
            raise AssertionError(f"neither run nor in ONLY_PARSED: {line}")


def run_python(code, names, capsys):
    capsys.readouterr()
    with warnings.catch_warnings():
        for category in (orthoneg.NoEffectWarning, orthoneg.SettingsWarning, orthoneg.VerificationWarning):
            warnings.simplefilter("error", category)
        exec(code, names)
    printed = capsys.readouterr().out.splitlines()
    for promised in re.findall(r"# prints (.*)", code):
        assert promised in printed


@pytest.fixture
def run_page(cli, monkeypatch, capsys):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)  # a model without a stand-in fails at once
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setattr("secrets.randbelow", lambda _: 1)  # the seed of a command that gives none
    monkeypatch.syspath_prepend(ROOT)

    def run(page):
        names, table = {}, None
        torch.manual_seed(0)
        for example in docs.examples(page):
            if example.language in NOT_CODE:
                assert not re.search(LOOKS_LIKE_CODE, example.code), f"mark it as python or sh:\n{example.code}"
                table = example.code if example.language == "csv" else table
            elif is_only_parsed(example):
                parse(shlex.split(example.code))
            elif not is_run_elsewhere(page, example):
                assert example.language in ("python", "sh"), f"only python and sh are run, not {example.language}"
                code = with_stand_ins(example.code)
                if table and (name := re.search(r"[\w-]+\.csv", code)):
                    table, _ = None, write(Path(name[0]), table)
                for name, make in FILES.items():
                    if name in code and not Path(name).exists():
                        make(Path(name), monkeypatch)
                if example.language == "sh":
                    run_command(code, cli)
                else:
                    run_python(code, names, capsys)

    return run


GUIDE = ROOT / "docs/guide.md"


@pytest.mark.parametrize("page", sorted({page for page, _ in EXAMPLES} - {GUIDE}), ids=lambda page: page.name)
def test_the_examples_of(page, run_page):
    run_page(page)


def test_the_guide_draws_what_it_says(run_page):
    def objects(picture):
        return set(read(picture).objects.values())

    run_page(GUIDE)
    swept = [objects(Image.fromarray(panel)) for panel in panels("sweep.png", 5)]
    assert swept == [{"bathtub", "mirror"}, {"bathtub", "mirror"}, {"mirror"}, {"mirror"}, set()]
    assert objects(Image.open("harmed.png")) == set()
    for name in ("kept", "weaker", "anchored", "served"):
        assert objects(Image.open(f"{name}.png")) == {"mirror"}, name


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("```sh\northoneg generate 'A bathroom' --no-such-option\n```", "No such option"),
        ("```sh\northoneg generate 'A bathroom' --model chroma\n```", "cannot download"),
        ("```sh\nfrobnicate\n```", "neither run nor"),
        ("```sh\nmake nothing\n```", "nothing"),
        ("```sh\npython -m scripts.measure_removal --no-such-option\n```", "No such option"),
        ("```bash\northoneg --help\n```", "only python and sh"),
        ("```\northoneg --help\n```", "mark it as"),
        ("- In a list:\n\n  ```python\n  print(1)  # prints 2\n  ```", "'2' in"),
    ],
)
def test_a_wrong_example_fails(text, complaint, run_page):
    write(Path("page.md"), text)
    with pytest.raises((AssertionError, click.UsageError), match=complaint):
        run_page(Path("page.md"))


def test_no_entry_of_the_tables_is_idle():
    codes, used = [example.code for _, example in EXAMPLES], set()
    for code in codes:
        for pattern, new in STAND_INS.items():
            code, count = re.subn(pattern, new, code)
            used |= {pattern} if count else set()
        used |= {name for name in FILES if name in code} | {x for x in ONLY_PARSED if re.search(x, code)}
    assert used == {*STAND_INS, *FILES, *ONLY_PARSED}
    for (page, text), test in RUN_ELSEWHERE.items():
        assert docs.source(page, text)
        assert re.search(rf'example\(\s*"{page}",\s*"{text}"', (ROOT / "tests" / test).read_text())


def unknown_parts(line):
    """Of a command inside a sentence, which may have placeholders and lack arguments."""
    command, words = root_command, line.removeprefix("orthoneg ").split()
    while isinstance(command, click.Group) and words and not words[0].startswith("-"):
        if (command := command.commands.get(name := words.pop(0))) is None:
            return [name]
    known = {"--help", *(flag for option in command.params for flag in (*option.opts, *option.secondary_opts))}
    return [word for word in words if word.startswith("-") and word not in known]


def test_commands_inside_sentences_exist():
    starts = re.compile(rf"(orthoneg|{'|'.join(root_command.commands)}) ")
    lines = [x.content for page in PAGES for x in docs.tokens(page) if x.type == "code_inline"]
    lines = [line for line in lines if starts.match(line)]
    assert len(lines) > 20
    assert {line: wrong for line in lines if (wrong := unknown_parts(line))} == {}
    assert [unknown_parts(x) for x in ("orthoneg draw", "bench judge DIR --tune")] == [["draw"], ["--tune"]]


def broken_links(page):
    def resolves(address):
        target = page.parent / unquote(address.path) if address.path else page
        return target.exists() and (not address.fragment or unquote(address.fragment) in docs.anchors(target))

    return [link for link in docs.links(page) if not (urlsplit(link).scheme or resolves(urlsplit(link)))]


def test_every_link_resolves():
    pages = {*PAGES, *ROOT.glob("*.md"), *ROOT.glob("web/**/*.md"), *ROOT.glob("src/**/*.md")}
    assert {str(page.relative_to(ROOT)): broken for page in pages if (broken := broken_links(page))} == {}


def test_a_broken_link_is_found(tmp_path):
    write(tmp_path / "b.md", "# `keep` and mask, too\n\n## Twice\n\n## Twice\n\n```sh\n# no heading\n```")
    good = "[a](b.md) [a](b.md#keep-and-mask-too) [a](b.md#twice-1) [a](#here) [a](https://example.com/#x)"
    write(tmp_path / "a.md", f"# Here\n\n{good}\n\n| [a](c.md) | [a](b.md#no-heading) ![a](c.png) [a](#x) |\n|-|-|")
    assert broken_links(tmp_path / "a.md") == ["c.md", "b.md#no-heading", "c.png", "#x"]
