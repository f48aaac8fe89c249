"""A run of the command: check everything, load the model once, then draw and save each picture."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path

from PIL import Image

from ..errors import OrthonegError
from .editors import Editor, edit_one, instruction
from .files import check_writable
from .options import LoadOptions
from .pictures import as_png, read_image, strip
from .presets import PRESETS, Preset
from .request import Request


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


@dataclass(frozen=True)
class Layout:
    kind: str  # "single", "compare" or "sweep"
    strengths: Sequence[float] = ()  # of a sweep

    def series(self, request: Request) -> list[Request]:
        values: Sequence[float | None] = self.strengths or [0] * (self.kind == "compare") + [request.strength]
        return [replace(request, strength=strength) for strength in values]

    def arrange(self, pictures: list[Image.Image], request: Request) -> Image.Image:
        if self.kind == "single":
            return pictures[0]
        if self.kind == "compare":
            way = "" if request.method == "orthogonal" else f" ({Path(request.method).name})"
            return strip(pictures, ["plain", f"negative: {request.negative or 'none'}{way}"], request.prompt)
        labels = [f"strength {strength:g}" for strength in self.strengths]
        return strip(pictures, labels, f"{request.prompt}  |  negative: {request.negative}")


def run_jobs(
    jobs: list[Job],
    name: str | None,
    options: LoadOptions,
    layout: Layout,
    image_path: Path | None,
    editor: Editor | None,
) -> Iterator[tuple[Job, bytes]]:
    """Yields each job with its PNG."""
    image = read_image(image_path) if image_path else None
    if name in PRESETS:  # spares the seconds that the imports below take
        check_jobs(jobs, PRESETS[name])

    from . import drawing, loading
    from .placement import release_memory

    source, options = loading.resolve(name, options)
    check_jobs(jobs, source.preset)
    series = [[replace(job.request, method="none")] if editor else layout.series(job.request) for job in jobs]
    for request in (request for requests in series for request in requests):
        drawing.settled(request, source.preset)
    model = loading.open_model(source, options)
    for number, (job, requests) in enumerate(zip(jobs, series, strict=True), 1):
        panels = []
        for request in requests:
            model.pipe.set_progress_bar_config(desc=f"{number} of {len(jobs)}, " * (len(jobs) > 1) + describe(request))
            panels.append(drawing.draw(model, request, image))
        pictures, settings = [panel.picture for panel in panels], {"layout": layout.kind} | panels[-1].settings
        if layout.kind == "sweep":
            settings |= {"strength": None, "strengths": layout.strengths}
        if editor:  # there is only this one job
            del model
            release_memory()
            text = instruction(1, job.request.prompt, job.request.negative)
            edited = edit_one(editor, pictures[0], text, job.request.seed, options)
            pictures = [pictures[0], edited.resize(pictures[0].size)] if layout.kind == "compare" else [edited]
            settings |= {"method": editor.name, "instruction": text}
        yield job, as_png(layout.arrange(pictures, job.request), settings)


def describe(request: Request) -> str:
    plain = not request.negative or request.strength == 0 or request.method == "none"
    guided = "guided" if request.strength is None else f"strength {request.strength:g}"
    return f"seed {request.seed}, {'plain' if plain else guided}"
