"""Stands before a transformer while any block is open on it, and gives each call to the block that asked for it.

Guidance hooks into the transformer's modules, which pipelines in other threads may share. So calls take turns.
"""

import inspect
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from traceback import walk_stack
from types import FrameType
from typing import Any, Protocol
from weakref import WeakKeyDictionary

import torch
from diffusers import DiffusionPipeline, ModularPipeline
from torch import nn
from torch._dynamo.eval_frame import skip_code

from ...engine.patches import Inputs, Patches, unwrapped
from ...errors import OrthonegError

PIPELINES = (DiffusionPipeline, ModularPipeline)
GATES_LOCK = threading.RLock()
TURNS: WeakKeyDictionary[nn.Module, Any] = WeakKeyDictionary()  # a lock for each transformer; it outlasts the gates
SLOT = "_compiled_call_impl"  # where `Module.compile` puts itself: outside the hooks, offloading and compiled code


class Client(Protocol):
    pipe: Any
    opener: int  # the thread that opened the block
    busy: bool  # inside a call of the transformer

    def call_transformer(self, gate: "Gate", args: tuple[Any, ...], kwargs: Inputs) -> Any: ...


class StandIn:
    """For an object's method. A copy of the object gets its own stock method."""

    def __init__(self, owner: Any, name: str) -> None:
        self.owner, self.name, self.stock = owner, name, getattr(owner, name)

    def __reduce__(self) -> tuple[Any, ...]:
        return getattr, (self.owner, self.name)


class NamedContext(StandIn):
    """For a transformer's `cache_context`. It notes which side of CFG each thread is on."""

    thread = threading.local()

    @contextmanager
    def __call__(self, name: str, *args: Any, **kwargs: Any) -> Iterator[None]:
        self.thread.name = name
        try:
            with self.stock(name, *args, **kwargs):
                yield
        finally:
            self.thread.name = None


def calling_pipeline() -> Any:
    """The innermost one on this thread's stack, if any."""
    for frame, _ in walk_stack(inspect.currentframe()):
        if frame.f_code.co_varnames[:1] == ("self",) and isinstance(owner := frame.f_locals.get("self"), PIPELINES):
            return owner
    return None


class Gate:
    def __init__(self, module: Any) -> None:
        self.module, self.model, self.patches = module, unwrapped(module), Patches()
        self.forward: Callable[..., Any] = getattr(module, SLOT) or module._call_impl
        self.turn = TURNS.setdefault(self.model, threading.RLock())
        self.clients: list[Client] = []

    @classmethod
    def join(cls, module: Any, client: Client, patches: Patches) -> None:
        if module is not unwrapped(module):  # others may call the model itself, or through a wrapper of their own
            cls.join(unwrapped(module), client, patches)
        with GATES_LOCK:
            gate = found if isinstance(found := getattr(module, SLOT), cls) else cls(module)
            patches.undos.append(lambda: gate.leave(client))
            gate.clients = [*gate.clients, client]
            if gate is not found:
                gate.patches.shadow(module, SLOT, gate)
                if module is gate.model and hasattr(module, "cache_context"):
                    gate.patches.shadow(module, "cache_context", NamedContext(module, "cache_context"))

    def leave(self, client: Client) -> None:
        with GATES_LOCK:
            self.clients = [other for other in self.clients if other is not client]
            if not self.clients:
                self.patches.undo()

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_dynamo_compiling():
            return self.forward(*args, **kwargs)
        with self.turn:
            client = self.find_client()
            return client.call_transformer(self, args, kwargs) if client else self.forward(*args, **kwargs)

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def find_client(self) -> Client | None:
        """A sampling loop outside any pipeline belongs to the block that its thread opened."""
        thread, pipe, clients = threading.get_ident(), calling_pipeline(), self.clients
        opened = [client for client in clients if client.opener == thread]
        own = opened if pipe is None else [client for client in clients if vars(client.pipe) is vars(pipe)]
        if opened and not own:
            raise OrthonegError(
                "the transformer was called by something other than the pipeline given to suppress, "
                "such as a second pipeline that shares it. Give suppress the pipeline that you call."
            )
        if not own or own[-1].busy:  # the second: it has passed the gate of a compiled wrapper
            return None
        while any(self.has_slipped_in(top) for other, top in sys._current_frames().items() if other != thread):
            time.sleep(0.001)
        return own[-1]

    def has_slipped_in(self, frame: FrameType | None) -> bool:
        """Whether a thread's stack shows a call of the transformer that began while there was no gate."""
        callee = None
        while frame is not None:
            ungated = frame.f_code is nn.Module.__call__.__code__ and callee is not Gate.__call__.__code__
            if ungated and frame.f_locals.get("self") is self.model:
                return True
            callee, frame = frame.f_code, frame.f_back
        return False


skip_code(Gate.__call__.__code__)  # inside a compiled wrapper it runs as it is, and what it calls is compiled
