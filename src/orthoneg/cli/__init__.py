"""The `orthoneg` command. Nothing here imports torch until there is work for it."""

import atexit
import gc
import os
import sys

import click

from .. import __version__
from .bench import bench
from .calibrate import calibrate
from .check import check
from .draw import generate, sweep
from .reporting import explained
from .speed import speed
from .ui import ui


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__, prog_name="orthoneg")
def orthoneg() -> None:
    """Negative prompts for FLUX, SD3.5 and other MM-DiT image models.

    \b
    Try it without a download:
      orthoneg generate "A bathroom" --negative bathtub --model demo --compare
    """


orthoneg.add_command(generate)
orthoneg.add_command(sweep)
orthoneg.add_command(calibrate)
orthoneg.add_command(check)
orthoneg.add_command(speed)
orthoneg.add_command(bench)
orthoneg.add_command(ui)


def exit_quickly() -> None:
    """Without walking all of torch's objects, which takes seconds, after Ctrl-C too."""
    gc.freeze()
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # or triton lists the frozen objects as leaks


def main(argv: list[str] | None = None) -> None:
    # Importing torch and diffusers would set off several full collections, which take a second and find nothing.
    gc.set_threshold(*gc.get_threshold()[:2], 1000)
    atexit.register(exit_quickly)
    with explained():
        sys.exit(orthoneg.main(argv, "orthoneg", standalone_mode=False))
