"""Gives a pipeline its model's own sampling settings. diffusers' belong to the class, which base and Turbo share."""

import inspect
from functools import wraps
from typing import Any

from .presets import Preset


def with_defaults(pipe: Any, preset: Preset) -> Any:
    """The same pipeline, as a subclass that differs only in the defaults of its call."""
    stock = type(pipe)
    signature = inspect.signature(stock.__call__)
    names = ("num_inference_steps", "max_sequence_length", preset.guidance_argument)
    own = {
        k: v for k, v in zip(names, (preset.steps, preset.text_length, preset.guidance), strict=True) if v is not None
    }
    parameters = [p.replace(default=own.get(p.name, p.default)) for p in signature.parameters.values()]

    @wraps(stock.__call__)
    def call(self: Any, *args: Any, **kwargs: Any) -> Any:
        given = signature.bind(self, *args, **kwargs).arguments
        defaults: dict[str, Any] = dict(own)
        if (prompt := given.get("prompt")) is not None and "negative_prompt_embeds" not in given:
            defaults |= {k: v if isinstance(prompt, str) else [v] * len(prompt) for k, v in preset.options.items()}
        return stock.__call__(self, *args, **kwargs, **{k: v for k, v in defaults.items() if k not in given})

    def reduce(self: Any) -> tuple[Any, ...]:
        return restore, (stock, preset), vars(self)

    if own.keys() <= signature.parameters.keys():  # a modular pipeline has a class for each model
        call.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
        members = {"__call__": call, "__reduce__": reduce, "__module__": stock.__module__}
        pipe.__class__ = type(stock.__name__, (stock,), members)
    return pipe


def restore(stock: type, preset: Preset) -> Any:
    return with_defaults(object.__new__(stock), preset)
