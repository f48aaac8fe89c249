"""The package as a whole: its layers, and the main job after an install elsewhere."""

import ast
import os
import re
import subprocess
import sys
import tomllib
from graphlib import CycleError, TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest
from saved import settings

import orthoneg
from orthoneg.families import PRESETS

ROOT = Path(__file__).parents[1]
PACKAGE = ROOT / "src/orthoneg"
LAYERS = [
    "cli ui",
    "bench",
    "generate",
    "judge demo",
    "loading storage",
    "hosts",
    "families",
    "engine",
    "guidance",
    "errors negations",
]
DEPTH = {name: depth for depth, names in enumerate(LAYERS) for name in names.split()}
FILES = [file for file in PACKAGE.rglob("*.py") if file.parent != PACKAGE]


def imports(file):
    package = ".".join(file.relative_to(ROOT / "src").parts[:-1])
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from ([*module.split("."), alias.name] for alias in node.names)


def folder_graph(files):
    """For each folder, those that it imports from."""
    graph = {}
    for file in files:
        folder = file.parent.relative_to(PACKAGE).parts
        for name in (name[1:] for name in imports(file) if name[0] == "orthoneg"):
            target = tuple(folder_of(name))
            graph.setdefault(folder, set()).update({target} - {folder, ()})
    return graph


def folder_of(name):
    return next(name[:depth] for depth in range(len(name), -1, -1) if PACKAGE.joinpath(*name[:depth]).is_dir())


def test_imports_point_down():
    upward = [(a, b) for a, targets in folder_graph(FILES).items() for b in targets if DEPTH[b[0]] < DEPTH[a[0]]]
    assert not upward


def test_no_folders_import_each_other():
    graph = folder_graph(FILES)
    assert ("engine",) in graph["hosts", "diffusers"]
    inner = {a: {b for b in targets if a[: len(b)] != b and b[: len(a)] != a} for a, targets in graph.items()}
    TopologicalSorter(inner).prepare()  # a folder and those inside it count as one
    with pytest.raises(CycleError):
        TopologicalSorter(inner | {("storage",): {("judge",)}, ("judge",): {("storage",)}}).prepare()


@pytest.mark.parametrize(
    ("folder", "comfyuis_own"),
    [("guidance", ""), ("engine", ""), ("hosts/comfyui", "comfy comfy_execution nodes numpy PIL")],
)
def test_what_comfyui_loads_needs_nothing_installed(folder, comfyuis_own):
    names = {name[0] for file in (PACKAGE / folder).rglob("*.py") for name in imports(file)}
    assert names - sys.stdlib_module_names == {"orthoneg", "torch", *comfyuis_own.split()}


def test_the_commands_help_imports_nothing_heavy():
    script = (
        "import sys, orthoneg.cli; print([x for x in ('torch', 'pandas', 'diffusers', 'pydantic') if x in sys.modules])"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "[]\n"


def test_flags_stay_in_the_command_and_mocks_in_the_tests():
    library = [file for file in FILES if file.relative_to(PACKAGE).parts[0] not in ("cli", "ui")]
    assert not [file for file in library if re.search(r"(?<![\w-])--[a-z]", file.read_text())]
    assert not [file for file in FILES if any(name[0] == "unittest" for name in imports(file))]


def test_every_private_name_of_another_library_is_listed():
    used = set()
    for file in FILES:
        nodes = list(ast.walk(ast.parse(file.read_text())))
        pieces = {id(piece) for node in nodes if isinstance(node, ast.JoinedStr) for piece in node.values}
        for node in (node for node in nodes if id(node) not in pieces):
            names = [getattr(node, field, None) for field in ("attr", "value", "name")]
            used |= {x for x in names if isinstance(x, str) and re.fullmatch(r"_[a-z]\w+[a-z]", x)}
    public = {
        "_make",
        "_people",
        "_replace",
        "_asdict",
        "_class_name",
        "_name_or_path",
        "_quantization_metadata",
    }  # or keys in files
    listed = set(re.findall(r"`(_\w+)`", (ROOT / "docs/internals.md").read_text()))
    assert used - public == listed


def test_every_preset_has_its_row_in_the_manual():
    rows = re.findall(r"^\| `([\w.-]+)` \| .*? \| (\d+) \| ([\d.]*) ?\|", (ROOT / "docs/models.md").read_text(), re.M)
    assert {name: (int(steps), float(guidance) if guidance else None) for name, steps, guidance in rows} == {
        name: (preset.steps, preset.guidance) for name, preset in PRESETS.items()
    }


def test_the_two_version_numbers_agree():
    assert tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"] == orthoneg.__version__


def test_a_built_wheel_runs_the_main_job_outside_the_checkout(tmp_path):
    def python(*arguments, **environment):
        command = [sys.executable, *map(str, arguments)]
        return subprocess.run(command, cwd=tmp_path, env=os.environ | environment, check=True, capture_output=True)

    python("-m", "build", "--no-isolation", "--outdir", tmp_path, ROOT)
    python("-m", "pip", "install", "--no-deps", "--no-index", "--target", "site", *tmp_path.glob("*.whl"))
    found = python("-c", "import orthoneg; print(orthoneg.__file__)", PYTHONPATH="site").stdout.decode()
    assert str(tmp_path) in found
    job = ("generate", "A bathroom", "--negative", "bathtub", "--model", "demo", "--compare", "-o", "out.png")
    said = python("site/bin/orthoneg", *job, PYTHONPATH="site", HF_HUB_OFFLINE="1").stderr.decode()
    assert [line for line in said.splitlines() if not re.search(r"^$|\d%\||^Running on cpu", line)] == []
    assert settings(tmp_path / "out.png")["layout"] == "compare"
