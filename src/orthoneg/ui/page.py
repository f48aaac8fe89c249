"""Connects the page's controls to the studio, and serves it."""

from collections.abc import Callable, Iterator
from concurrent.futures import wait
from dataclasses import replace
from typing import Any

import gradio as gr

from ..judge.base import Cancelled
from ..loading.placement import release_memory
from .controls import Controls
from .dropped import fill_form
from .form import Form
from .messages import OUT_OF_MEMORY, asset, explain, render
from .results import Result
from .studio import Studio

Updates = dict[Any, Any]  # by control

REPORT_EVERY = 0.25  # seconds
GONE = "Those pictures are gone: the page keeps only its latest, and none once it is stopped."


class Handlers:
    def __init__(self, studio: Studio, controls: Controls) -> None:
        self.studio, self.controls = studio, controls

    def run(self, values: Updates, event: gr.EventData, visit: gr.Request) -> Iterator[Updates]:
        """One handler for all that draws, so that a visitor asks for one thing at a time."""
        controls, button = self.controls, getattr(event.target, "elem_id", None)
        form = sent = controls.read(values)
        if button == "new-seed":
            form = replace(sent, seed="")
        elif button == "result":  # a choice from a sweep
            swept = self.studio.results.by_name.get(event.result)
            form = replace(swept.form if swept else sent, strength=float(event.strength))
        action = self.studio.sweep if button == "sweep" else self.studio.draw
        job = self.studio.jobs.start(str(visit.session_hash), lambda job: self.attempt(sent, lambda: action(form, job)))
        last = None
        while not job.outcome.done():
            if (status := render("status.html", job=job)) != last:
                yield {controls.status: status} | ({} if last else controls.enabled(False))
                last = status
            wait([job.outcome], REPORT_EVERY)
        result = job.outcome.result()
        yield controls.showing(result, sent) if result else {controls.status: render("status.html", note="Cancelled.")}

    def attempt(self, sent: Form, work: Callable[[], Result]) -> Result:
        """A failure is a result too, so that it stays on the page."""
        try:
            return work()
        except Cancelled:
            raise
        except Exception as error:
            reason = explain(error)
        if reason == OUT_OF_MEMORY:  # only now has the error let go of its tensors
            release_memory()
        return self.studio.results.add(sent, error=reason)

    def cancel(self, visit: gr.Request) -> None:
        self.studio.jobs.cancel(str(visit.session_hash))

    def change_method(self, method: str, before: str) -> Any:
        """Gradio also calls this when the focus only passes through the list."""
        return gr.skip() if method == before else (gr.update(**self.controls.slider(method)), method)

    def drop(self, values: Updates, event: gr.EventData) -> Updates:
        sent = self.controls.read(values)
        result = self.attempt(sent, lambda: fill_form(self.studio, event.name, event.content))
        return self.controls.showing(result, sent if result.error else None)

    def load(self, visit: gr.Request) -> Updates:
        name = visit.query_params.get("result")
        if result := self.studio.results.by_name.get(name or ""):
            return self.controls.showing(result)
        return {self.controls.status: render("status.html", note=GONE) if name else ""}


def build(studio: Studio) -> gr.Blocks:
    with gr.Blocks(title="orthoneg", analytics_enabled=False) as page:
        controls = Controls(studio)
        handlers, form, outputs = Handlers(studio, controls), set(controls.fields.values()), controls.outputs
        # Visitors take turns in `Jobs`, where one who waits can cancel too.
        how: dict[str, Any] = {"api_visibility": "private", "show_progress": "hidden", "concurrency_limit": None}
        clicks = [controls.draw.click, controls.new_seed.click, controls.sweep.click]
        entered = [control.submit for control in (controls.prompt, controls.keep, controls.seed, controls.mask)]
        asking = [*clicks, *entered, controls.result.select]
        drawing = gr.on(asking, handlers.run, form, outputs, trigger_mode="once", **how)
        drawing.then(lambda: controls.enabled(True), None, controls.buttons, queue=False, **how)
        controls.status.stop(handlers.cancel, queue=False, **how)
        methods, slider = [controls.method, controls.slider_method], [controls.strength, controls.slider_method]
        controls.method.input(handlers.change_method, methods, slider, trigger_mode="always_last", **how)
        controls.header.upload(handlers.drop, form, outputs, trigger_mode="multiple", **how)
        page.load(handlers.load, None, outputs, **how)
        page.unload(handlers.cancel)
    return page


def launch(studio: Studio, port: int, **options: Any) -> gr.Blocks:
    """On loopback only. Every choice is spelled out, as Gradio would otherwise take it from the environment."""
    page = build(studio)
    page.launch(
        server_name="127.0.0.1",
        server_port=port,
        share=False,
        ssr_mode=False,
        mcp_server=False,
        allowed_paths=[str(studio.results.folder)],
        max_file_size=1,  # Gradio would serve an upload, so a dropped file comes within its event instead
        footer_links=[],
        quiet=True,
        css=asset("page.css"),
        theme=gr.themes.Default(font=["system-ui", "sans-serif"], font_mono=["monospace"]),  # no web fonts
        **options,
    )
    return page
