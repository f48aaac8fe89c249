"""Small tools for changing a host's objects and putting them back."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

Inputs = dict[str, Any]


@contextmanager
def shadowed(owner: object, name: str, value: object) -> Iterator[None]:
    """Hide an attribute on one instance. If someone else replaces it meanwhile, theirs stays."""
    own = vars(owner)
    before = {name: own[name]} if name in own else {}
    own[name] = value
    try:
        yield
    finally:
        if own.get(name) is value:
            del own[name]
            own.update(before)


@cache
def parameter_names(function: Callable[..., Any]) -> tuple[str, ...]:
    """The names of a method's positional parameters, without `self`."""
    parameters = inspect.signature(function).parameters.values()
    return tuple(p.name for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD and p.name != "self")


def by_name(names: tuple[str, ...], args: tuple[Any, ...], kwargs: Inputs) -> Inputs:
    return {**{names[i]: value for i, value in enumerate(args)}, **kwargs}
