"""What the page's buttons do, apart from how it looks."""

import secrets
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from ..errors import OrthonegError
from ..families.tokens import concepts_in
from ..generate.layouts import check_extras, single
from ..generate.request import Request, sweep_for
from ..generate.sampling import Drawn
from ..generate.settings import Resolved, resolve_request
from ..generate.verifying import Verifier
from ..judge.words import asks_for
from ..loading.pipelines import Model
from ..storage.pictures import PictureRecord
from .form import Form, as_text, read_lines, scales_for, settings_from, write_lines
from .jobs import Job, Jobs
from .results import Panel, Result, Results
from .truncation import truncation_notes

REMEMBERED = 32  # pictures, so that a new strength does not draw the plain one again, nor a choice from a sweep its own


class Studio:
    def __init__(self, model: Model, base: Request, verifier: Callable[[], Verifier], folder: Path) -> None:
        self.model, self.base, self.verifier = model, base, verifier
        self.scales = scales_for(base, model.preset)
        self.jobs, self.results = Jobs(model), Results(folder)
        self.remembered: dict[str, Drawn] = {}

    def settings(self, form: Form) -> tuple[Resolved, str | None]:
        return settings_from(form, self.base, self.model.preset)

    def picture(self, settings: Resolved, heatmap: bool = False) -> Drawn:
        key = f"{heatmap} {settings.model_dump_json(exclude={'attention', 'mask_picture'})}"
        drawn = self.remembered.pop(key, None) or single(self.model, settings, None, heatmap)
        self.remembered[key] = drawn
        if len(self.remembered) > REMEMBERED:
            del self.remembered[next(iter(self.remembered))]
        return drawn

    def plain(self, settings: Resolved, seed: int) -> Drawn:
        request = Request(
            settings.prompt, seed=seed, steps=settings.steps, guidance=settings.guidance, size=settings.size
        )
        return self.picture(resolve_request(request, self.model.preset))

    def verified(self, job: Job, settings: Resolved, heatmap: bool) -> Drawn:
        job.report("opening the judge")
        verifier = self.verifier()
        verifier.judge.cancelled = job.cancelled
        verifier.judge.check()
        self.model.heading = "verifying, "
        try:
            return single(self.model, settings, None, heatmap, verifier)
        finally:
            self.model.heading = ""

    def draw(self, form: Form, job: Job) -> Result:
        """The plain picture, the guided one and the map."""
        form = seeded(form)
        settings, moved = self.settings(form)
        if settings.is_guided:
            check_extras(settings, form.heatmap, form.verify)
        notes = [moved, *truncation_notes(self.model, settings)]
        if not settings.is_guided:
            plain = self.plain(settings, settings.seed)
            return self.results.add(
                form, [Panel("plain", plain.picture, plain.record)], [*notes, why_plain(form, settings)]
            )
        guided = self.verified(job, settings, form.heatmap) if form.verify else self.picture(settings, form.heatmap)
        record = guided.record
        plain = self.plain(settings, record.seed)
        panels = [Panel("plain", plain.picture, plain.record)]
        if record.is_guided:
            panels.append(Panel("guided", guided.picture, record))
        if guided.heatmap:
            panels.append(Panel("heatmap", guided.heatmap, record))
        if record.concepts and all(own is not None for _, own in read_lines(form.negative)) and not moved:
            notes.append("Each line of `negative` has its own strength, so the slider was not used.")
        notes += [f"{record.verdict}." if record.verdict else asked_note(settings), record.note]
        return self.results.add(as_drawn(form, settings, record), panels, notes)

    def sweep(self, form: Form, job: Job) -> Result:
        """Each panel is what Draw gives with the slider at that strength."""
        form, notes = seeded(form), list[str | None]()
        if form.verify or form.heatmap:
            notes.append("A sweep is not verified, and has no map. Choose a strength to get those.")
        if (lines := read_lines(form.negative)) and all(own is not None for _, own in lines):
            form = replace(form, negative="\n".join(text for text, _ in lines))
            notes.append("A sweep moves the slider, so the lines of `negative` have lost their own strengths.")
        row = {x: self.settings(replace(form, strength=x)) for x in sweep_for(form.method)}
        strongest, moved = row[max(row)]
        if not strongest.negative:
            raise OrthonegError("a sweep needs something to keep out", "negative")
        notes += [moved, *truncation_notes(self.model, strongest), asked_note(strongest)]
        panels = []
        for strength, (settings, _) in row.items():
            drawn = self.picture(settings) if settings.is_guided else self.plain(settings, settings.seed)
            panels.append(Panel("sweep", drawn.picture, drawn.record, strength))
        return self.results.add(form, panels, [*notes, panels[-1].record.note])


def seeded(form: Form) -> Form:
    return form if form.seed.strip() else replace(form, seed=str(secrets.randbelow(2**32)))


def why_plain(form: Form, settings: Resolved) -> str:
    reason = "The strength is 0" if settings.negative else "There is nothing to keep out"
    idle = " Verifying and the map need something to keep out, at a strength above 0." * (form.verify or form.heatmap)
    return f"{reason}, so this is the plain picture.{idle}"


def asked_note(settings: Resolved) -> str | None:
    asked = [concept for concept in concepts_in(settings.negative) if asks_for(settings.prompt, concept)]
    return f"The prompt itself asks for {' and '.join(asked)}: take that out of it." if asked else None


def as_drawn(form: Form, asked: Resolved, record: PictureRecord) -> Form:
    """With the seed and the strengths that verifying chose."""
    form = replace(form, seed=as_text(record.seed))
    if record.negatives == asked.negatives or not record.is_guided:
        return form
    if record.concepts:
        return replace(form, negative=write_lines(record.concepts))
    return replace(form, strength=record.negatives[record.negative])
