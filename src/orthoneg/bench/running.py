"""Runs the stages of a benchmark in one folder."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace

from filelock import FileLock, Timeout

from ..errors import OrthonegError
from ..loading.placement import release_memory
from .folder import Folder
from .planning import Wishes, plan_run, with_judge
from .report import Summary, write_report
from .stages import Stages
from .workers import joining


@contextmanager
def holding(folder: Folder) -> Iterator[None]:
    try:
        folder.path.mkdir(parents=True, exist_ok=True)
        lock = FileLock(folder.path / ".lock").acquire(blocking=False)
    except Timeout as error:
        raise OrthonegError(f"another run is at work in {folder.path}", "--out") from error
    except OSError as error:
        raise OrthonegError(f"cannot write in {folder.path}: {error.strerror}", "--out") from error
    with lock:
        yield


def check_new(folder: Folder, stages: Sequence[str]) -> None:
    if "generate" not in stages:
        raise OrthonegError(f"{folder.path} holds no run", "--out")
    if folder.path.is_dir() and any(not file.name.startswith(".") for file in folder.path.iterdir()):
        raise OrthonegError(f"{folder.path} holds other files and no run; give a new or empty folder", "--out")


def run(folder: Folder, wishes: Wishes, stages: Sequence[str], batch: int | None = None) -> Summary | None:
    """Returns the summary, in the process that wrote the report."""
    with joining() as worker:
        loading = replace(wishes.loading, device=wishes.loading.device or worker.device)
        old = folder.read_plan()
        if old is None:
            check_new(folder, stages)
        if "generate" in stages or "edit" in stages:
            plan, methods, source, loading = plan_run(folder, replace(wishes, loading=loading), old)
        else:  # these two stages need no model, and may run where there is none
            assert old is not None
            plan, methods = with_judge(old, wishes.judge), old.methods
            if "judge" not in stages and wishes.judge and not folder.judgements(wishes.judge).is_dir():
                raise OrthonegError(f"{wishes.judge.title} has not judged this run; use `bench judge`", "--judge")
        worker.wait()
        with holding(folder) if worker.leads else nullcontext():
            if worker.leads:
                if folder.read_plan() != old:
                    raise OrthonegError(f"another run has just changed {folder.path}; start again", "--out")
                folder.sweep_up()
                if list(stages) != ["report"]:
                    # A new judge takes over the report only once it has done its work.
                    folder.write_plan(replace(plan, judges=old.judges) if old else plan)
            work = Stages(folder, plan, methods, worker)
            for stage in stages:
                worker.wait()
                if stage == "generate":
                    work.generate(source, loading, batch)
                elif stage == "edit":
                    work.edit(loading)
                elif stage == "judge":
                    work.judge(loading.device)
                release_memory()
            worker.wait()
            if worker.leads and "judge" in stages and old and old.judges != plan.judges:
                folder.write_plan(plan)
            return write_report(folder, plan) if "report" in stages and worker.leads else None
