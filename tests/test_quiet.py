"""A user of the embedded model sees no library's warnings, whatever else is installed.

test_package.py checks the command, and test_ui_command.py the page.
"""

import re
import subprocess
import sys

import pytest

PROGRAM = """
import orthoneg
pipe = orthoneg.load("demo")
with orthoneg.suppress(pipe, "bathtub"):
    pipe("A bathroom")
"""
MINIMAL = "import sys; sys.modules.update(dict.fromkeys(['bitsandbytes', 'peft', 'torchao', 'torchvision']))"


@pytest.mark.parametrize("setup", [MINIMAL, ""], ids=["minimal", "everything"])
def test_only_progress_is_printed(tmp_path, monkeypatch, setup):
    monkeypatch.delenv("TRANSFORMERS_VERBOSITY", raising=False)  # which the command sets, in this process too
    command = [sys.executable, "-c", setup + PROGRAM]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert "100%" in result.stderr
    assert [line for line in result.stderr.splitlines() if not re.search(r"^$|\d%\|", line)] == []
