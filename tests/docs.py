"""The examples in the manual, as code."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[1]


def source(page, containing):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)
    (block,) = (block for block in blocks if containing in block)
    return block


def example(page, containing, changes):
    """Runs it, and returns what it defines."""
    code, names = source(page, containing), {}
    for old, new in changes.items():
        assert old in code
        code = code.replace(old, new)
    exec(code, names)
    return names
