"""Watches a pipeline for the length of a `with` block, and hands each call of its transformer to a Run."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from copy import copy
from typing import Any
from weakref import WeakSet

import torch
from diffusers.hooks import HookRegistry

from ...errors import OrthonegError
from ...guidance.settings import Settings
from ..patching import Inputs, by_name, parameter_names, shadowed
from .concepts import Concepts
from .family import Call, Family
from .run import Run, current_step
from .setups import check_setup

GUIDED: WeakSet[Any] = WeakSet()  # transformers that are inside a `with` block now


class Entry:
    """Sits where `Module.compile` puts itself: outside a module's hooks, offloading and compiled code."""

    def __init__(self, module: Any, handler: Callable[..., Any]) -> None:
        self.compiled = module._compiled_call_impl is not None
        self.forward = module._compiled_call_impl or module._call_impl
        self.handler = handler

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.handler(self.forward, args, kwargs)


def refuse_nesting(family: Family) -> None:
    if family.transformer in GUIDED:
        raise OrthonegError(
            "this transformer is already inside a suppress block. "
            "Give one block all the concepts: in one string, or in a dict with a strength for each."
        )


class Session:
    def __init__(self, family: Family, concepts: Concepts, settings: Settings) -> None:
        self.family, self.concepts, self.settings = family, concepts, settings
        self.watch = ExitStack()
        self.entry: Entry | None = None
        self.context: str | None = None
        self.latest_request: Inputs = {}
        self.busy = False  # inside a call of the transformer
        # The pipeline call in progress:
        self.run: Run | None = None
        self.timesteps: Any = None
        self.request: Inputs = {}
        self.memo: dict[Any, Any] = {}
        self.index: int | None = None
        self.repeat = 0

    @contextmanager
    def attached(self) -> Iterator[None]:
        refuse_nesting(self.family)
        model = self.family.transformer
        owner, name = self.family.encoder()
        with ExitStack() as stack:
            GUIDED.add(model)
            stack.callback(GUIDED.discard, model)
            stack.enter_context(shadowed(owner, name, self.noting_requests(getattr(owner, name))))
            stack.enter_context(self.watch)
            stack.callback(self.clear_step_caches)
            self.watch_transformer()
            yield
            if self.run is None and not self.is_watching():
                raise OrthonegError("the transformer was replaced or compiled inside the block, and went unguided")

    def is_watching(self) -> bool:
        return self.entry is not None and vars(self.family.pipe.transformer).get("_compiled_call_impl") is self.entry

    def watch_transformer(self) -> None:
        """Runs again before each pipeline call, as the transformer may have been compiled or replaced since."""
        if self.is_watching():
            return
        self.watch.close()
        outer, model = self.family.pipe.transformer, self.family.transformer
        self.entry = Entry(outer, self.call_transformer)
        self.watch.enter_context(shadowed(outer, "_compiled_call_impl", self.entry))
        if hasattr(model, "cache_context"):
            self.watch.enter_context(shadowed(model, "cache_context", self.noting_context(model.cache_context)))

    def noting_requests(self, encode: Callable[..., Any]) -> Callable[..., Any]:
        def encode_prompt(*args: Any, **kwargs: Any) -> Any:
            if not self.busy:
                self.watch_transformer()
                request = by_name(parameter_names(getattr(encode, "__func__", encode)), args, kwargs)
                self.latest_request = {k: copy(v) if isinstance(v, list) else v for k, v in request.items()}
            return encode(*args, **kwargs)

        return encode_prompt

    def noting_context(self, cache_context: Callable[..., Any]) -> Callable[..., Any]:
        @contextmanager
        def noted(name: str, *args: Any, **kwargs: Any) -> Iterator[None]:
            self.context = name
            try:
                with cache_context(name, *args, **kwargs):
                    yield
            finally:
                self.context = None

        return noted

    def call_transformer(self, forward: Callable[..., Any], args: tuple[Any, ...], kwargs: Inputs) -> Any:
        inputs = by_name(parameter_names(type(self.family.transformer).forward), args, kwargs)
        scheduler = self.family.pipe.scheduler
        if torch.is_grad_enabled():
            raise OrthonegError("guidance carries no gradients: call the transformer under torch.no_grad()")
        fresh = self.run is None or scheduler.timesteps is not self.timesteps  # each pipeline call sets new ones
        if fresh:
            check_setup(self.family)
            self.run, self.timesteps, self.memo = None, scheduler.timesteps, {}
            self.request, self.latest_request = self.latest_request, {}
        index = scheduler.step_index
        self.repeat, self.index = (self.repeat + 1 if index == self.index and not fresh else 0), index
        if (index or 0) >= len(self.timesteps) or (self.family.always_encodes and not self.request):
            raise OrthonegError(
                "the transformer was called by something other than the pipeline given to suppress, "
                "such as a second pipeline that shares it. Give suppress the pipeline that you call."
            )
        call = Call(forward, inputs, self.context, self.repeat, self.request, self.memo)
        self.busy = True
        try:
            self.run = self.run or Run(self.family, self.concepts, self.settings, call)
            return self.run.forward(call, current_step(scheduler))
        finally:
            self.busy = False

    def clear_step_caches(self) -> None:
        """A call that was cut short leaves them holding tensors with the negatives' tokens in them."""
        if self.run is not None and self.run.cached:
            HookRegistry.check_if_exists_or_initialize(self.family.transformer).reset_stateful_hooks()
