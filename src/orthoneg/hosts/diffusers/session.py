"""One `with` block: follows each call of its pipeline, and hands that call's transformer to a Run."""

import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from diffusers.hooks import HookRegistry

from ...engine.patches import Inputs, Patches, by_name, parameter_names, unwrapped
from ...errors import NoEffectWarning, OrthonegError
from ...families.tokens import is_blank
from ...guidance.methods import Method, name_of
from ...guidance.settings import Settings
from .calls import call_defaults, layers_of, plain_call, rehearse, subclass
from .compatibility import check_pipeline, step_cache
from .concepts import Concepts
from .gate import Gate, NamedContext, StandIn
from .pipeline import Call, PipelineView
from .run import Run, schedule_index
from .stamps import add_guidance

NEGATIVE_ARGUMENTS = ("negative_prompt", "negative_prompt_2", "negative_prompt_3", "negative_prompt_embeds")
SESSIONS: dict[int, "Session"] = {}  # by the id of a pipeline's attributes, which `wrap` shares


@dataclass
class Used:
    """What a `with suppress(...)` block yields."""

    settings: dict[str, Any] | None = None  # of its latest call, with the defaults filled in


def through_session(stock: Callable[..., Any], pipe: Any, arguments: Inputs) -> Any:
    session = SESSIONS.get(id(vars(pipe)))  # a copy of the pipeline has none
    return session.call_pipeline(stock, pipe, arguments) if session else stock(pipe, **arguments)


def has_cfg(view: PipelineView, arguments: Inputs) -> bool:
    if view.adapter.cfg == "guider":
        return bool(getattr(getattr(view.pipe, "guider", None), "num_conditions", 1) > 1)
    scale = (call_defaults(view.pipe) | arguments).get(view.adapter.cfg_scale or view.adapter.guidance)
    return scale is not None and scale > view.adapter.cfg_off


def warn_of_ignored_negatives(view: PipelineView, arguments: Inputs) -> None:
    def names_something(value: Any) -> bool:
        texts = value if isinstance(value, list | tuple) else [value]
        return any(text is not None and not (isinstance(text, str) and is_blank(text)) for text in texts)

    given = [name for name in NEGATIVE_ARGUMENTS if names_something(arguments.get(name))]
    if given and not has_cfg(view, arguments):
        advice = "Give the text to suppress, or as negative_prompt to a pipeline from orthoneg.wrap."
        warnings.warn(f"without CFG the pipeline ignores {given[0]}. {advice}", NoEffectWarning, stacklevel=5)


class NotedEncoder(StandIn):
    """For the pipeline's `encode_prompt`. It keeps the arguments of the first call since `request` was emptied."""

    def __init__(self, view: PipelineView, patches: Patches) -> None:
        self.request: Inputs = {}
        self.keeps_first = True  # the prompt comes before CFG's negative
        if view.adapter.encoder:
            super().__init__(*view.adapter.encoder(view.pipe))
            patches.shadow(self.owner, self.name, self)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if not (self.request and self.keeps_first):
            given = by_name(parameter_names(getattr(type(self.owner), self.name)), args, kwargs)
            self.request = {key: copy(value) if isinstance(value, list) else value for key, value in given.items()}
        return self.stock(*args, **kwargs)


