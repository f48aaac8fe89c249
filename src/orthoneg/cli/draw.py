"""`orthoneg generate` and `orthoneg sweep`."""

from pathlib import Path
from typing import Any

import click

from ..errors import OrthonegError
from ..families.tokens import is_blank
from ..generate.request import MAX_SWEEP, sweep_for
from .options import (
    FILE,
    STRENGTH,
    drawing_options,
    editor_option,
    loading_options,
    negative_option,
    take_verification,
    verification_options,
)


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
@click.option("--from", "original", type=FILE, help="Draw this PNG again. Other options override its settings.")
@click.option("--heatmap", is_flag=True, help="Also save a map of where the thing was, as NAME-heatmap.png.")
@click.option("--verify", is_flag=True, help="Ask a judge, and retry until the negative is gone.")
@verification_options
@drawing_options
@editor_option
@loading_options
def generate(
    prompt: str | None, prompts: Path | None, original: Path | None, compare: bool, verify: bool, **given: Any
) -> None:
    """Draw PROMPT without the --negative."""
    from ..generate.editors import known_editors
    from .running import run

    if (prompt is not None and prompts) or (prompt is None and not (prompts or original)):
        raise click.UsageError("give either a PROMPT or --prompts FILE, or --from FILE.png.")
    if not verify and (unused := [name for name in ("judge", "judge_model", "tries", "least_score") if given[name]]):
        raise OrthonegError("needs --verify", f"--{unused[0].replace('_', '-')}")
    how: dict[str, Any] = {"layout": "compare" if compare else "single", "heatmap": given.pop("heatmap")}
    if original:
        from .redraw import from_picture

        own_layout = compare or verify or how["heatmap"] or prompts is not None
        given, stored = from_picture(original, given | {"prompt": "" if prompts else prompt}, own_layout)
        prompt, how = given.pop("prompt"), how | stored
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
    run(prompt or "", prompts, given, editor=editor, verification=verification if verify else None, **how)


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
    from .running import run

    run(prompt, None, given, layout="sweep", strengths=strengths or sweep_for(given["method"]))
