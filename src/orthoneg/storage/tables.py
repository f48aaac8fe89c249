"""Reads a table as people save it: CSV with any usual separator, JSON or JSON Lines. Every value stays text."""

import csv
import io
import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from ..errors import OrthonegError

MAX_BYTES = 20_000_000
SEPARATORS = ",;\t|"
HEADER_WITHIN = 10  # lines; titles and notes may come before it
FORMULA = r"'*\s*[=+\-@]"  # a spreadsheet runs a cell that starts so, unless one more apostrophe comes first

Columns = Mapping[str, tuple[str, ...]]  # each field's accepted names; the first field is required


class Row(NamedTuple):
    place: str  # such as "line 3", for messages
    values: dict[str, str]


def read_text(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise OrthonegError(f"it is larger than the limit of {MAX_BYTES // 10**6} MB")
        text = path.read_text("utf-8-sig")
    except OSError as error:
        raise OrthonegError(f"it cannot be read: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise OrthonegError("it is not UTF-8 text. Save it as UTF-8 (in a spreadsheet, as 'CSV UTF-8').") from error
    if "\0" in text:
        raise OrthonegError("it is not UTF-8 text: it has null bytes, as UTF-16 does. Save it as UTF-8.")
    # Text pasted from a web page or a chat brings no-break spaces and code fences.
    return re.sub(r"(?m)^```\w*$", "", text.rstrip("\x1a").replace("\xa0", " "))


def match(names: list[str], columns: Columns) -> dict[str, int]:
    """Where each field is among `names`, whatever their letter case and spacing."""
    plain = [re.sub(r"[\W_]+", " ", name).strip().lower() for name in names]
    places = {field: [i for i, name in enumerate(plain) if name in known] for field, known in columns.items()}
    for field, found in places.items():
        if len(found) > 1:
            raise OrthonegError(f"both {names[found[0]]!r} and {names[found[1]]!r} could be the {field}; keep one")
    return {field: found[0] for field, found in places.items() if found}


def find_header(text: str, columns: Columns) -> tuple[int, str, list[str]] | None:
    """The header's line, separator and cells: of the first lines that name the required field, the one naming most."""
    required, found = next(iter(columns)), []
    for number, line in enumerate(text.split("\n", HEADER_WITHIN)[:HEADER_WITHIN]):
        for separator in SEPARATORS:
            cells = next(csv.reader([line[:10_000]], delimiter=separator, skipinitialspace=True), [])
            if required in (fields := match(cells, columns)):
                found.append((len(fields), -number, separator, cells))
    if not found:
        return None
    _, number, separator, cells = max(found, key=lambda candidate: candidate[:2])
    return -number, separator, cells


def delimited_rows(text: str, columns: Columns) -> Iterator[Row]:
    if (header := find_header(text, columns)) is None:
        raise OrthonegError(f"it has no header with a column named {next(iter(columns))!r}")
    start, separator, names = header
    fields = match(names, columns)
    named = max(index for index, name in enumerate(names) if name.strip()) + 1
    lines = io.StringIO(text).readlines()[start + 1 :]
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    try:
        for cells in reader:
            place = f"line {start + 1 + reader.line_num}"
            if any(cell.strip() for cell in cells[named:]):
                raise OrthonegError(f"{place} has more cells than the header; put text with {separator!r} in quotes")
            if any(cell.strip() for cell in cells) and cells != names:
                texts = [re.sub(f"^'(?={FORMULA})", "", cell).strip() for cell in cells]
                yield Row(place, {field: texts[i] if i < len(texts) else "" for field, i in fields.items()})
    except csv.Error as error:
        raise OrthonegError(f"line {start + 1 + reader.line_num} has a stray or unclosed quote ({error})") from error


def json_rows(text: str, columns: Columns, one_a_line: bool) -> Iterator[Row]:
    def parse(source: str, first_line: int) -> Any:
        try:
            return json.loads(source, parse_int=str, parse_float=str)
        except json.JSONDecodeError as error:
            raise OrthonegError(f"line {first_line + error.lineno - 1} is not valid JSON: {error.msg}") from error

    if one_a_line:
        entries = [(f"line {n}", parse(line, n)) for n, line in enumerate(text.split("\n"), 1) if line.strip()]
    elif isinstance(array := parse(text, 1), list):
        entries = [(f"entry {n}", entry) for n, entry in enumerate(array, 1)]
    else:
        raise OrthonegError("it must hold a JSON array")
    for place, entry in entries:
        record = entry if isinstance(entry, dict) else {next(iter(columns)): entry}
        given = list(record.values())
        values = {field: given[index] for field, index in match(list(record), columns).items()}
        if wrong := [field for field, value in values.items() if not isinstance(value, str | None)]:
            raise OrthonegError(f"{place}: the {wrong[0]} must be text or a number")
        yield Row(place, {field: (value or "").strip() for field, value in values.items()})


def read_table(text: str, suffix: str, columns: Columns) -> list[Row]:
    if suffix in (".json", ".jsonl", ".ndjson"):
        return list(json_rows(text, columns, one_a_line=suffix != ".json" and not text.lstrip().startswith("[")))
    return list(delimited_rows(text, columns))
