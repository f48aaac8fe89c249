"""A user of the embedded model sees no library's warnings, whatever else is installed."""

import re
import subprocess
import sys

import pytest

PROGRAMS = {
    "python": """
import orthoneg
pipe = orthoneg.load("demo")
with orthoneg.suppress(pipe, "bathtub"):
    pipe("A bathroom")
""",
    "command": """
from orthoneg.cli import main
main(["generate", "A bathroom", "--negative", "bathtub", "--model", "demo"])
""",
}
MINIMAL = "import sys; sys.modules.update(dict.fromkeys(['bitsandbytes', 'peft', 'torchao', 'torchvision']))"


@pytest.mark.parametrize(("program", "setup"), [("python", MINIMAL), ("python", ""), ("command", "")], ids=len)
def test_only_progress_is_printed(tmp_path, monkeypatch, program, setup):
    monkeypatch.delenv("TRANSFORMERS_VERBOSITY", raising=False)  # which the command sets, in this process too
    command = [sys.executable, "-c", setup + PROGRAMS[program]]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert "100%" in result.stderr
    assert [line for line in result.stderr.splitlines() if not re.search(r"^$|\d%\||^Running on cpu", line)] == []
