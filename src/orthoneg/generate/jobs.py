"""What `generate` and `sweep` were asked for, and where it will go. Imports nothing heavy."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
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
from .request import LEAST_SCORE, TRIES, Request

UNSEEDED = -1  # the seed of a request that is yet to get one


class Job(NamedTuple):
    request: Request
    place: str = ""  # in the prompt file, if there is one
    number: int = 1  # among its rows
    note: str | None = None  # on the negations in its prompt
    key: str | None = None  # by which a resumed run knows its picture
    path: Path = Path()
    replaces: bool = False  # any file there

    def seeded(self, seed: int) -> "Job":
        return self._replace(request=replace(self.request, seed=seed)) if self.request.seed == UNSEEDED else self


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


def free_path(stem: Path) -> Path:
    paths = (Path(f"{stem}{f'-{number}' if number > 1 else ''}.png") for number in count(1))
    return next(path for path in paths if not (path.exists() or heatmap_path(path).exists()))


@contextmanager
def in_row(job: Job) -> Iterator[None]:
    """Names the row of a prompt file that an error comes from."""
    try:
        yield
    except OrthonegError as error:
        if job.place and error.field in (*COLUMNS, "heatmap", "verify"):
            raise OrthonegError(
                f"{job.place}: {error}", "prompts" if error.field in COLUMNS else error.field
            ) from error
        raise


def check_jobs(jobs: list[Job], preset: Preset) -> None:
    for job in jobs:
        with in_row(job):
            job.request.check_for(preset)


def heatmap_path(path: Path) -> Path:
    return path.with_stem(f"{path.stem}-heatmap")
