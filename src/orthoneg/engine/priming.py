"""A model prepares a negative itself: it is called with that as its prompt, and stopped at its first joint block."""

from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

from ..errors import OrthonegError
from .patches import Inputs


class Stopped(Exception):
    pass


def arguments_at_stop(run: Callable[[Callable[[Inputs], NoReturn]], object], model: str) -> Inputs:
    """`run` calls the model, and has it pass the arguments of interest to the function that it is given."""
    seen: Inputs = {}

    def stop(arguments: Inputs) -> NoReturn:
        seen.update(arguments)
        raise Stopped

    with suppress(Stopped):
        run(stop)
    if not seen:
        raise OrthonegError(f"{model} never calls its blocks, so it cannot be guided")
    return seen
