"""Draws and judges a calibration's pictures. Each PNG holds its judgement, so a second run does only what is left."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from random import Random
from statistics import mean
from typing import Any, NamedTuple

from PIL import Image
from tqdm import tqdm

from ...errors import OrthonegError
from ...generate.assessing import Assessor, is_harmed
from ...generate.request import LEAST_SCORE
from ...generate.sampling import draw_batch
from ...generate.settings import Resolved
from ...judge.base import Judge
from ...loading.pipelines import Model
from ...storage.pictures import Try, as_png, enlarged, read_record
from ..dcs.folder import Folder
from ..dcs.scenarios import Scenario
from .search import Candidate, Result

PLAIN = "plain"
MOST_DRAWS = 5  # plain pictures for each one that is wanted with its target
MOST_FAILURES = 0.2  # of a setting's pictures, that the judge may fail on


class Case(NamedTuple):
    prompt: str
    negative: str
    seed: int


Baseline = dict[Case, Try]  # the plain pictures that show their target


def cases_from(scenarios: Sequence[Scenario], first_seed: int, count: int) -> list[Case]:
    """Every second negative is a list, as users paste them: it has two targets of other prompts too."""
    order, cases = Random(first_seed).sample(list(scenarios), len(scenarios)), []
    for index in range(count):
        rounds, place = divmod(index, len(order))
        scenario, random = order[place], Random(first_seed + index)
        others = sorted({other.target for other in order if other.prompt != scenario.prompt} - {scenario.target})
        words = [scenario.target, *random.sample(others, min(len(others), 2 * ((rounds + place) % 2)))]
        cases.append(Case(scenario.prompt, ", ".join(random.sample(words, len(words))), first_seed + index))
    return cases


@dataclass(frozen=True)
class Trials:
    folder: Folder
    resolve: Callable[[Candidate | None], Resolved]  # None: the plain picture
    parts: Callable[[], tuple[Model, Judge]]  # loads them on its first call
    batch: int

    def path(self, candidate: Candidate | None, case: Case) -> Path:
        return self.folder.path / "pictures" / (candidate.folder if candidate else PLAIN) / f"{case.seed}.png"

    def judged(self, candidate: Candidate | None, case: Case) -> Try | None:
        path = self.path(candidate, case)
        return read_record(path).tries[0] if path.is_file() else None

    def run(self, candidate: Candidate | None, cases: list[Case], baseline: Baseline, bar: "tqdm[Any]") -> Baseline:
        """The judge's findings, but for the pictures that it failed on."""
        known = {case: self.judged(candidate, case) for case in cases}
        todo = [case for case, attempt in known.items() if attempt is None or attempt.error]
        bar.update(len(cases) - len(todo))
        for start in range(0, len(todo), self.batch):
            (model, judge), part = self.parts(), todo[start : start + self.batch]
            drawn = draw_batch(model, [self.resolve(candidate).replace(**case._asdict()) for case in part])
            for case, (picture, record, _) in zip(part, drawn, strict=True):
                assessor = Assessor(judge, case.prompt, [case.negative])
                shown: Image.Image = enlarged(picture) if model.preset.demo else picture
                known[case] = attempt = assessor.assess(shown, case.seed, record.negatives, baseline.get(case))
                self.folder.write(self.path(candidate, case), as_png(picture, record.replace(tries=[attempt])))
                bar.update()
        errors = [attempt.error for attempt in known.values() if attempt and attempt.error]
        if len(errors) > MOST_FAILURES * len(cases):
            raise OrthonegError(f"it failed on {len(errors)} picture(s): {errors[0]}. Run again to retry.", "judge")
        return {case: attempt for case, attempt in known.items() if attempt and not attempt.error}

    def baseline(self, scenarios: Sequence[Scenario], first_seed: int, wanted: int) -> Baseline:
        cases, found = cases_from(scenarios, first_seed, MOST_DRAWS * wanted), Baseline()
        done = 0
        with tqdm(total=wanted, desc="plain pictures", unit="picture") as bar:
            while part := cases[done : done + wanted - len(found)]:
                bar.total = done = done + len(part)
                found |= {case: plain for case, plain in self.run(None, part, {}, bar).items() if plain.present}
        if len(found) < wanted / 2:
            message = f"the judge saw the target in only {len(found)} of {len(cases)} plain pictures"
            raise OrthonegError(f"{message}. Give prompts for which this model does draw their target.", "scenarios")
        return found

    def measure(self, baseline: Baseline, candidate: Candidate) -> Result:
        with tqdm(total=len(baseline), desc=candidate.label, unit="picture") as bar:
            tries = self.run(candidate, list(baseline), baseline, bar)
        gone = [not attempt.present for attempt in tries.values()]
        whole = [not is_harmed(attempt, baseline[case], LEAST_SCORE) for case, attempt in tries.items()]
        objects = [thing in attempt.kept for case, attempt in tries.items() for thing in baseline[case].kept]
        return Result(mean(gone), mean(objects or [float("nan")]), mean(whole), mean(map(min, gone, whole)))
