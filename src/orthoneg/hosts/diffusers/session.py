"""One `with` block: follows each call of its pipeline, and hands that call's transformer to a Run."""

import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass
from typing import Any

import torch
from diffusers.hooks import HookRegistry

from ...engine.patches import Inputs, Patches, by_name, parameter_names
from ...errors import NoEffectWarning, OrthonegError
from ...families.tokens import is_blank
from ...guidance.methods import name_of
from ...guidance.settings import Settings
from .calls import call_defaults, layers_of, subclass
from .compatibility import check_pipeline
from .concepts import Concepts
from .gate import Gate
from .pipeline import Call, PipelineView
from .run import Run, current_step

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


def note_request(view: PipelineView, request: Inputs, patches: Patches) -> None:
    """Keep in `request` what the pipeline first passes to its encoder: the prompt comes before CFG's negative."""
    owner, name = view.adapter.encoder(view.pipe)
    encode = getattr(owner, name)

    def noting(*args: Any, **kwargs: Any) -> Any:
        if not request:
            given = by_name(parameter_names(getattr(encode, "__func__", encode)), args, kwargs)
            request.update({key: copy(value) if isinstance(value, list) else value for key, value in given.items()})
        return encode(*args, **kwargs)

    patches.shadow(owner, name, noting)


class Session:
    def __init__(self, view: PipelineView, concepts: Concepts, settings: Settings) -> None:
        self.view, self.concepts, self.settings = view, concepts, settings
        self.used, self.at_gate = Used(), Patches()
        self.opener, self.called = 0, False
        # The call of the pipeline in progress:
        self.caller: int | None = None
        self.run: Run | None = None
        self.request: Inputs = {}
        self.memo: dict[Any, Any] = {}
        self.timesteps: Any = None
        self.index, self.repeat = -1, 0

    def refuse_nesting(self) -> None:
        if id(vars(self.view.pipe)) in SESSIONS:
            raise OrthonegError(
                "this pipeline is already inside a suppress block. "
                "Give one block all the concepts: in one string, or in a dict with a strength for each."
            )

    @contextmanager
    def opened(self) -> Iterator[Used]:
        pipe, kind, key = self.view.pipe, type(self.view.pipe), id(vars(self.view.pipe))
        if not self.concepts:
            yield Used({"method": name_of(self.settings.method), **self.concepts.record()})
            return
        self.refuse_nesting()
        self.opener = threading.get_ident()
        with Patches() as patches, patches:
            patches.undos += [lambda: SESSIONS.pop(key, None), lambda: object.__setattr__(pipe, "__class__", kind)]
            patches.undos.append(self.at_gate.undo)
            SESSIONS[key] = self
            if layers_of(kind)[-1:] != (through_session,):
                pipe.__class__ = subclass(kind, through_session)
            Gate.join(pipe.transformer, self, self.at_gate)
            yield self.used
        if not self.called:
            message = "the pipeline given to suppress was not called inside the block, so nothing was guided"
            warnings.warn(message, NoEffectWarning, stacklevel=4)

    def call_pipeline(self, stock: Callable[..., Any], pipe: Any, arguments: Inputs) -> Any:
        if self.caller == threading.get_ident():  # a subclass that calls itself, or two layers of ours
            return stock(pipe, **arguments)
        self.called = True
        check_pipeline(self.view)
        texts = arguments.get("negative_prompt")
        named = not all(map(is_blank, [texts] if isinstance(texts, str) else texts or []))
        if named and not has_cfg(self.view, arguments):
            message = "without CFG the pipeline ignores negative_prompt. Add it to suppress, or use orthoneg.wrap."
            warnings.warn(message, NoEffectWarning, stacklevel=4)
        self.at_gate.undo()  # the transformer may have been compiled or replaced since the block opened
        Gate.join(pipe.transformer, self, self.at_gate)
        with Patches() as patches, patches:
            patches.undos.append(self.end_call)
            self.caller, self.request = threading.get_ident(), {}
            note_request(self.view, self.request, patches)
            result = stock(pipe, **arguments)
            if self.run is None:
                raise OrthonegError(
                    f"the picture went unguided: the call of {type(pipe.transformer).__name__} never passed through "
                    "torch.nn.Module's. It may override __call__, or have been replaced during the pipeline's call."
                )
            self.run.outcome.check()
            return result

    def end_call(self) -> None:
        if self.run is not None and self.run.cache == "attention":  # cut short, it would keep the negatives' tokens
            HookRegistry.check_if_exists_or_initialize(self.view.transformer).reset_stateful_hooks()
        self.caller, self.run, self.request, self.memo = None, None, {}, {}

    def call_transformer(self, gate: Gate, args: tuple[Any, ...], kwargs: Inputs) -> Any:
        if torch.is_grad_enabled():
            raise OrthonegError("guidance carries no gradients: call the transformer under torch.no_grad()")
        scheduler = self.view.pipe.scheduler
        if self.run is not None and scheduler.timesteps is not self.timesteps:  # a subclass samples a second time
            self.run.outcome.check()
            self.run = None
        if self.run is None:
            self.timesteps, self.memo, self.index = scheduler.timesteps, {}, -1
        self.repeat, self.index = self.repeat + 1 if scheduler.step_index == self.index else 0, scheduler.step_index
        inputs = by_name(parameter_names(type(self.view.transformer).forward), args, kwargs)
        call = Call(gate.forward, inputs, gate.context, self.repeat, dict(self.request), self.memo)
        with call.patches:
            if self.run is None:
                self.run = Run(self.view, self.concepts, self.settings, call)
                self.used.settings = self.run.record()
            return self.run.forward(call, current_step(scheduler))
