"""Stands before a transformer while any block is open on it, and gives each call to the block that asked for it.

Guidance hooks into the transformer's modules, which pipelines in other threads may share. So calls take turns.
"""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any, Protocol
from weakref import WeakKeyDictionary

import torch
from torch import nn

from ...engine.patches import Inputs, Patches, unwrapped
from ...errors import OrthonegError

GATES_LOCK = threading.RLock()
TURNS: WeakKeyDictionary[nn.Module, Any] = WeakKeyDictionary()  # a lock for each transformer; it outlasts the gates
SLOT = "_compiled_call_impl"  # where `Module.compile` puts itself: outside the hooks, offloading and compiled code


class Client(Protocol):
    opener: int  # the thread that opened the block
    caller: int | None  # the thread that is calling its pipeline

    def call_transformer(self, gate: "Gate", args: tuple[Any, ...], kwargs: Inputs) -> Any: ...


class NamedContext:
    """Stands in for a transformer's `cache_context`, and notes which side of CFG each thread is on."""

    def __init__(self, model: Any) -> None:
        self.model, self.stock, self.thread = model, model.cache_context, threading.local()

    @contextmanager
    def __call__(self, name: str, *args: Any, **kwargs: Any) -> Iterator[None]:
        self.thread.name = name
        try:
            with self.stock(name, *args, **kwargs):
                yield
        finally:
            self.thread.name = None

    def __reduce__(self) -> tuple[Any, ...]:
        return getattr, (self.model, "cache_context")  # a copy of the model gets its own stock method


class Gate:
    def __init__(self, module: Any) -> None:
        self.module, self.model, self.patches = module, unwrapped(module), Patches()
        self.forward: Callable[..., Any] = getattr(module, SLOT) or module._call_impl
        self.turn = TURNS.setdefault(self.model, threading.RLock())
        self.clients: list[Client] = []

    @classmethod
    def join(cls, module: Any, client: Client, patches: Patches) -> None:
        with GATES_LOCK:
            gate = found if isinstance(found := getattr(module, SLOT), cls) else cls(module)
            patches.undos.append(lambda: gate.leave(client))
            gate.clients = [*gate.clients, client]
            if gate is not found:
                gate.patches.shadow(module, SLOT, gate)
                if hasattr(gate.model, "cache_context"):
                    gate.patches.shadow(gate.model, "cache_context", NamedContext(gate.model))

    def leave(self, client: Client) -> None:
        with GATES_LOCK:
            self.clients = [other for other in self.clients if other is not client]
            if not self.clients:
                self.patches.undo()

    @property
    def context(self) -> str | None:
        return getattr(getattr(vars(self.model).get("cache_context"), "thread", None), "name", None)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_dynamo_compiling():  # a compiled wrapper is calling, and has a gate of its own
            return self.forward(*args, **kwargs)
        thread, clients = threading.get_ident(), self.clients
        with self.turn:
            if client := next((client for client in reversed(clients) if client.caller == thread), None):
                while any(self.has_slipped_in(top) for other, top in sys._current_frames().items() if other != thread):
                    time.sleep(0.001)
                return client.call_transformer(self, args, kwargs)
            if any(client.opener == thread for client in clients):
                raise OrthonegError(
                    "the transformer was called by something other than the pipeline given to suppress, "
                    "such as a second pipeline that shares it. Give suppress the pipeline that you call."
                )
            return self.forward(*args, **kwargs)

    def has_slipped_in(self, frame: FrameType | None) -> bool:
        """Whether a thread's stack shows a call of the transformer that began while there was no gate."""
        callee = None
        while frame is not None:
            ungated = frame.f_code is nn.Module.__call__.__code__ and callee is not Gate.__call__.__code__
            if ungated and frame.f_locals.get("self") is self.module:
                return True
            callee, frame = frame.f_code, frame.f_back
        return False
