"""A run of the command: check everything, load the model once, then draw and save each picture."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any

from PIL import Image

from ..errors import OrthonegError
from .options import LoadOptions
from .pictures import check_writable, read_image, save, strip
from .presets import PRESETS, Preset
from .request import Request

if TYPE_CHECKING:
    from .loading import Model


@dataclass(frozen=True)
class Job:
    request: Request
    path: Path
    place: str = ""  # in the prompt file


def paths_for(requests: list[Request], layout: str, output: Path | None, force: bool, folder: bool) -> list[Path]:
    """Where to save. Refuses now what could not be written later."""
    stems = []
    for request in requests:
        words = "-".join(re.findall(r"\w+", request.prompt.lower()))[:40].strip("-") or "picture"
        stems.append(f"{words}-{request.seed}" + ("" if layout == "single" else f"-{layout}"))
    if folder:
        output = output or Path()
        try:
            output.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise OrthonegError(f"cannot make the folder {output}: {error.strerror}", "--output") from error
        digits = max(3, len(str(len(stems))))
        paths = [output / f"{number:0{digits}}-{stem}.png" for number, stem in enumerate(stems, 1)]
    else:
        names = (Path(stems[0] + (f"-{number}" if number > 1 else "") + ".png") for number in count(1))
        paths = [output or next(name for name in names if not name.exists())]
    for path in paths:
        check_writable(path, force)
    return paths


def check_jobs(jobs: list[Job], preset: Preset) -> None:
    for job in jobs:
        try:
            job.request.for_preset(preset)
        except OrthonegError as error:
            if job.place and error.option in ("PROMPT", "--negative"):
                raise OrthonegError(f"{job.place}: {error}", "--prompts") from error
            raise


def run_jobs(
    jobs: list[Job],
    name: str | None,
    options: LoadOptions,
    layout: str,
    strengths: list[float],
    image_path: Path | None,
    force: bool,
) -> Iterator[Job]:
    """Yields each job as its picture is saved."""
    image = read_image(image_path) if image_path else None
    if name in PRESETS:  # spares the seconds that the imports below take
        check_jobs(jobs, PRESETS[name])

    from .drawing import check_window
    from .loading import open_model, resolve

    source, options = resolve(name, options)
    check_jobs(jobs, source.preset)
    check_window(jobs[0].request.for_preset(source.preset))
    model = open_model(source, options)
    for number, job in enumerate(jobs, 1):
        heading = f"{number} of {len(jobs)}, " if len(jobs) > 1 else ""
        picture, settings = compose(model, job.request, layout, strengths, image, heading)
        save(picture, job.path, {"layout": layout} | settings, force)
        yield job


def compose(
    model: "Model", request: Request, layout: str, strengths: list[float], image: Image.Image | None, heading: str = ""
) -> tuple[Image.Image, dict[str, Any]]:
    """One picture, or a strip of them, with its settings."""
    from .drawing import draw

    panels = []
    series: dict[str, list[Any]] = {"single": [request.strength], "compare": [0, request.strength], "sweep": strengths}
    for strength in series[layout]:
        guided = "guided" if strength is None else f"strength {strength:g}"
        doing = guided if request.negative and strength != 0 else "plain"
        model.pipe.set_progress_bar_config(desc=f"{heading}seed {request.seed}, {doing}")
        panels.append(draw(model, replace(request, strength=strength), image))
    pictures, settings = [panel.picture for panel in panels], panels[-1].settings
    if layout == "single":
        return pictures[0], settings
    if layout == "compare":
        return strip(pictures, ["plain", f"negative: {request.negative or 'none'}"], request.prompt), settings
    labels = [f"strength {strength:g}" for strength in strengths]
    title = f"{request.prompt}  |  negative: {request.negative}"
    return strip(pictures, labels, title), settings | {"strength": None, "strengths": strengths}
