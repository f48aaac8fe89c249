"""Gets around a pipeline's call. Python looks `__call__` up on the class, so that takes a subclass."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, wraps
from typing import Any

import torch

from ...engine.patches import Inputs
from .stamps import stamped

Around = Callable[[Callable[..., Any], Any, Inputs], Any]  # from the stock call, the pipeline, and the arguments


def new_subclass(stock: Any, around: Around) -> type:
    """It has the stock name, and no state. `around` must be able to be pickled."""
    signature = inspect.signature(stock.__call__)
    names = [p.name for p in signature.parameters.values() if p.kind is p.POSITIONAL_OR_KEYWORD][1:]

    @wraps(stock.__call__)
    def call(self: Any, *args: Any, **kwargs: Any) -> Any:
        if len(args) > len(names) or kwargs.keys() & names[: len(args)]:  # it takes `*args`, or the call is wrong
            return around(lambda pipe, **given: stock.__call__(pipe, *args, **given), self, kwargs)
        return around(stock.__call__, self, dict(zip(names, args, strict=False)) | kwargs)

    def reduce(self: Any) -> tuple[Any, ...]:
        return rebuild, (root, layers), vars(self)

    root, layers = getattr(stock, "orthoneg_root", stock), (*layers_of(stock), around)
    members = {"__call__": call, "__reduce__": reduce, "__module__": stock.__module__}
    return type(stock.__name__, (stock,), members | {"orthoneg_root": root, "orthoneg_layers": layers})


subclass: Callable[[type, Around], type] = lru_cache(64)(new_subclass)


def layers_of(kind: type) -> tuple[Around, ...]:
    return getattr(kind, "orthoneg_layers", ())


def rebuild(kind: type, layers: tuple[Around, ...]) -> Any:
    for around in layers:
        kind = subclass(kind, around)
    return object.__new__(kind)


@dataclass(frozen=True, eq=False)
class Defaults:
    """A call with other defaults than the stock ones."""

    defaults: Inputs
    blank_negative: str | None = None  # without which the pipeline would apply no CFG
    loaded: Any = None  # which model this is, for its pictures' stamps

    def __call__(self, stock: Callable[..., Any], pipe: Any, arguments: Inputs) -> Any:
        given = self.defaults | arguments
        none = given.get("negative_prompt") is None and given.get("negative_prompt_embeds") is None
        if self.blank_negative is not None and none and pipe.text_encoder is not None:
            given["negative_prompt"] = for_each_prompt(self.blank_negative, given)
        return plain_call(stock, pipe, given, self.loaded)


def plain_call(stock: Callable[..., Any], pipe: Any, arguments: Inputs, loaded: Any = None) -> Any:
    """The stock call, with its pictures stamped."""
    return stamped(stock, pipe, arguments, call_defaults(pipe), loaded)


def for_each_prompt(text: str, arguments: Inputs) -> str | list[str]:
    prompt = arguments.get("prompt_embeds") if arguments.get("prompt") is None else arguments["prompt"]
    return text if prompt is None or isinstance(prompt, str) else [text] * len(prompt)


def rehearse(stock: Callable[..., Any], pipe: Any, arguments: Inputs) -> None:
    """Sample as the same call will next, with no callback and no decoding, and leave the random state as it was."""

    def copied(value: Any) -> Any:
        if isinstance(value, list):
            return [copied(item) for item in value]
        return value.clone_state() if isinstance(value, torch.Generator) else value

    given = {name: copied(value) for name, value in arguments.items() if not name.startswith("callback")}
    device = pipe._execution_device
    with torch.random.fork_rng([] if device.type == "cpu" else [device], device_type=device.type):
        stock(pipe, **given | ({"output_type": "latent"} if "output_type" in call_defaults(pipe) else {}))


def call_defaults(pipe: Any) -> Inputs:
    """What a call of this pipeline takes for each argument that is left out."""
    defaults: Inputs = {}
    for kind in (kind for kind in getattr(type(pipe), "orthoneg_root", type(pipe)).__mro__ if "__call__" in vars(kind)):
        parameters = inspect.signature(kind.__call__).parameters.values()
        defaults = {p.name: p.default for p in parameters if p.default is not p.empty} | defaults
        if not any(p.kind is p.VAR_KEYWORD for p in parameters):  # else it may pass others on to its base
            break
    for layer in layers_of(type(pipe)):
        defaults |= getattr(layer, "defaults", {})
    return defaults
