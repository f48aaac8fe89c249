"""Runs the jobs of `generate` or `sweep`: resolves them all, loads the model once, then draws each."""

import logging
import math
from collections.abc import Iterator
from dataclasses import replace

from ..errors import OrthonegError
from ..families.base import Preset
from ..loading.pipelines import open_model, resolve
from ..loading.placement import release_memory
from .editors import edit_one, instruction
from .jobs import Job, JobOptions, in_row
from .layouts import check_extras, compared, single, sweep
from .request import Request
from .sampling import Drawn
from .settings import Resolved, resolve_request
from .verifying import open_verifier

log = logging.getLogger("orthoneg")


def resolve_job(request: Request, options: JobOptions, preset: Preset) -> list[Resolved]:
    """One for each strength of a sweep, or else just one."""
    if preset.needs_prompt and not request.prompt.strip():
        raise OrthonegError("this model takes no empty prompt", "prompt")
    request = replace(request, method="none") if options.editor else request
    requests = [replace(request, strength=strength) for strength in options.strengths] or [request]
    panels = [resolve_request(request, preset, options.image, options.mask) for request in requests]
    check_extras(panels[0], options.heatmap, options.verification is not None)
    return panels


def run_jobs(jobs: list[Job], options: JobOptions) -> Iterator[Drawn]:
    for job, drawn in zip(jobs, draw_jobs(jobs, options), strict=True):
        more = {"job": job.key, "image_hash": options.image_hash}
        yield drawn._replace(record=drawn.record.replace(**{name: value for name, value in more.items() if value}))


def draw_jobs(jobs: list[Job], options: JobOptions) -> Iterator[Drawn]:
    (source, loading), image = resolve(options.model, options.loading), options.image
    resolved = []
    for job in jobs:
        with in_row(job):
            resolved.append(resolve_job(job.request, options, source.preset))
    if (least := source.preset.least_area) and math.prod(resolved[0][0].size) < 0.9 * least:
        log.info("This model needs %.0f megapixels, so it draws that many and scales the picture down.", least / 1e6)
    verifier = open_verifier(options.verification, source.preset, loading.device) if options.verification else None
    model = open_model(source, loading, reserve=verifier.judge.size if verifier else 0)
    if options.editor:
        plain, record, _ = single(model, resolved[0][0], image)
        del model
        release_memory()
        text = instruction(1, record.prompt, record.negative)
        picture = edit_one(options.editor, plain, text, record.seed, options.loading)
        own = {"unrecorded": ["editor"]} if options.editor.source or options.editor.command else {}
        edited = Drawn(picture, record.replace(method=options.editor.name, instruction=text, **own))
        yield compared(plain, edited) if options.layout == "compare" else edited
        return
    for number, panels in enumerate(resolved, 1):
        model.heading = f"{number} of {len(jobs)}, " if len(jobs) > 1 else ""
        if options.layout == "sweep":
            drawn = sweep(model, panels, image)
        else:
            drawn = single(model, panels[0], image, options.heatmap, verifier)
        if options.layout == "compare":
            unguided = panels[0].replace(strength=0.0, concepts=(), seed=drawn.record.seed)
            drawn = compared(single(model, unguided, image).picture, drawn)
        yield drawn