class Session:
    """A call that goes round the pipeline's class, as `super().__call__` does, is guided too, and checked later."""

    encoder: NotedEncoder

    def __init__(self, view: PipelineView, concepts: Concepts, settings: Settings, first: Method | None = None) -> None:
        """Each call is rehearsed with the method `first`, if there is one."""
        self.view, self.pipe, self.concepts, self.settings = view, view.pipe, concepts, settings
        self.first = first
        self.used, self.at_gate = Used(), Patches()
        self.opener, self.called, self.busy = 0, False, False
        # The call of the pipeline in progress:
        self.run: Run | None = None
        self.memo: dict[Any, Any] = {}
        self.timesteps: Any = None
        self.index, self.repeat = -1, 0

    def refuse_nesting(self) -> None:
        if id(vars(self.pipe)) in SESSIONS:
            raise OrthonegError(
                "this pipeline is already inside a suppress block. "
                "Give one block all the concepts: in one string, or in a dict with a strength for each."
            )

    @contextmanager
    def opened(self) -> Iterator[Used]:
        pipe, kind, key = self.pipe, type(self.pipe), id(vars(self.pipe))
        if not self.concepts:
            stamping = kind if layers_of(kind) else subclass(kind, plain_call)
            try:
                pipe.__class__ = stamping
                yield Used(record(self.concepts, self.settings))
            finally:
                if type(pipe) is stamping:  # else another thread's block is open
                    object.__setattr__(pipe, "__class__", kind)
            return
        self.refuse_nesting()
        self.opener = threading.get_ident()
        with Patches() as patches, patches:
            patches.undos += [lambda: SESSIONS.pop(key, None), lambda: object.__setattr__(pipe, "__class__", kind)]
            patches.undos += [self.at_gate.undo, self.end_call]
            SESSIONS[key] = self
            if layers_of(kind)[-1:] != (through_session,):
                pipe.__class__ = subclass(kind, through_session)
            self.encoder = NotedEncoder(self.view, patches)
            self.end_call()
            self.join_gates()
            yield self.used
            self.check_run()
        if not self.called:
            message = "the pipeline given to suppress was not called inside the block, so nothing was guided"
            warnings.warn(message, NoEffectWarning, stacklevel=4)

    def join_gates(self) -> None:
        for model in self.view.models().values():
            Gate.join(model, self, self.at_gate)

    def call_pipeline(self, stock: Callable[..., Any], pipe: Any, arguments: Inputs) -> Any:
        if self.encoder.keeps_first:  # already inside one: a subclass calls itself, or there are two layers of ours
            return stock(pipe, **arguments)
        self.called = True
        warn_of_ignored_negatives(self.view, arguments)
        self.at_gate.undo()  # the transformer may have been compiled or replaced since the block opened
        check_pipeline(self.view)
        self.join_gates()
        if self.first is not None:
            with Patches() as patches:
                patches.shadow(self, "settings", Settings(self.first, exact=self.settings.exact))
                patches.shadow(self, "concepts", replace(self.concepts, keep=()))
                rehearse(partial(self.guided_call, stock), pipe, arguments)
        return self.guided_call(stock, pipe, **arguments)

    def guided_call(self, stock: Callable[..., Any], pipe: Any, /, **arguments: Any) -> Any:
        self.end_call()
        with Patches() as patches, patches:
            patches.undos.append(self.end_call)
            self.encoder.keeps_first = True
            result = plain_call(stock, pipe, arguments)
            if self.run is None:
                raise OrthonegError(
                    f"the picture went unguided: the call of {type(self.view.model).__name__} never passed through "
                    "torch.nn.Module's. It may override __call__, or have been replaced during the pipeline's call."
                )
            self.check_run()
            add_guidance(result, self.settings, self.used.settings or {})
            return result

    def check_run(self) -> None:
        if self.run is not None:
            self.run.outcome.check()

    def end_call(self) -> None:
        for model in map(unwrapped, self.view.models().values()) if self.run is not None else ():
            if step_cache(model) == "attention":  # cut short, it would keep what the negatives did
                HookRegistry.check_if_exists_or_initialize(model).reset_stateful_hooks()
        self.run, self.memo, self.busy = None, {}, False
        if hasattr(self, "encoder"):
            self.encoder.request, self.encoder.keeps_first = {}, False

    def call_transformer(self, gate: Gate, args: tuple[Any, ...], kwargs: Inputs) -> Any:
        if torch.is_grad_enabled():
            raise OrthonegError("guidance carries no gradients: call the transformer under torch.no_grad()")
        scheduler, self.called = self.pipe.scheduler, True
        if self.run is None or scheduler.timesteps is not self.timesteps:  # each sampling sets new ones
            self.check_run()
            self.run, self.timesteps, self.memo, self.index = None, scheduler.timesteps, {}, -1
        called = (name for name, model in self.view.models().items() if unwrapped(model) is gate.model)
        self.view.name = next(called, self.view.name)
        inputs = by_name(parameter_names(type(gate.model).forward), args, kwargs)
        index = schedule_index(self.view, inputs)
        self.repeat, self.index = self.repeat + 1 if index == self.index else 0, index
        context, request = getattr(NamedContext.thread, "name", None), self.encoder.request
        call = Call(gate.forward, inputs, context, self.repeat, request, self.memo)
        try:
            self.busy = True
            with call.patches:
                if self.run is None:
                    self.run = Run(self.view, self.concepts, self.settings, call)
                    self.used.settings = record(self.run.concepts, self.settings, self.run)
                    self.encoder.request = request if self.encoder.keeps_first else {}
                output = self.run.forward(call, index // int(scheduler.order))
                if self.used.settings:
                    self.used.settings["muted"] = self.run.muted()
                return output
        finally:
            self.busy = False


def record(concepts: Concepts, settings: Settings, run: Run | None = None) -> dict[str, Any]:
    window = (len(run.timesteps), run.window.start, run.window.stop) if run else (None,) * 3
    steps = dict(zip(("steps", "start_step", "end_step"), window, strict=True))
    flags = {"exact": settings.exact, "mask": settings.mask is not None}
    return {"method": name_of(settings.method), **concepts.record(), **steps, **flags, "muted": None}
