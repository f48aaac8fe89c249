"""Calibrate the tests' trained models, with their exact reader as the judge: python -m scripts.measure_calibration"""

import tempfile
from dataclasses import replace
from pathlib import Path

import click

from orthoneg.bench.calibration.runner import calibrate_in
from orthoneg.bench.dcs.folder import Folder
from orthoneg.bench.dcs.scenarios import load_scenarios
from orthoneg.families import PRESETS
from orthoneg.generate.request import Request
from orthoneg.loading.pipelines import Model
from orthoneg.storage.records import ModelRecord
from tests.trained import models
from tests.trained.judge import WorldJudge

LIKE = {"flux2": "flux2-klein", "z-image": "z-image-turbo"}


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Choice(list(LIKE)))
def main(names):
    for name in names or LIKE:
        preset = replace(PRESETS[LIKE[name]], side=48, steps=12, text_length=models.TEXT_LENGTH[name])
        loading = {"transformer": None, "loras": [], "quantize": None, "compile": False}
        record = ModelRecord(model=name, dtype="float32", device="cpu", **loading)
        parts = Model(models.pipeline(name), preset, record, "none", quiet=True), WorldJudge()
        parts[0].pipe.set_progress_bar_config(disable=True)
        with tempfile.TemporaryDirectory() as folder:
            outcome = calibrate_in(
                Folder(Path(folder)), preset, Request(""), lambda x=parts: x, load_scenarios("demo"), 32
            )
        click.echo(f"{name}\n{outcome.table.to_string(index=False, float_format='%.1f')}")


if __name__ == "__main__":
    main()
