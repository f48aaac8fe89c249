"""`orthoneg generate` and `orthoneg sweep`."""

import secrets
from pathlib import Path
from typing import Any

import click

from ..errors import OrthonegError
from ..generate.prompts import read_prompts
from ..generate.request import Request
from .options import FILE, STRENGTH, drawing_options, editor_option, loading_options, negative_option, take_load_options

MAX_SWEEP = 12


def parse_strengths(text: str) -> list[float]:
    strengths = [STRENGTH.convert(part, None, None) for part in text.replace(",", " ").split()]
    if not 2 <= len(strengths) <= MAX_SWEEP:
        raise click.BadParameter(f"give 2 to {MAX_SWEEP} numbers, such as 0,2,4.")
    return strengths


@click.command()
@click.argument("prompt", required=False)
@negative_option
@click.option("-s", "--strength", type=STRENGTH, help="The paper's α.  [default: 2 below 12 steps, else 4]")
@click.option("--compare", is_flag=True, help="Put the plain and the guided picture side by side.")
@click.option("--prompts", type=FILE, help="Draw each line or row of this file. -o is then a folder.")
@drawing_options
@editor_option
@loading_options
def generate(prompt: str | None, prompts: Path | None, compare: bool, **given: Any) -> None:
    """Draw PROMPT without the --negative."""
    if (prompt is None) == (prompts is None):
        raise click.UsageError("give either a PROMPT or --prompts FILE.")
    run(prompt or "", prompts, "compare" if compare else "single", [], given)


@click.command()
@click.argument("prompt")
@negative_option
@click.option("--strengths", type=parse_strengths, default="0,1,2,4,6", metavar="A,B,...", show_default=True)
@drawing_options
@loading_options
def sweep(prompt: str, strengths: list[float], **given: Any) -> None:
    """Draw PROMPT at several strengths, from one seed, in a labelled strip."""
    run(prompt, None, "sweep", strengths, given)


def run(prompt: str, prompts: Path | None, layout: str, strengths: list[float], given: dict[str, Any]) -> None:
    from ..generate import jobs
    from ..generate.editors import known_editors
    from ..generate.files import write_whole

    own_editors = given.pop("editors", ())
    editor = known_editors(own_editors).get(given["method"])
    if any(other != editor for other in own_editors):
        raise OrthonegError("has no effect unless --method names that editor", "--editor")
    if editor and (prompts or layout == "sweep"):
        raise OrthonegError("an editor takes one prompt here; for many, use `orthoneg bench run`", "--method")
    model, output, force, image = (given.pop(name) for name in ("model", "output", "force", "image"))
    loading = take_load_options(given, img2img=image is not None)
    given["negative"] = ", ".join(text.strip() for text in given["negative"] if text.strip())
    given["seed"] = secrets.randbelow(2**32) if given["seed"] is None else given["seed"]
    base = Request(prompt, image=image and image.name, **given)
    rows = read_prompts(prompts, base) if prompts else [("", base)]

    if not any(request.negative for _, request in rows):
        needing = {"sweep": layout == "sweep", "--compare": layout == "compare", "--strength": base.strength}
        needing |= {"--start-step": base.start_step, "--end-step": base.end_step}
        needing |= {"--method": base.method not in ("orthogonal", "none")}
        if option := next((option for option, used in needing.items() if used), None):
            raise OrthonegError(f"{option} needs something to keep out", "--negative")
    paths = jobs.paths_for([request for _, request in rows], layout, output, force, folder=prompts is not None)
    todo = [jobs.Job(request, path, place) for (place, request), path in zip(rows, paths, strict=True)]
    for job, png in jobs.run_jobs(todo, model, loading, jobs.Layout(layout, strengths), image, editor):
        write_whole(job.path, png, force)
        click.echo(f"Saved {job.path} (seed {job.request.seed})")
