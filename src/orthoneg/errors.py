"""The exception and the warnings that orthoneg raises."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec


class OrthonegError(ValueError):
    """Something was asked for that cannot be done. The message says why."""

    def __init__(self, message: str, field: str | None = None) -> None:
        super().__init__(message)
        self.field = field  # the setting to blame, if any. The message names others in backticks.


class TruncationWarning(UserWarning):
    """A text is longer than the model reads."""


class NoEffectWarning(UserWarning):
    """A negative was given in a way that leaves the picture as it would be without."""


class SettingsWarning(UserWarning):
    """A picture was saved with settings that do not say all of how it was drawn."""


class VerificationWarning(UserWarning):
    """A picture stayed unverified, or its prompt asks for what its negative keeps out."""


@contextmanager
def within(place: object, field: str | None = None) -> Iterator[None]:
    """Say in which file or row, if any, and in which setting an error lies."""
    try:
        yield
    except OrthonegError as error:
        raise OrthonegError(f"{place}: {error}" if place else str(error), field) from error


def first_line(error: BaseException) -> str:
    """Another library's message, cut to fit in one of ours."""
    return next((line.strip() for line in str(error).splitlines() if line.strip()), type(error).__name__)[:300]


def require(package: str, field: str) -> None:
    if find_spec(package) is None:
        raise OrthonegError(f"this needs {package}: pip install {package}, or install orthoneg's extra [all]", field)


def is_out_of_memory(error: BaseException) -> bool:
    """torch raises a plain RuntimeError for it on a CPU and on MPS."""
    return isinstance(error, MemoryError) or any(x in first_line(error) for x in ("out of memory", "allocate memory"))
