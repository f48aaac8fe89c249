"""Changing a host's objects, and putting them back."""

import inspect
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

from torch import nn

Inputs = dict[str, Any]


class Patches:
    """Leaving a `with` block undoes all changes so far.

    Ctrl-C can land anywhere, so each undo is noted before its change, and may run twice. A second `with` block around
    the first finishes what an interrupt cut short.
    """

    def __init__(self) -> None:
        self.undos: list[Callable[[], object]] = []

    def __enter__(self) -> "Patches":
        return self

    def __exit__(self, *_: object) -> None:
        self.undo()

    def undo(self) -> None:
        while self.undos:
            self.undos[-1]()
            self.undos.pop()

    def shadow(self, owner: object, name: str, value: object) -> None:
        """Hide an attribute on one instance. If someone else replaces it meanwhile, theirs stays."""
        own = vars(owner)
        restore = partial(own.__setitem__, name, own[name]) if name in own else partial(own.pop, name)
        self.undos.append(lambda: name in own and own[name] is value and restore())
        own[name] = value

    def before(self, module: nn.Module, hook: Callable[..., Any], **options: bool) -> None:
        self.undos.append(partial(unhook, hook, module._forward_pre_hooks, module._forward_pre_hooks_with_kwargs))
        module.register_forward_pre_hook(hook, **options)

    def after(self, module: nn.Module, hook: Callable[..., Any], **options: bool) -> None:
        self.undos.append(partial(unhook, hook, module._forward_hooks, module._forward_hooks_with_kwargs))
        module.register_forward_hook(hook, **options)

    def uncompile(self, model: nn.Module) -> None:
        """For this model alone; torch's own switch is for the whole process."""
        for module, name in compiled_parts(model):
            self.shadow(module, name, uncompiled(vars(module)[name]))


def unhook(hook: object, hooks: dict[int, Any], with_kwargs: dict[int, bool]) -> None:
    for key in [key for key, other in hooks.items() if other is hook]:
        with_kwargs.pop(key, None)
        del hooks[key]


def uncompiled(function: Any) -> Any:
    if inspect.isfunction(function) and hasattr(function, "get_compiler_config"):
        return vars(function)["_torchdynamo_orig_callable"]
    return function


def compiled_parts(model: nn.Module) -> Iterator[tuple[nn.Module, str]]:
    for module in model.modules():
        own = vars(module)
        for name in ("_compiled_call_impl", "forward", "_old_forward"):  # accelerate keeps a forward under the last
            if name in own and uncompiled(own[name]) is not own[name]:
                yield module, name


def uses_inductor(model: nn.Module, *functions: Any) -> bool:
    """Whether torch's own compiler, and not another backend, has compiled a part of it or one of `functions`."""
    parts = [*(vars(module)[name] for module, name in compiled_parts(model)), *functions]
    return any(uncompiled(part) is not part and part.get_compiler_config() is not None for part in parts)


def unwrapped(model: Any) -> Any:
    """The model itself, also when `torch.compile` has wrapped it."""
    return getattr(model, "_orig_mod", model)


@cache
def parameter_names(function: Callable[..., Any]) -> tuple[str, ...]:
    """The names of a method's positional parameters, without `self`."""
    parameters = inspect.signature(function).parameters.values()
    return tuple(p.name for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD and p.name != "self")


def by_name(names: tuple[str, ...], args: tuple[Any, ...], kwargs: Inputs) -> Inputs:
    return {**{names[i]: value for i, value in enumerate(args)}, **kwargs}
