"""What a visitor gets back: pictures, notes, and the form that draws them again."""

import secrets
import shutil
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from ..generate.jobs import stem_for
from ..storage.files import write_whole
from ..storage.pictures import PictureRecord, as_png
from .form import Form

KEPT = 100  # results


class Panel(NamedTuple):
    kind: str  # "plain", "guided", "heatmap" or "sweep"
    picture: Image.Image
    record: PictureRecord
    strength: float | None = None  # of the slider, in a sweep


class Shown(NamedTuple):
    """A panel, once it is in a file."""

    kind: str
    label: str
    details: str
    path: Path
    size: tuple[int, int]
    strength: float | None


@dataclass(frozen=True)
class Result:
    name: str  # in the page's address, and not to be guessed
    form: Form
    panels: Sequence[Shown]
    notes: Sequence[str]
    error: str | None


class Results:
    """The latest ones, each with a folder for its pictures."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.lock = folder, threading.Lock()
        self.by_name: dict[str, Result] = {}

    def add(
        self, form: Form, panels: Sequence[Panel] = (), notes: Sequence[str | None] = (), error: str | None = None
    ) -> Result:
        name = secrets.token_hex(16)
        shown = [save(panel, self.folder / name) for panel in panels]
        result = Result(name, form, shown, [note for note in notes if note], error)
        with self.lock:
            self.by_name[name] = result
            if len(self.by_name) > KEPT:
                oldest = self.by_name.pop(next(iter(self.by_name)))
                shutil.rmtree(self.folder / oldest.name, ignore_errors=True)
        return result


def caption(panel: Panel) -> tuple[str, str]:
    """What the picture is, and how it was drawn."""
    record = panel.record
    if panel.kind == "heatmap":
        return f"map of {record.negative}", f"seed {record.seed}"
    if not record.is_guided:
        return "plain", f"seed {record.seed}"
    strengths = {text: strength for text, strength in record.negatives.items() if strength}
    details = ["strength " + " and ".join(f"{strength:g}" for strength in strengths.values())]
    details += [f"protecting {', '.join(record.keep)}"] * bool(record.keep) + ["within the mask"] * bool(record.mask)
    return f"{'UNVERIFIED: ' * (record.verified is False)}without {' and '.join(strengths)}", ", ".join(details)


def save(panel: Panel, folder: Path) -> Shown:
    kind, picture, record, strength = panel
    ending = kind if strength is None else f"strength-{strength:g}"
    path = folder / f"{stem_for(record.prompt, record.seed)}-{ending}.png"
    content = as_png(picture, record.replace(layout="heatmap" if kind == "heatmap" else "single"))
    write_whole(path, content, force=True, parents=True)
    return Shown(kind, *caption(panel), path, picture.size, strength)
