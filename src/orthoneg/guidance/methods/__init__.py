"""Guidance methods, by name. A new one is a file here and a line in METHODS."""

from ...errors import OrthonegError
from .base import Method
from .orthogonal import Orthogonal

__all__ = ["METHODS", "Method", "Orthogonal", "find_method"]

METHODS: dict[str, type[Method]] = {"orthogonal": Orthogonal}


def find_method(method: str | Method) -> Method:
    if isinstance(method, Method):
        return method
    if not isinstance(method, str) or method not in METHODS:
        raise OrthonegError(f"method must be a Method object or one of {', '.join(METHODS)}, not {method!r}")
    return METHODS[method]()
