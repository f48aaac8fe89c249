"""A calibration's contact sheet."""

import io

from PIL import Image, ImageOps

from ...sheets import strip
from ...storage.pictures import Try
from .search import Candidate
from .trials import Baseline, Trials

COLUMNS, THUMBNAIL = 6, 240


def finding(attempt: Try | None) -> str:
    if attempt is None or attempt.error:
        return "not judged"
    said = [f"{attempt.present[0]} still there" if attempt.present else "gone"]
    return ", ".join(said + [f"lost {thing}" for thing in attempt.lost])


def contact_sheet(trials: Trials, baseline: Baseline, titles: dict[Candidate | None, str]) -> bytes:
    """A row for each setting, and a column for each of the first cases."""
    cases, rows = list(baseline)[:COLUMNS], []
    for candidate, title in titles.items():
        pictures = []
        for case in cases:
            with Image.open(trials.path(candidate, case)) as picture:
                resampling = Image.Resampling.NEAREST if picture.width < THUMBNAIL else Image.Resampling.LANCZOS
                pictures.append(ImageOps.contain(picture, (THUMBNAIL, THUMBNAIL), resampling))
        labels = [finding(trials.judged(candidate, case)) if candidate else case.negative for case in cases]
        rows.append(strip(pictures, labels, title))
    sheet = Image.new("RGB", (rows[0].width, len(rows) * rows[0].height))
    for index, row in enumerate(rows):
        sheet.paste(row, (0, index * row.height))
    sheet.save(buffer := io.BytesIO(), "PNG", compress_level=3)
    return buffer.getvalue()
