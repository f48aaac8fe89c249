"""Every way to keep a thing out of a picture, by name, with the paper's settings for each model."""

import importlib.util
import inspect
import sys
from functools import cache
from pathlib import Path
from typing import Any

from ..errors import OrthonegError, first_line
from ..families.base import Preset
from ..guidance.methods import METHODS, NAG, Method

WITHOUT_GUIDANCE = ("none", "negation", "cfg")


def attention_method(name: str, preset: Preset) -> Method | None:
    """The rule for `suppress`; None for the methods that only change the pipeline's arguments."""
    if name in WITHOUT_GUIDANCE:
        return None
    if name.endswith(".py"):
        return method_from_file(Path(name).resolve())
    if name not in METHODS:
        known = ", ".join([*WITHOUT_GUIDANCE, *METHODS])
        raise OrthonegError(f"{name!r} is not an editor, a .py file or one of {known}", "method")
    return NAG(**preset.family.nag_baseline) if name == "nag" else METHODS[name]()


@cache
def method_from_file(path: Path) -> Method:
    """Run a researcher's file, and make the one Method that it defines."""
    spec = importlib.util.spec_from_file_location(f"orthoneg_method_{path.stem}", path)
    assert spec is not None
    assert spec.loader is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
        own = [kind for _, kind in inspect.getmembers(module, inspect.isclass) if kind.__module__ == spec.name]
        methods = [kind() for kind in own if issubclass(kind, Method)]
    except Exception as error:
        raise OrthonegError(f"cannot run {path.name}: {type(error).__name__}: {first_line(error)}", "method") from error
    if len(methods) != 1:
        raise OrthonegError(f"{path.name} must define one subclass of orthoneg.Method, not {len(methods)}", "method")
    return methods[0]


def settled_strength(name: str, strength: float | None, preset: Preset, steps: int) -> float | None:
    """The given strength, checked, or else the method's own. Zero always means the plain picture."""
    method = attention_method(name, preset)
    if name == "cfg":
        if preset.family.diffusers.cfg_scale is None:
            raise OrthonegError(f"{preset.pipeline} takes no negative prompt for CFG", "method")
        if strength and strength <= 1:
            raise OrthonegError("CFG does nothing at a scale of 1 or less", "strength")
        return preset.family.cfg_baseline if strength is None else strength
    if method is None:
        if strength:
            raise OrthonegError(f"the method {name} has no strength", "strength")
        return strength
    if strength:
        method.check_strength(strength)
    return method.default_strength(steps) if strength is None else strength


def text_arguments(name: str, strength: float | None, preset: Preset, texts: list[tuple[str, str]]) -> dict[str, Any]:
    """The pipeline's arguments for a batch of (prompt, negative) pairs."""

    def one_or_list(values: list[str]) -> str | list[str]:
        return values[0] if len(values) == 1 else values  # FLUX.3 takes no list

    adapter = preset.family.diffusers
    active = strength != 0 and any(negative for _, negative in texts)
    negate = active and name == "negation"
    prompts = [f"{p.rstrip('. ')} without {n}" if negate and n else p for p, n in texts]
    given: dict[str, Any] = {"prompt": one_or_list(prompts)}
    if active and name == "cfg" and strength is not None:
        argument, offset = str(adapter.cfg_scale), adapter.cfg_off - 1
        given |= {"negative_prompt": one_or_list([negative for _, negative in texts]), argument: strength + offset}
    elif adapter.blank_negative is not None:
        given["negative_prompt"] = one_or_list([adapter.blank_negative] * len(texts))
    return given
