"""`orthoneg generate` and `orthoneg sweep`."""

import secrets
from pathlib import Path
from typing import Any

import click

from ..errors import OrthonegError
from ..families import PRESETS
from ..families.tokens import is_blank
from ..generate.prompts import read_prompts
from ..generate.request import SWEEP, Request
from .options import (
    FILE,
    STRENGTH,
    drawing_options,
    editor_option,
    loading_options,
    negative_option,
    take_load_options,
    take_verification,
    verification_options,
)
from .reporting import with_flags

MAX_SWEEP = 12
SWEEPS = {"cfg": (0, 2, 3.5, 5, 7), "nag": (0, 2, 4, 6, 9), "nasa": (0, 0.1, 0.2, 0.3, 0.5)}  # their scales are not α


def parse_strengths(text: str) -> list[float]:
    strengths = [STRENGTH.convert(part, None, None) for part in text.replace(",", " ").split()]
    if not 2 <= len(strengths) <= MAX_SWEEP:
        raise click.BadParameter(f"give 2 to {MAX_SWEEP} numbers, such as 0,2,4.")
    return strengths


@click.command()
@click.argument("prompt", required=False)
@negative_option
@click.option(
    "-s",
    "--strength",
    type=STRENGTH,
    multiple=True,
    help="The paper's α; or give one for each --negative.  [default: the method's]",
)
@click.option("--compare", is_flag=True, help="Put the plain and the guided picture side by side.")
@click.option("--prompts", type=FILE, help="Draw each line or row of this file. -o is then a folder.")
@click.option("--heatmap", is_flag=True, help="Also save a map of where the thing was, as NAME-heatmap.png.")
@click.option("--verify", is_flag=True, help="Ask a judge, and retry until the negative is gone.")
@verification_options
@drawing_options
@editor_option
@loading_options
def generate(
    prompt: str | None, prompts: Path | None, compare: bool, heatmap: bool, verify: bool, **given: Any
) -> None:
    """Draw PROMPT without the --negative."""
    from ..generate.editors import known_editors

    if (prompt is None) == (prompts is None):
        raise click.UsageError("give either a PROMPT or --prompts FILE.")
    if not verify and (unused := [name for name in ("judge", "judge_model", "tries", "least_score") if given[name]]):
        raise OrthonegError("needs --verify", f"--{unused[0].replace('_', '-')}")
    verification, own_editors = take_verification(given), given.pop("editors")
    editor = known_editors(own_editors).get(given["method"])
    if any(other != editor for other in own_editors):
        raise OrthonegError("has no effect unless --method names that editor", "--editor")
    if editor and prompts:
        raise OrthonegError("an editor takes one prompt here; for many, use `orthoneg bench run`", "--method")

    strengths = given.pop("strength")
    if len(strengths) > 1:
        pairs = dict(zip((text.strip() for text in given["negative"]), strengths, strict=False))
        if not len(strengths) == len(given["negative"]) == len(pairs) or any(map(is_blank, pairs)):
            raise OrthonegError("give it once, or once for each --negative, which must all differ", "--strength")
        given["concepts"] = tuple(pairs.items())
    elif strengths:
        given["strength"] = strengths[0]
    extras = {"editor": editor, "heatmap": heatmap, "verification": verification if verify else None}
    run(prompt or "", prompts, given, layout="compare" if compare else "single", **extras)


@click.command()
@click.argument("prompt")
@negative_option
@click.option(
    "--strengths", type=parse_strengths, metavar="A,B,...", help="[default: 0,1,2,4,6; others for a baseline]"
)
@drawing_options
@loading_options
def sweep(prompt: str, strengths: list[float] | None, **given: Any) -> None:
    """Draw PROMPT at several strengths, from one seed, in a labelled strip."""
    run(prompt, None, given, layout="sweep", strengths=strengths or SWEEPS.get(given["method"], SWEEP))


def run(prompt: str, prompts: Path | None, given: dict[str, Any], **how: Any) -> None:
    from ..generate import jobs
    from ..storage import files, pictures

    model, output, force, image_path = (given.pop(name) for name in ("model", "output", "force", "image"))
    mask_path = given.pop("mask")
    options = jobs.JobOptions(model, take_load_options(given, img2img=image_path is not None), **how)
    given["negative"] = ", ".join(text.strip() for text in given["negative"] if not is_blank(text))
    given["seed"] = secrets.randbelow(2**32) if given["seed"] is None else given["seed"]
    base = Request(prompt, image=image_path and image_path.name, mask=mask_path and mask_path.name, **given)
    todo = read_prompts(prompts, base) if prompts else [("", base)]
    if not any(request.negative for _, request in todo):
        refuse_idle_options(base, options.layout)
    paths = jobs.paths_for([request for _, request in todo], options.layout, output, force, folder=prompts is not None)
    for path in paths if options.heatmap else []:
        files.check_writable(jobs.heatmap_path(path), force)
    image = pictures.read_image(image_path) if image_path else None
    mask = pictures.open_image(mask_path, "mask") if mask_path else None
    if model in PRESETS:  # spares the seconds that the import below takes
        jobs.check_jobs(todo, PRESETS[model])

    from ..generate.runner import run_jobs

    unverified = 0
    for path, (picture, record, heatmap) in zip(paths, run_jobs(todo, options, image, mask), strict=True):
        strengths = ", ".join(f"{value:g}" for value in record.negatives.values())
        outcome = f", strength {strengths}; {record.verdict}" if record.tries else ""
        for file, content, layout in ((path, picture, options.layout), (jobs.heatmap_path(path), heatmap, "heatmap")):
            if content:
                files.write_whole(file, pictures.as_png(content, record.replace(layout=layout)), force)
                click.echo(f"Saved {file} (seed {record.seed}{outcome})")
        if record.note:
            click.echo(with_flags(record.note), err=True)
        unverified += record.verified is False
    if unverified:
        raise OrthonegError(f"{unverified} picture(s) stayed unverified. The best try is saved, and lists every try.")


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
