"""`orthoneg calibrate`."""

from pathlib import Path
from typing import Any

import click

from ..generate.request import Request
from .bench import FOLDER
from .options import judge_options, loading_options, sampling_options, take_judge, take_load_options
from .reporting import flag_of, show_table


@click.command()
@click.option("-o", "--out", type=FOLDER, metavar="DIR", help="Run again to resume.  [default: calibration-MODEL]")
@click.option(
    "--scenarios", help="dcs, demo or a file of prompts and targets.  [default: dcs; demo for the demo model]"
)
@click.option("--pictures", type=click.IntRange(4, 1000), default=32, show_default=True, help="For each setting.")
@sampling_options
@judge_options
@loading_options
def calibrate(model: str | None, out: Path | None, scenarios: str | None, pictures: int, **given: Any) -> None:
    """Find the method, strength and window that suit your model, with a judge."""
    judge, loading = take_judge(given), take_load_options(given)

    from ..bench.calibration import runner

    options = runner.Options(model, loading, Request("", **given), judge, scenarios, pictures, out)
    chosen, table, sheet = runner.calibrate(options)
    marks = table["chosen"].map({True: "<-", False: ""})
    show_table(table.assign(strength=table["strength"].map("{:g}".format), chosen=marks), digits=1)
    settings = {name: value for name, value in chosen._asdict().items() if value is not None}
    keywords = ", ".join(f"{name}={value!r}" for name, value in settings.items())
    flags = (f"{flag_of(name)} {value if isinstance(value, str) else f'{value:g}'}" for name, value in settings.items())
    click.echo(f"\nContact sheet: {sheet}\nIn Python: orthoneg.suppress(pipe, negative, {keywords})")
    click.echo(f"Use: {' '.join(flags)}")
