"""The package as a whole: its layers, and the main job after an install elsewhere."""

import ast
import os
import subprocess
import sys
import tomllib
from importlib.util import resolve_name
from pathlib import Path

import pytest
from saved import settings

import orthoneg

ROOT = Path(__file__).parents[1]
LAYERS = {
    "cli": 0,
    "ui": 0,
    "bench": 1,
    "generate": 2,
    "demo": 2,
    "judge": 2,
    "loading": 2,
    "hosts": 3,
    "families": 3,
    "engine": 3,
    "guidance": 4,
    "errors": 5,
}


def imports(file):
    package = ".".join(file.relative_to(ROOT / "src").parts[:-1])
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield resolve_name("." * node.level + (node.module or ""), package)


@pytest.mark.parametrize("layer", [name for name in LAYERS if name != "errors"])
def test_imports_point_down(layer):
    names = [name.split(".") for file in (ROOT / "src/orthoneg" / layer).rglob("*.py") for name in imports(file)]
    assert min(LAYERS[name[1]] for name in names if name[0] == "orthoneg" and name[1:]) >= LAYERS[layer]
    if layer == "guidance":
        assert {name[0] for name in names} - sys.stdlib_module_names == {"orthoneg", "torch"}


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
    python("site/bin/orthoneg", *job, PYTHONPATH="site", HF_HUB_OFFLINE="1")
    assert settings(tmp_path / "out.png")["layout"] == "compare"
