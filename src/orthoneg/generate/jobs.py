"""What `generate` and `sweep` were asked for, and where it will go. Imports nothing heavy."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from ..errors import OrthonegError
from ..families.base import Preset
from ..judge import JudgeSpec
from ..loading.options import LoadOptions
from .editors import Editor
from .prompts import COLUMNS
from .request import LEAST_SCORE, MAX_SEED, TRIES, Request

UNSEEDED = -1  # the seed of a request that is yet to get one


class Job(NamedTuple):
    request: Request
    place: str = ""  # in the prompt file, if there is one
    number: int = 1  # among its rows
    note: str | None = None  # on the negations in its prompt
    key: str | None = None  # by which a resumed run knows its picture
    path: Path = Path()

    def seeded(self, first: int) -> "Job":
        if self.request.seed != UNSEEDED:
            return self
        return self._replace(request=replace(self.request, seed=(first + self.number - 1) % (MAX_SEED + 1)))


@dataclass(frozen=True)
class Verification:
    judge: JudgeSpec | None = None
    tries: int = TRIES
    least_score: float = LEAST_SCORE


@dataclass(frozen=True)
class JobOptions:
    """All that is the same for every picture of a run."""

    model: str | None
    loading: LoadOptions
    layout: str  # "single", "compare" or "sweep"
    strengths: Sequence[float] = ()  # of a sweep
    editor: Editor | None = None
    heatmap: bool = False
    verification: Verification | None = None
    image: Image.Image | None = None
    image_hash: str | None = None
    mask: Image.Image | None = None


def stem_for(prompt: str, seed: int) -> str:
    words = "-".join(re.findall(r"\w+", prompt.lower()))[:40].strip("-") or "picture"
    return f"{words}-{seed}"


def name_for(request: Request, layout: str) -> str:
    return stem_for(request.prompt, request.seed) + ("" if layout == "single" else f"-{layout}")


def free_path(request: Request, layout: str) -> Path:
    names = (Path(name_for(request, layout) + (f"-{number}" if number > 1 else "") + ".png") for number in count(1))
    return next(name for name in names if not name.exists())


def in_folder(folder: Path, jobs: list[Job], layout: str) -> list[Job]:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise OrthonegError(f"cannot make the folder {folder}: {error.strerror}", "output") from error
    digits = max(3, len(str(len(jobs))))
    return [job._replace(path=folder / f"{job.number:0{digits}}-{name_for(job.request, layout)}.png") for job in jobs]


def check_jobs(jobs: list[Job], preset: Preset) -> None:
    for request, place, *_ in jobs:
        try:
            request.check_for(preset)
        except OrthonegError as error:
            if place and error.field in COLUMNS:
                raise OrthonegError(f"{place}: {error}", "prompts") from error
            raise


def heatmap_path(path: Path) -> Path:
    return path.with_stem(f"{path.stem}-heatmap")
