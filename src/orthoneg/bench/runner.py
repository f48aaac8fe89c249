"""Runs the stages of a benchmark in one folder."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace

from ..errors import OrthonegError
from ..families.base import Preset
from ..judge.base import METRICS, TEMPLATES
from ..loading.options import LoadOptions
from ..loading.placement import release_memory
from ..loading.sources import Source
from .dcs.changes import outdated
from .dcs.folder import Folder
from .dcs.judging import Judging
from .dcs.plan import Plan
from .dcs.planning import RunOptions, plan_run, refuse_stored_judge, refuse_unnamed, with_judge
from .dcs.scores import picture_table
from .dcs.stages import Stages
from .dcs.tuning import advance
from .dcs.variants import Variant, parse_variant
from .dcs.workers import Worker, joining
from .report import Summary, write_report
from .study.surveys import surveyed_methods


def check_new(folder: Folder, stages: Sequence[str]) -> None:
    if "generate" not in stages:
        raise OrthonegError(f"{folder.path} holds no run", "out")
    if folder.path.is_dir() and any(not file.name.startswith(".") for file in folder.path.iterdir()):
        raise OrthonegError(f"{folder.path} holds other files and no run; give a new or empty folder", "out")


def check_judge(work: Judging, options: RunOptions, to_draw: list[Variant]) -> None:
    """Before anything is drawn or written, if the judge will have work."""
    folder, plan = work.folder, work.plan
    draws = not all(folder.has_all_pictures(plan, variant) for variant in plan.with_controls(to_draw))
    if draws or any(work.tasks(plan.variants)):
        check_usable(plan, options)


def check_usable(plan: Plan, options: RunOptions) -> None:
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


def next_round(folder: Folder, plan: Plan, options: RunOptions, preset: Preset) -> Plan:
    def at(variant: Variant, strength: float) -> Variant | None:
        refuse_unnamed(plan, variant, options)
        try:
            return parse_variant(variant.text(strength), preset, plan.setup.steps, {})
        except OrthonegError:  # the method does not go that far
            return None

    new = plan.replace(methods=advance(plan, picture_table(folder, plan), at))
    if left := [variant for variant in new.variants if not folder.has_all_pictures(new, variant)]:
        refuse_stored_judge(plan.judge, options, "judge")
    for variant in left:
        refuse_unnamed(new, variant, options)
    return new


def store(folder: Folder, plan: Plan, old: Plan | None, worker: Worker) -> None:
    """A new judge takes over the report only once it has done its work."""
    worker.wait()
    if worker.leads:
        folder.write_plan(plan.replace(judges=old.judges) if old else plan)


def check_stale(folder: Folder, stale: list[Variant]) -> None:
    if stale and (shown := surveyed_methods(folder) & {variant.name for variant in stale}):
        raise OrthonegError(f"a survey shows the pictures of {min(shown)}, so rename its edited file", "methods")


@dataclass
class BenchRun:
    """One process's part in one command."""

    folder: Folder
    options: RunOptions
    stages: Sequence[str]
    batch: int | None
    worker: Worker
    old: Plan | None  # as the folder had it
    plan: Plan = field(init=False)
    methods: list[Variant] = field(init=False)  # to draw
    source: Source = field(init=False)  # only if a stage needs the model
    loading: LoadOptions = field(init=False)
    failures: list[str] = field(default_factory=list)  # of the judge

    def make_plan(self) -> None:
        folder, options, stages = self.folder, self.options, self.stages
        self.loading = replace(options.loading, device=options.loading.device or self.worker.device)
        if self.old is None:
            check_new(folder, stages)
        if "generate" in stages or "edit" in stages:
            placed = replace(options, loading=self.loading)
            self.plan, self.methods, self.source, self.loading = plan_run(folder, placed, self.old)
            return
        assert self.old is not None  # judging and reporting need no model, and may run where there is none
        self.plan, self.methods = with_judge(self.old, options.judge), self.old.methods
        if "judge" not in stages and options.judge and not any(folder.has_answer(self.plan, m) for m in METRICS):
            raise OrthonegError(f"{options.judge.title} has not judged this run; use `bench judge`", "judge")

    def check(self, stale: list[Variant]) -> None:
        check_stale(self.folder, stale)
        if "judge" in self.stages and stale:
            check_usable(self.plan, self.options)
        elif "judge" in self.stages:
            to_draw = self.methods if "generate" in self.stages else []
            check_judge(Judging(self.folder, self.plan, self.worker), self.options, to_draw)

    def one_round(self) -> None:
        folder, plan, worker = self.folder, self.plan, self.worker
        store(folder, plan, self.old, worker)
        for stage in self.stages:
            worker.wait()
            if stage == "generate":
                Stages(folder, plan, self.methods, worker).generate(self.source, self.loading, self.batch)
            elif stage == "edit":
                Stages(folder, plan, self.methods, worker).edit(self.loading)
            elif stage == "judge":
                self.failures = Judging(folder, plan, worker).run(self.loading.device)
            release_memory()
        worker.wait()
        if "judge" in self.stages:
            check_answers(folder, plan, self.failures)

    def all_rounds(self) -> None:
        """Tuning adds strengths for as long as one may do better."""
        self.one_round()
        tunes = self.plan.tuning and "generate" in self.stages and "judge" in self.stages
        while tunes and (new := next_round(self.folder, self.plan, self.options, self.source.preset)) != self.plan:
            self.plan, self.methods = new, new.methods
            self.one_round()
        if "judge" in self.stages and self.old and self.old.judges != self.plan.judges:
            store(self.folder, self.plan, None, self.worker)
        if (failures := self.failures) and "report" not in self.stages:
            raise OrthonegError(f"the judge failed on {len(failures)} picture(s): {failures[0]}. Run again.")


def run(folder: Folder, options: RunOptions, stages: Sequence[str], batch: int | None = None) -> Summary | None:
    """Returns the summary, in the process that wrote the report."""
    with joining() as worker:
        work = BenchRun(folder, options, stages, batch, worker, old := folder.read_plan())
        work.make_plan()
        work.check(stale := outdated(old, work.plan) if old else [])
        worker.wait()
        with folder.locked() if worker.leads else nullcontext():
            if worker.leads and folder.read_plan() != old:
                raise OrthonegError(f"another run has just changed {folder.path}; start again", "out")
            for variant in stale if worker.leads else ():
                folder.discard(work.plan, variant)
            if list(stages) != ["report"]:
                work.all_rounds()
            return write_report(folder, work.plan) if "report" in stages and worker.leads else None
