"""A prompt file: one prompt a line, or a table of prompts with their own negatives, strengths and seeds."""

from dataclasses import replace
from pathlib import Path

from ..errors import OrthonegError, within
from ..families.tokens import is_blank
from ..storage.tables import Row, find_header, read_table, read_text
from .request import MAX_SEED, Request, parse_number

MAX_PROMPTS = 10_000
TABLES = (".csv", ".tsv", ".json", ".jsonl", ".ndjson")
COLUMNS = {
    "prompt": ("prompt", "prompts", "positive", "positive prompt"),
    "negative": ("negative", "negatives", "negative prompt", "negative prompts", "target", "suppression target",
                 "missing element"),
    "strength": ("strength",),
    "seed": ("seed",),
}  # fmt: skip


def read_prompts(path: Path, base: Request) -> list[tuple[str, Request]]:
    """Each row's place in the file, and its request. `base` supplies what a row leaves empty."""
    with within(path, "prompts"):
        rows = read_rows(read_text(path), path.suffix.lower())
        if not 0 < len(rows) <= MAX_PROMPTS:
            raise OrthonegError(f"it has {len(rows)} prompts, and must have 1 to {MAX_PROMPTS}")
        return [(row.place, request_for(row, base)) for row in rows]


def read_rows(text: str, suffix: str) -> list[Row]:
    header = None if suffix in TABLES else find_header(text.partition("\n")[0], COLUMNS)
    if suffix in TABLES or (header and len(header[2]) > 1):
        return read_table(text, suffix, COLUMNS)
    lines = [(f"line {number}", line.strip()) for number, line in enumerate(text.split("\n"), 1)][bool(header) :]
    if tabbed := [place for place, line in lines if "\t" in line]:
        raise OrthonegError(
            f"{tabbed[0]} has a tab. If this is a table, give it a header such as 'prompt<tab>negative'"
        )
    return [Row(place, {"prompt": line}) for place, line in lines if line]


def request_for(row: Row, base: Request) -> Request:
    values = {field: value for field, value in row.values.items() if value}
    if "prompt" not in values:
        raise OrthonegError(f"{row.place} has no prompt")
    if base.concepts and not is_blank(values.get("negative", "")) and "strength" not in values:
        raise OrthonegError(f"{row.place} has a negative of its own and no strength, and the command gives several")
    changes: dict[str, object] = dict(values) | ({"concepts": ()} if values.keys() & {"negative", "strength"} else {})
    with within(row.place):
        if "strength" in values:
            changes["strength"] = parse_number(values["strength"], "strength")
        if "seed" in values:  # pandas may write a whole number as 7.0
            changes["seed"] = parse_number(values["seed"].removesuffix(".0"), "seed", int, MAX_SEED)
        return replace(base, **changes)  # type: ignore[arg-type]
