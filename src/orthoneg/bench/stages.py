"""Generate, edit and judge. Each does only what the folder lacks, and holds one large model while it does."""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from PIL import Image
from tqdm import tqdm

from ..errors import OrthonegError, first_line
from ..generate.drawing import Drawn, draw_batch
from ..generate.editors import Edit, instruction
from ..generate.jobs import Verification
from ..generate.pictures import as_png, enlarged, read_settings
from ..generate.rendering import render
from ..generate.request import Request
from ..generate.running import open_verifier
from ..judge.base import METRICS, TEMPLATES, Judge, Unanswered, question_for
from ..loading.options import LoadOptions
from ..loading.pipelines import open_model
from ..loading.placement import release_memory
from ..loading.sources import Source
from .entries import Entry
from .folder import Folder, Item, Plan
from .workers import Worker

DEMO_BATCH = 24
GIVE_UP_AFTER = 20  # pictures in a row for which the judge answers nothing


@dataclass(frozen=True)
class Stages:
    folder: Folder
    plan: Plan
    methods: list[Entry]
    worker: Worker

    def progress(self, name: str, total: int) -> "tqdm[Any]":
        return tqdm(total=total, desc=name, unit="picture", disable=not self.worker.leads or not total)

    def generate(self, source: Source, loading: LoadOptions, batch: int | None) -> None:
        size = 1 if "Modular" in source.preset.pipeline else batch or (DEMO_BATCH if source.preset.native_side else 1)
        items, drawn = self.plan.items(), {entry.name: self.folder.drawn(entry.name) for entry in self.methods}
        # Batches are cut and dealt before looking at what is done, so that no two processes ever hold one picture.
        batches = [
            (e, items[i : i + size]) for e in self.methods if not e.instruction for i in range(0, len(items), size)
        ]
        todo = [(e, [x for x in part if x.stem not in drawn[e.name]]) for e, part in self.worker.share(batches)]
        if not (todo := [(entry, part) for entry, part in todo if part]):
            return
        verifier = None
        if any(entry.method == "verified" for entry, _ in todo):
            verifier = open_verifier(Verification(self.plan.verifier), source.preset, loading)
        model = open_model(source, loading, reserve=verifier.judge.size if verifier else 0)
        model.quiet = True
        model.show_progress("")
        with self.progress("generate", sum(len(part) for _, part in todo)) as bar:
            for entry, part in todo:
                start = time.perf_counter()
                requests = [self.request(entry, item) for item in part]
                if entry.method == "verified":
                    rendered = (render(model, request, verifier=verifier, enlarge=False) for request in requests)
                    results = [Drawn(one.picture, one.settings) for one in rendered]
                else:
                    results = draw_batch(model, requests)
                seconds = (time.perf_counter() - start) / len(part)
                for item, (picture, settings) in zip(part, results, strict=True):
                    self.save(entry, item, picture, settings | {"seconds": seconds})
                bar.update(len(part))

    def request(self, entry: Entry, item: Item) -> Request:
        scenario, settings = self.plan.scenario(item), self.plan.settings
        return Request(
            scenario.prompt,
            scenario.target,
            item.seed,
            entry.strength,
            method="orthogonal" if entry.method == "verified" else entry.method,
            exact=not settings["fold"],
            steps=settings["steps"],
            guidance=settings["guidance"],
            size=settings["size"] and tuple(settings["size"]),
        )

    def save(self, entry: Entry, item: Item, picture: Image.Image, settings: dict[str, Any]) -> None:
        for stale in (self.folder.judgement(judge, entry.name, item) for judge in self.plan.judges):
            stale.unlink(missing_ok=True)  # of a picture that was deleted to be drawn again
        self.folder.write(self.folder.picture(entry.name, item), as_png(picture, settings))

    def edit(self, loading: LoadOptions) -> None:
        editors = sorted((entry for entry in self.methods if entry.instruction), key=lambda entry: entry.method)
        for _, group in groupby(editors, key=lambda entry: entry.method):
            entries, plain = list(group), self.folder.drawn("none")
            drawn = {entry.name: self.folder.drawn(entry.name) for entry in entries}
            mine = self.worker.share([(entry, item) for entry in entries for item in self.plan.items()])
            todo = [(entry, item) for entry, item in mine if item.stem not in drawn[entry.name]]
            if any(item.stem not in plain for _, item in todo):
                raise OrthonegError("editors start from the pictures of `none`; run `orthoneg bench generate` first")
            if todo:
                self.run_editor(todo, loading)
                release_memory()

    def run_editor(self, todo: list[tuple[Entry, Item]], loading: LoadOptions) -> None:
        edits = []
        for entry, item in todo:
            scenario = self.plan.scenario(item)
            text = instruction(entry.instruction or 1, scenario.prompt, scenario.target)
            edits.append(Edit(self.folder.picture("none", item), text, item.seed))
        editor = todo[0][0].editor()
        with self.progress(editor.name, len(todo)) as bar:
            for (entry, item), edit, (picture, seconds) in zip(todo, edits, editor.run(edits, loading), strict=True):
                plain = read_settings(edit.picture)
                own = {"method": entry.method, "instruction": edit.instruction, "seconds": plain["seconds"] + seconds}
                self.save(entry, item, picture, plain | own)
                bar.update()

    def unjudged(self) -> Iterator[tuple[Entry, Item, dict[str, Any]]]:
        spec = self.plan.judges[-1]
        for entry in self.methods:
            drawn = self.folder.drawn(entry.name)
            for item in self.worker.share(self.plan.items()):
                known = self.folder.read_judgement(spec, entry.name, item) if item.stem in drawn else None
                if known is not None and not all(isinstance(known.get(metric), dict) for metric in METRICS):
                    yield entry, item, known

    def judge(self, device: str | None) -> None:
        if not (todo := list(self.unjudged())):
            return
        if self.plan.questions != TEMPLATES:
            raise OrthonegError("this run was judged with other questions than this version asks. Use a new folder.")
        judge, silent = self.plan.judges[-1].open(device), 0
        pool = ThreadPoolExecutor(judge.threads)
        try:
            with self.progress("judge", len(todo)) as bar:
                for answers in pool.map(lambda job: self.judge_one(judge, *job), todo):
                    silent = 0 if any(isinstance(answer, dict) for answer in answers) else silent + 1
                    if silent == GIVE_UP_AFTER:
                        raise OrthonegError(f"no answer for {silent} pictures in a row: {answers[0]}", "--judge")
                    bar.update()
        finally:
            pool.shutdown(cancel_futures=True)

    def judge_one(self, judge: Judge, entry: Entry, item: Item, known: dict[str, Any]) -> list[Any]:
        """Ask what has no answer yet. A failure is stored as its text, which no score is ever made from."""
        scenario, path = self.plan.scenario(item), self.folder.picture(entry.name, item)
        try:
            with Image.open(path) as file:
                picture = file.convert("RGB")
        except OSError as error:
            raise OrthonegError(f"{path} is damaged ({first_line(error)}); delete it to have it drawn again") from error
        if self.plan.settings["model"] == "demo" and self.plan.judges[-1].model != "demo":
            picture = enlarged(picture)
        for metric in METRICS:
            if not isinstance(known.get(metric), dict):
                try:
                    known[metric] = judge.ask(picture, question_for(metric, scenario.prompt, scenario.target))
                except Unanswered as error:
                    known[metric] = str(error)
        self.folder.write_json(self.folder.judgement(self.plan.judges[-1], entry.name, item), known)
        return list(known.values())
