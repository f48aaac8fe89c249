"""What the page does, apart from how it looks: one model, one job at a time, for any number of visitors."""

import html
import secrets
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..errors import OrthonegError
from ..generate.drawing import settled
from ..generate.jobs import stem_for
from ..generate.rendering import Rendered, render, sweep, verdict
from ..generate.request import MAX_STRENGTH, SWEEP, Request
from ..generate.verifying import Verifier
from ..judge.base import Cancelled
from ..loading.pipelines import Model
from ..storage.files import write_whole
from ..storage.pictures import as_png

Progress = Callable[[float, str], Any]
PLAIN_PICTURES = 32  # kept, so that a new strength does not draw them again
FILES = 200  # kept for download


def own_strength(line: str) -> tuple[str, float | None]:
    text, equals, number = line.rpartition("=")
    if not equals:
        return line.strip(), None
    with suppress(ValueError):
        if 0 <= (strength := float(number.replace(",", "."))) <= MAX_STRENGTH and text.strip():
            return text.strip(), strength
    raise OrthonegError(f"Write a line with = like bathtub = 2.5, with a strength from 0 to {MAX_STRENGTH}.")


def request_from(base: Request, prompt: str, negatives: str, strength: float, seed: int) -> Request:
    """One negative a line. A line that ends in `= 2` has that strength in place of the slider's."""
    given = [own_strength(line) for line in negatives.splitlines() if line.strip()]
    if not prompt.strip() or not given:
        raise OrthonegError("Write a prompt, and something to keep out of it.")
    request = replace(base, prompt=prompt.strip(), negative=", ".join(text for text, _ in given), seed=seed)
    if all(own is None for _, own in given):
        return replace(request, strength=float(strength))
    return replace(request, concepts=tuple((text, float(strength if own is None else own)) for text, own in given))


class Studio:
    def __init__(self, model: Model, base: Request, verifier: Callable[[], Verifier], folder: Path) -> None:
        self.model, self.base, self.verifier, self.folder = model, base, verifier, folder
        self.lock = threading.Lock()
        self.plain: OrderedDict[tuple[str, int], Rendered] = OrderedDict()
        self.files: list[Path] = []
        self.running: tuple[str, threading.Event] | None = None

    def default_strength(self) -> float:
        return settled(self.base, self.model.preset).strength or 0

    def cancel(self, visitor: str) -> None:
        """Only a visitor's own job."""
        if (running := self.running) and running[0] == visitor:
            running[1].set()

    def close(self) -> None:
        """Cancel the job under way, give it a moment to stop, and start no other."""
        if running := self.running:
            running[1].set()
        self.lock.acquire(timeout=1)

    @contextmanager
    def turn(self, visitor: str, progress: Progress) -> Iterator[threading.Event]:
        """Has the model to itself, reports each step, and stops at the next one when cancelled."""
        pipe, cancelled = self.model.pipe, threading.Event()

        def before_step(*_: Any) -> None:
            if cancelled.is_set():
                raise Cancelled
            progress((pipe.scheduler.step_index or 0) / len(pipe.scheduler.timesteps), self.model.doing)

        with self.lock, pipe.transformer.register_forward_pre_hook(before_step):
            self.running = visitor, cancelled
            try:
                yield cancelled
            finally:
                self.running = None
                getattr(pipe, "maybe_free_model_hooks", lambda: None)()  # as the end of a finished call does

    def plain_picture(self, request: Request) -> Rendered:
        key = request.prompt, request.seed
        if key not in self.plain:
            self.plain[key] = render(self.model, replace(self.base, prompt=request.prompt, seed=request.seed))
            if len(self.plain) > PLAIN_PICTURES:
                self.plain.popitem(last=False)
        return self.plain[key]

    def save(self, rendered: Rendered, request: Request, kind: str) -> str:
        picture = rendered.heatmap if kind == "heatmap" and rendered.heatmap else rendered.picture
        path = self.folder / secrets.token_hex(16) / f"{stem_for(request)}-{kind}.png"
        layout = "single" if kind in ("plain", "guided") else kind
        write_whole(path, as_png(picture, {"layout": layout} | rendered.settings), force=True, parents=True)
        self.files.append(path)
        if len(self.files) > FILES:
            self.files.pop(0).unlink(missing_ok=True)
        return str(path)

    def draw(
        self, visitor: str, progress: Progress, request: Request, heatmap: bool, verify: bool
    ) -> tuple[str, str, str | None, str]:
        """The files of the plain picture, the guided one and the map, and a line of HTML about them."""
        guides = request.strength != 0
        with self.turn(visitor, progress) as cancelled:
            request.for_preset(self.model.preset)
            if verifier := self.verifier() if verify and guides else None:
                verifier.judge.cancelled = cancelled
                verifier.judge.check()
            guided = render(self.model, request, None, heatmap and guides, verifier)
            final = replace(request, seed=guided.settings["seed"])
            plain = self.save(self.plain_picture(final), final, "plain")
            heat = self.save(guided, final, "heatmap") if guided.heatmap else None
            return plain, self.save(guided, final, "guided"), heat, describe(guided.settings)

    def sweep(self, visitor: str, progress: Progress, request: Request) -> str:
        with self.turn(visitor, progress):
            return self.save(sweep(self.model, replace(request, concepts=()), SWEEP), request, "sweep")


def describe(settings: dict[str, Any]) -> str:
    strengths = settings["concepts"] or [(settings["negative"], settings["strength"])]
    line = f"Seed {settings['seed']}: " + "; ".join(f"{text} at strength {value:g}" for text, value in strengths) + "."
    return html.escape(f"{line} It is {verdict(settings)}." if "verified" in settings else line)
