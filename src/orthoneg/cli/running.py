"""From the options of `generate` and `sweep` to pictures in files."""

import secrets
from pathlib import Path
from typing import Any

import click
from PIL import Image

from ..errors import OrthonegError
from ..families import DEFAULT_PRESET, PRESETS
from ..families.tokens import is_blank
from ..generate.jobs import UNSEEDED, Job, JobOptions, check_jobs, free_path, heatmap_path, name_for
from ..generate.prompts import read_prompts
from ..generate.request import Request
from ..generate.resuming import plan_folder
from ..storage.files import check_writable, write_whole
from ..storage.hashes import file_hash
from ..storage.pictures import PictureRecord, as_png, likeness, open_image, read_image
from .options import take_load_options
from .reporting import with_flags


def run(prompt: str, prompts: Path | None, given: dict[str, Any], original: Path | None = None, **how: Any) -> None:
    """`original` is a picture that this one should equal."""
    model, output, force, seed, literal = (given.pop(name) for name in ("model", "output", "force", "seed", "literal"))
    image, mask = given.pop("image"), given.pop("mask")
    how |= {"mask": open_image(mask, "mask")} if mask else {}
    how |= {"image": read_image(image), "image_hash": file_hash(image)} if image else {}
    options = JobOptions(model, take_load_options(given, img2img=image is not None), **how)
    given["negative"] = ", ".join(text.strip() for text in given["negative"] if not is_blank(text))
    given |= {"exact": bool(given["exact"]), "mask": mask.name if mask else options.mask and "stored"}
    base = Request(prompt, seed=UNSEEDED, image=image and image.name, **given)
    jobs = jobs_for(read_prompts(prompts, base) if prompts else [("", base)], options, literal)
    if not any(job.request.negative for job in jobs):
        refuse_idle_options(base, options.layout)
    if model in PRESETS:  # spares the seconds that importing torch takes
        check_jobs(jobs, PRESETS[model])

    if prompts:
        todo, done = plan_folder(output or Path(), jobs, options, seed, force)
    else:
        job = jobs[0].seeded(secrets.randbelow(2**32) if seed is None else seed)
        path = output or free_path(Path(name_for(job.request, options.layout)))
        todo, done = [job._replace(path=path, replaces=force)], []
    if done:
        click.echo(f"{len(done)} of {len(jobs)} pictures are in {output or 'this folder'} already.", err=True)
    before = open_image(original, "--from") if original else None  # the output may replace it
    records = done + (draw(todo, options, before) if todo else [])
    if unverified := sum(record.verified is False for record in records):
        raise OrthonegError(f"{unverified} picture(s) stayed unverified. The best try is saved, and lists every try.")


def jobs_for(rows: list[tuple[str, Request]], options: JobOptions, literal: bool) -> list[Job]:
    preset = PRESETS.get(options.model or DEFAULT_PRESET)
    edits = options.image and not (preset and preset.image_use == "start")  # its prompt may be an instruction
    jobs = []
    for number, (place, request) in enumerate(rows, 1):
        moved, note = (request, None) if literal else request.without_negations()
        if moved != request and edits:
            moved, note = request, "With --image the prompt stays as it is. Give what to keep out with --negative."
        elif moved != request:
            note = f"{note} Add --literal to leave the prompt as it is."
        jobs.append(Job(moved, place, number, note))
    return jobs


def draw(jobs: list[Job], options: JobOptions, original: Image.Image | None) -> list[PictureRecord]:
    for job in jobs:
        for path in (job.path, heatmap_path(job.path)) if options.heatmap else (job.path,):
            check_writable(path, job.replaces)
    for job in (job for job in jobs if job.note):
        click.echo(f"{job.place}: {job.note}" if job.place else job.note, err=True)

    from ..generate.runner import run_jobs

    records = []
    for job, (picture, record, heatmap) in zip(jobs, run_jobs(jobs, options), strict=True):
        if heatmap:  # first, as the picture is what marks a row as done
            save(heatmap, heatmap_path(job.path), record.replace(layout="heatmap"), job.replaces)
        save(picture, job.path, record.replace(layout=options.layout), job.replaces)
        if record.note:
            click.echo(with_flags(record.note), err=True)
        if original:
            click.echo(likeness(heatmap or picture, original), err=True)
        records.append(record)
    return records


def save(picture: Image.Image, path: Path, record: PictureRecord, force: bool) -> None:
    write_whole(path, as_png(picture, record), force)
    strengths = ", ".join(f"{value:g}" for value in record.negatives.values())
    outcome = f", strength {strengths}; {record.verdict}" if record.tries else ""
    click.echo(f"Saved {path} (seed {record.seed}{outcome})")


def refuse_idle_options(base: Request, layout: str) -> None:
    """For a run without a negative."""
    needing: dict[str, object] = {
        "sweep": layout == "sweep",
        "--compare": layout == "compare",
        "--strength": base.strength,
    }
    needing |= {"--start-step": base.start_step, "--end-step": base.end_step}
    needing |= {"--method": base.method not in (None, "orthogonal", "none"), "--keep": base.keep}
    needing |= {"--mask": base.mask}
    if option := next((option for option, used in needing.items() if used), None):
        raise OrthonegError(f"{option} needs something to keep out", "--negative")
