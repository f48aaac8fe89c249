"""A prompt file: one prompt a line, or a table of prompts with their own negatives, strengths and seeds."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..errors import OrthonegError, within
from ..families.tokens import concepts_in, is_blank
from ..storage.tables import Row, read_table
from .request import NUMBERS, Request, parse_number, parse_size

MAX_PROMPTS = 10_000
COLUMNS = {
    "prompt": ("prompt", "positive", "positive prompt", "prompt positive", "pos prompt", "prompt text"),
    "negative": ("negative", "negative prompt", "prompt negative", "neg", "neg prompt", "target", "suppression target",
                 "missing element"),
    "strength": ("strength",),
    "seed": ("seed",),
    "keep": ("keep",),
    "steps": ("steps", "num steps", "inference steps", "num inference steps"),
    "guidance": ("guidance", "guidance scale"),
    "size": ("size",),
    "width": ("width",),
    "height": ("height",),
    "start_step": ("start step",),
    "end_step": ("end step",),
}  # fmt: skip


def read_prompts(path: Path, base: Request) -> list[tuple[str, Request]]:
    """Each row's place in the file, and its request. `base` supplies what a row leaves empty, and its negative
    comes before the row's.
    """
    with within(path, "prompts"):
        rows = read_table(path, COLUMNS)
        if not 0 < len(rows) <= MAX_PROMPTS:
            raise OrthonegError(f"it has {len(rows)} prompts, and must have 1 to {MAX_PROMPTS}")
        return [(row.place, request_for(row, base)) for row in rows]


def parse_cell(field: str, text: str, decimal_comma: bool) -> Any:
    if field == "size":
        return parse_size(text)
    if field == "keep":
        return tuple(text.split(","))
    if field not in NUMBERS:
        return text
    if NUMBERS[field][0] is int:  # a whole number may be written 7.0, but 7.000 may be seven thousand
        text = re.sub(r"[.,]00?$", "", text)
    elif decimal_comma:
        text = re.sub(r"^(\d*),(\d+)$", r"\1.\2", text)
    return parse_number(text, field, *NUMBERS[field])


def request_for(row: Row, base: Request) -> Request:
    values = {field: value for field, value in row.values.items() if value}
    if "prompt" not in values:
        raise OrthonegError(f"{row.place} has no prompt")
    if base.concepts and not is_blank(values.get("negative", "")) and "strength" not in values:
        raise OrthonegError(f"{row.place} has a negative of its own and no strength, and the command gives several")
    with within(row.place):
        changes = {field: parse_cell(field, text, row.decimal_comma) for field, text in values.items()}
        sides = tuple(changes.pop(side) for side in ("width", "height") if side in changes)
        if sides and (len(sides) == 1 or changes.setdefault("size", sides) != sides):
            raise OrthonegError("give either a size, or both a width and a height")
        own = changes.pop("negative", "")
        if "strength" in changes and is_blank(own):  # else it is that negative's, beside the command's concepts
            changes["concepts"] = ()
        elif "strength" in changes:  # which it may name too
            changes["concepts"] = tuple(
                (x, changes["strength"] if x in concepts_in(own) else y) for x, y in base.concepts
            )
        return replace(base, **changes).with_negative(own, changes.get("strength"))
