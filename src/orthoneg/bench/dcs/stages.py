"""Generate, edit and judge. Each does only what the folder lacks, and holds one large model while it does."""

import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from PIL import Image
from tqdm import tqdm

from ...errors import OrthonegError, first_line
from ...generate.drawing import Drawn, draw_batch
from ...generate.editors import Edit, instruction
from ...generate.jobs import Verification
from ...generate.rendering import render
from ...generate.request import Request
from ...generate.running import open_verifier
from ...judge.base import METRICS, Judge, Unanswered, question_for
from ...judge.probing import probe
from ...loading.options import LoadOptions
from ...loading.pipelines import open_model
from ...loading.placement import release_memory
from ...loading.sources import Source
from ...storage.pictures import as_png, enlarged, read_settings
from .entries import Entry
from .folder import Folder, Item, Plan
from .workers import Worker

DEMO_BATCH = 24
ROUND = 64  # pictures. A judge that answers for none of them is probed.


@dataclass(frozen=True)
class Stages:
    folder: Folder
    plan: Plan
    methods: list[Entry]
    worker: Worker

    def progress(self, name: str, total: int) -> "tqdm[Any]":
        return tqdm(total=total, desc=name, unit="picture", disable=not self.worker.leads or not total)

    def generate(self, source: Source, loading: LoadOptions, batch: int | None) -> None:
        size = 1 if source.preset.family.diffusers.modular else batch or (DEMO_BATCH if source.preset.demo else 1)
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
        self.folder.forget_judgements(entry.name, item)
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
        """Of every method, whichever are drawn this time: the report shows them all."""
        items = self.worker.share(self.plan.items())
        for entry in self.plan.methods:
            drawn = self.folder.drawn(entry.name)
            for item in items:
                known = self.folder.read_judgement(self.plan, entry.name, item) if item.stem in drawn else None
                if known is not None and not all(isinstance(known.get(metric), dict) for metric in METRICS):
                    yield entry, item, known

    def judge(self, device: str | None) -> list[str]:
        """Returns an error for each picture that still lacks an answer."""
        if not (todo := list(self.unjudged())):
            return []
        judge, failures = self.plan.judge.open(device), []
        judge.cancelled = threading.Event()
        pool = ThreadPoolExecutor(judge.threads)
        try:
            with self.progress("judge", len(todo)) as bar:
                for start in range(0, len(todo), ROUND):
                    jobs = [pool.submit(self.judge_one, judge, *job) for job in todo[start : start + ROUND]]
                    silent = 0
                    for job in as_completed(jobs):
                        errors = job.result()
                        failures += errors[:1]
                        silent += len(errors) == len(METRICS)
                        bar.update()
                    if silent == ROUND:  # it may refuse just these pictures, and then the others are still wanted
                        probe(judge.ask)
        finally:
            judge.cancelled.set()
            pool.shutdown(cancel_futures=True)
        return failures

    def judge_one(self, judge: Judge, entry: Entry, item: Item, known: dict[str, Any]) -> list[str]:
        """Ask what has no answer yet. A failure is stored and returned as its text, which no score is made from."""
        scenario, path = self.plan.scenario(item), self.folder.picture(entry.name, item)
        try:
            with Image.open(path) as file:
                picture = file.convert("RGB")
        except OSError as error:
            raise OrthonegError(f"{path} is damaged ({first_line(error)}); delete it to have it drawn again") from error
        if self.plan.settings["model"] == "demo" and self.plan.judge.identity != "demo":
            picture = enlarged(picture)
        for metric in METRICS:
            if not isinstance(known.get(metric), dict):
                try:
                    known[metric] = judge.ask(picture, question_for(metric, scenario.prompt, scenario.target))
                except Unanswered as error:
                    known[metric] = str(error)
        self.folder.write_json(self.folder.judgement(self.plan, entry.name, item), known)
        return [known[metric] for metric in METRICS if isinstance(known[metric], str)]
