"""What the command prints: tables, notes, warnings, and one line for a failure."""

import logging
import os
import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

import click

from ..errors import OrthonegError, is_out_of_memory
from ..notices import without_notices

OUT_OF_MEMORY = (
    "out of memory. Next try --offload model; if that is what ran, --offload group. "
    "--quantize 4bit and a smaller --size need less too."
)


def flag_of(field: str) -> str:
    """Errors from the library name a field; those of the command, its flag or argument."""
    if field.startswith("-") or field.isupper():
        return field
    return "PROMPT" if field == "prompt" else " and ".join(f"--{x.replace('_', '-')}" for x in field.split(" and "))


def with_flags(message: str) -> str:
    from . import orthoneg

    commands, flags = [orthoneg], set()
    for command in commands:
        commands += getattr(command, "commands", {}).values()
        flags |= {flag for parameter in command.params for flag in parameter.opts}
    return re.sub(r"`(\w+)`", lambda found: flag if (flag := flag_of(found[1])) in flags else found[0], message)


class Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        click.echo(with_flags(record.getMessage()), err=True)


def fail(message: str, status: int = 1) -> NoReturn:
    click.echo(f"error: {' '.join(message.split())}", err=True)
    sys.exit(status)


def hardware(device: Any) -> str:
    import torch

    if device.type == "cuda":
        gpu = torch.cuda.get_device_properties(device)
        return f"{gpu.name}, {gpu.total_memory / 1e9:.0f} GB, capability {gpu.major}.{gpu.minor}"
    return f"cpu, {torch.get_num_threads()} threads" if device.type == "cpu" else device.type


def show_table(frame: Any, digits: int = 2) -> None:
    click.echo(frame.to_string(index=False, float_format=f"{{:.{digits}f}}".format, na_rep="-"))


def show_warning(message: Warning | str, *details: Any, **more: Any) -> None:
    click.echo(f"warning: {message}", err=True)


@contextmanager
def explained() -> Iterator[None]:
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")  # its notices of optional parts would only confuse
    log, handler = logging.getLogger("orthoneg"), Notes()
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        with warnings.catch_warnings(), without_notices():
            warnings.showwarning = show_warning
            warnings.filterwarnings("ignore", ".*(local_dir_use_symlinks|upcast_vae)")  # diffusers itself uses them
            yield
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        sys.exit(error.exit_code)
    except click.ClickException as error:
        fail(error.format_message(), error.exit_code)
    except click.Abort:
        fail("interrupted", 130)
    except OrthonegError as error:
        fail(f"{flag_of(error.field)}: {with_flags(str(error))}" if error.field else with_flags(str(error)))
    except (MemoryError, RuntimeError) as error:
        if is_out_of_memory(error):
            fail(OUT_OF_MEMORY)
        raise
    finally:
        log.removeHandler(handler)
