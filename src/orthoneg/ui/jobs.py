"""Visitors take turns at the model. A job runs in a thread of its own, reports its steps, and can be cancelled."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any

from ..hosts.diffusers.pipeline import PipelineView
from ..judge.base import Cancelled
from ..loading.pipelines import Model
from .results import Result


@dataclass
class Job:
    cancelled: threading.Event = field(default_factory=threading.Event)
    outcome: Future[Result | None] = field(default_factory=Future)  # None if it was cancelled
    doing: str = "waiting for the model"
    done: float | None = None  # the share of a picture's steps

    def report(self, doing: str, done: float | None = None) -> None:
        """Also where it stops, once cancelled."""
        if self.cancelled.is_set():
            raise Cancelled
        self.doing, self.done = doing, done


class Jobs:
    def __init__(self, model: Model) -> None:
        self.model, self.turn = model, threading.Lock()
        self.by_visitor: dict[str, Job] = {}

    def start(self, visitor: str, work: Callable[[Job], Result]) -> Job:
        """A visitor has one job at a time, so the second half of a double click gets the job of the first."""
        job = self.by_visitor.setdefault(visitor, new := Job())
        if job is new:
            threading.Thread(target=self.run, args=(visitor, job, work), daemon=True).start()
        return job

    def run(self, visitor: str, job: Job, work: Callable[[Job], Result]) -> None:
        try:
            try:
                with self.taking_turn(job):
                    result = work(job)
            finally:
                del self.by_visitor[visitor]
        except Cancelled:
            job.outcome.set_result(None)
        except Exception as error:
            job.outcome.set_exception(error)
        else:
            job.outcome.set_result(result)

    @contextmanager
    def taking_turn(self, job: Job) -> Iterator[None]:
        pipe = self.model.pipe

        def before_step(*_: Any) -> None:
            step = getattr(pipe.scheduler, "step_index", None) or 0  # DDIM has none
            job.report(self.model.doing, step / len(pipe.scheduler.timesteps))

        while not self.turn.acquire(timeout=0.1):
            job.report(job.doing)
        with ExitStack() as stack:
            stack.callback(self.turn.release)
            stack.callback(getattr(pipe, "maybe_free_model_hooks", lambda: None))  # as the end of a finished call does
            stack.enter_context(PipelineView(pipe).model.register_forward_pre_hook(before_step))
            job.report("reading the texts")
            yield

    def cancel(self, visitor: str) -> None:
        if job := self.by_visitor.get(visitor):
            job.cancelled.set()

    def close(self) -> None:
        """Cancel every job, give the one under way a moment to stop, and start no other."""
        for visitor in list(self.by_visitor):
            self.cancel(visitor)
        self.turn.acquire(timeout=1)
