"""A run of `generate` or `sweep`: check everything, load the model once, then draw each picture."""

from collections.abc import Iterator
from dataclasses import replace

from PIL import Image

from ..families.base import Preset
from ..judge import DEFAULT, JudgeSpec
from ..loading.options import LoadOptions
from ..loading.pipelines import Model, open_model, resolve
from ..loading.placement import release_memory
from .drawing import settled
from .editors import Editor, edit_one, instruction
from .jobs import Job, Order, Verification, check_jobs
from .rendering import Rendered, check_extras, compared, render, sweep
from .verifying import Verifier


def open_verifier(wanted: Verification, preset: Preset, options: LoadOptions) -> Verifier:
    spec = wanted.judge or JudgeSpec("demo" if preset.demo else DEFAULT)
    spec.check_for(demo=preset.demo)
    judge = spec.open(options.device, takes_turns=True)
    judge.check()
    return Verifier(judge, wanted.tries, wanted.least_score)


def run_jobs(jobs: list[Job], order: Order, image: Image.Image | None) -> Iterator[tuple[Job, Rendered]]:
    source, options = resolve(order.model, order.loading)
    check_jobs(jobs, source.preset)
    for request in (replace(job.request, method="none") if order.editor else job.request for job in jobs):
        check_extras(request, source.preset, order.heatmap, order.verification is not None)
        for strength in [*order.strengths] or (request.strength,):
            settled(replace(request, strength=strength), source.preset)
    verifier = open_verifier(order.verification, source.preset, options) if order.verification else None
    model = open_model(source, options, reserve=verifier.judge.size if verifier else 0)
    if order.editor:
        plain = render(model, replace(jobs[0].request, method="none"), image)
        del model
        release_memory()
        yield jobs[0], edited(plain, jobs[0], order.editor, order)
        return
    for number, job in enumerate(jobs, 1):
        model.heading = f"{number} of {len(jobs)}, " if len(jobs) > 1 else ""
        yield job, run_job(model, job, order, image, verifier)


def run_job(model: Model, job: Job, order: Order, image: Image.Image | None, verifier: Verifier | None) -> Rendered:
    if order.layout == "sweep":
        return sweep(model, job.request, order.strengths, image)
    guided = render(model, job.request, image, order.heatmap, verifier)
    if order.layout == "single":
        return guided
    plain = render(model, replace(job.request, strength=0, seed=guided.settings["seed"]), image)
    return compared(plain.picture, guided, job.request)


def edited(plain: Rendered, job: Job, editor: Editor, order: Order) -> Rendered:
    text = instruction(1, job.request.prompt, job.request.negative)
    picture = edit_one(editor, plain.picture, text, job.request.seed, order.loading)
    result = Rendered(picture, plain.settings | {"method": editor.name, "instruction": text})
    return compared(plain.picture, result, job.request) if order.layout == "compare" else result
