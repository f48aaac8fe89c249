import gc
import logging
import os
import shutil
import traceback
from types import SimpleNamespace

import diffusers
import pytest
import torch
import transformers
from bfloat16 import quick_products
from hypothesis import settings

from orthoneg.cli import main

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")

diffusers.logging.set_verbosity_error()
diffusers.utils.logging.disable_progress_bar()
transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()
# Rounding depends on the number of threads, and tests compare pixels with those of the processes that they start.
os.environ["OMP_NUM_THREADS"] = "1"
torch.set_num_threads(1)
# torch's compiler formats a traceback for each node of a graph, and spends a tenth of its time on placing the carets.
traceback.StackSummary.format_frame_summary = lambda _, frame, **__: (
    f'  File "{frame.filename}", line {frame.lineno}, in {frame.name}\n    {frame.line}\n'
)


class RootIsNoPackage:
    """Its __init__.py is ComfyUI's to load, and pytest fails to in a folder with a name like orthoneg-main."""

    def pytest_collect_directory(self, path, parent):
        return pytest.Dir.from_parent(parent, path=path) if path == parent.config.rootpath else None


def pytest_configure(config):
    config.pluginmanager.register(RootIsNoPackage())


def pytest_runtest_setup(item):
    gc.freeze()  # or each release of a model walks the million objects that other tests have imported
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA GPU")


def pytest_unconfigure():
    gc.unfreeze()  # or triton lists the frozen objects as leaks


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_call():
    # pytest gives this logger a handler, which torch's compiler takes as a request to record all that it does.
    logging.getLogger("torch.__trace").handlers.clear()


@pytest.fixture
def quick_bfloat16():
    with quick_products():
        yield


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys, request):
    """Runs the command in an empty folder. Returns its status, output and error output."""
    monkeypatch.chdir(tmp_path)
    if not request.node.get_closest_marker("plots"):  # they take most of a small report's time
        monkeypatch.setattr("orthoneg.bench.dcs.plots.saved", lambda figure: {"png": b""})

    def run(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        out, err = capsys.readouterr()
        return SimpleNamespace(status=stop.value.code or 0, out=out, err=err)

    return run


@pytest.fixture
def refusal(cli):
    """Runs a command that must fail, and returns its one line of error."""

    def run(*arguments):
        result = cli(*arguments)
        assert result.status != 0
        (line,) = (line for line in result.err.splitlines() if line.startswith("error: "))
        assert result.err.endswith(line + "\n")
        return line

    return run


@pytest.fixture(scope="module")
def chromium():
    from playwright.sync_api import sync_playwright  # the GPU tests run without it

    path = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if path is None and not os.environ.get("CI"):
        pytest.skip("needs Chromium on PATH; `make browsers` says how to install it")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--disable-background-networking"])


@pytest.fixture
def browser(chromium):
    """Each page has a context of its own, so that tests share no cookies, storage or cache."""
    yield chromium
    for context in chromium.contexts:
        context.close()
