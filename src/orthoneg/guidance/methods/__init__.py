"""Guidance methods, by name. A new one is a file here and a line in METHODS."""

from collections.abc import Callable
from dataclasses import is_dataclass
from functools import partial

from ...errors import OrthonegError
from .ablations import PARTS, OnPart, Unprojected, Unshared
from .anchored import Anchored
from .base import Method, Parts, blend_, blended, share
from .nag import NAG
from .nasa import NASA
from .orthogonal import Orthogonal
from .projection import reject_
from .vsf import VSF

__all__ = [
    "METHODS",
    "NAG",
    "NASA",
    "VSF",
    "Anchored",
    "Method",
    "Orthogonal",
    "Parts",
    "blend_",
    "blended",
    "find_method",
    "name_of",
    "reject_",
    "share",
]

METHODS: dict[str, Callable[[], Method]] = {
    "orthogonal": Orthogonal,
    "anchored": Anchored,
    "nag": NAG,
    "nasa": NASA,
    "vsf": VSF,
    "unprojected": Unprojected,
    "unshared": Unshared,
    **{f"part-{part}": partial(OnPart, part) for part in PARTS},
}


def find_method(method: str | Method) -> Method:
    if isinstance(method, Method):
        return method
    if not isinstance(method, str) or method not in METHODS:
        raise OrthonegError(f"method must be a Method object or one of {', '.join(METHODS)}, not {method!r}")
    return METHODS[method]()


def name_of(method: Method) -> str:
    """Its name in METHODS; or its class, with any fields."""
    fallback = repr(method) if is_dataclass(method) else type(method).__name__
    return next((name for name, make in METHODS.items() if make() == method), fallback)
