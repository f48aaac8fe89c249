"""Runs the stages of a benchmark in one folder."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace

from ..errors import OrthonegError
from ..judge.base import METRICS, TEMPLATES
from ..loading.placement import release_memory
from .dcs.folder import Folder
from .dcs.plan import Plan
from .dcs.planning import RunOptions, plan_run, refuse_stored_judge, with_judge
from .dcs.stages import Stages
from .dcs.workers import joining
from .report import Summary, write_report


def check_new(folder: Folder, stages: Sequence[str]) -> None:
    if "generate" not in stages:
        raise OrthonegError(f"{folder.path} holds no run", "out")
    if folder.path.is_dir() and any(not file.name.startswith(".") for file in folder.path.iterdir()):
        raise OrthonegError(f"{folder.path} holds other files and no run; give a new or empty folder", "out")


def check_judge(work: Stages, options: RunOptions, draws: bool) -> None:
    """Before anything is drawn or written, if the judge will have work."""
    folder, plan = work.folder, work.plan
    if (draws and not all(folder.has_all_pictures(plan, variant) for variant in work.methods)) or any(work.unjudged()):
        if plan.questions != TEMPLATES:
            raise OrthonegError("this run was judged with other questions than this version asks. Use a new folder.")
        refuse_stored_judge(plan.judge, options, "judge")
        plan.judge.check()


def check_answers(folder: Folder, plan: Plan, failures: list[str]) -> None:
    """A judge whose figures would be dashes replaces no report."""
    if any(folder.drawn(variant.name) for variant in plan.methods):
        for metric in (metric for metric in METRICS if not folder.has_answer(plan, metric)):
            cause = f": {failures[0]}" if failures else ""
            raise OrthonegError(f"the judge gave no answer on {metric}, so no report is changed{cause}", "judge")


def run(folder: Folder, options: RunOptions, stages: Sequence[str], batch: int | None = None) -> Summary | None:
    """Returns the summary, in the process that wrote the report."""
    with joining() as worker:
        loading = replace(options.loading, device=options.loading.device or worker.device)
        old = folder.read_plan()
        if old is None:
            check_new(folder, stages)
        if "generate" in stages or "edit" in stages:
            plan, methods, source, loading = plan_run(folder, replace(options, loading=loading), old)
        else:  # these two stages need no model, and may run where there is none
            assert old is not None
            plan, methods = with_judge(old, options.judge), old.methods
            if "judge" not in stages and options.judge and not any(folder.has_answer(plan, m) for m in METRICS):
                raise OrthonegError(f"{options.judge.title} has not judged this run; use `bench judge`", "judge")
        work, failures = Stages(folder, plan, methods, worker), []
        if "judge" in stages:
            check_judge(work, options, draws="generate" in stages)
        worker.wait()
        with folder.locked() if worker.leads else nullcontext():
            if worker.leads:
                if folder.read_plan() != old:
                    raise OrthonegError(f"another run has just changed {folder.path}; start again", "out")
                if list(stages) != ["report"]:
                    # A new judge takes over the report only once it has done its work.
                    folder.write_plan(plan.replace(judges=old.judges) if old else plan)
            for stage in stages:
                worker.wait()
                if stage == "generate":
                    work.generate(source, loading, batch)
                elif stage == "edit":
                    work.edit(loading)
                elif stage == "judge":
                    failures = work.judge(loading.device)
                release_memory()
            worker.wait()
            if worker.leads and "judge" in stages:
                check_answers(folder, plan, failures)
                if old and old.judges != plan.judges:
                    folder.write_plan(plan)
            if failures and "report" not in stages:
                raise OrthonegError(f"the judge failed on {len(failures)} picture(s): {failures[0]}. Run again.")
            return write_report(folder, plan) if "report" in stages and worker.leads else None
