"""The page's layout: a control for each field of the form, the buttons, and where results go."""

from dataclasses import fields, replace
from typing import Any

import gradio as gr

from ..demo.world import SCENARIOS, WORDS
from ..generate.request import MAX_CHARACTERS
from ..generate.settings import resolve_request
from .dropped import MAX_MEGABYTES
from .form import METHODS, NUMBER_BOXES, Form, as_text
from .messages import LABELS, address, asset, render
from .results import Result
from .studio import Studio

EXAMPLES = [["A bathroom without a bathtub", ""], ["A living room", "sofa"], ["A doctor", "stethoscope = 4\nman = 2"]]
DEMO_EXAMPLES = [
    EXAMPLES[0],
    *([scene.prompts[0], target] for scene, target in SCENARIOS[3::3]),
    ["A bathroom", "bathtub = 4\nmirror = 3"],
]
FIELDS = [field.name for field in fields(Form)]


def text_box(name: str, value: str = "", **options: Any) -> gr.Textbox:
    return gr.Textbox(value, label=LABELS[name], max_length=MAX_CHARACTERS, **options)


class Controls:
    """Each field of the form is an attribute of the same name."""

    def __init__(self, studio: Studio) -> None:
        self.studio, demo = studio, studio.model.preset.demo
        header = render("header.html", model=studio.model.record.model, words=WORDS if demo else ())
        self.header = gr.HTML(header, js_on_load=asset("drop.js"), limit=MAX_MEGABYTES)
        with gr.Row():
            with gr.Column(scale=1, min_width=340):
                self.add_texts()
                self.add_buttons()
                self.add_options()
                self.add_more_settings()
            with gr.Column(scale=3, min_width=340):
                self.status = gr.HTML("", elem_id="status", js_on_load=asset("status.js"))
                self.result = gr.HTML(render("result.html"), elem_id="result", js_on_load=asset("result.js"))
                with gr.Accordion("Mask: paint where to keep it out", open=False) as self.mask_section:
                    painter: dict[str, Any] = {"html_template": asset("mask.html"), "js_on_load": asset("mask.js")}
                    self.mask = gr.HTML("", elem_id="mask", picture="", **painter)
                gr.Examples(DEMO_EXAMPLES if demo else EXAMPLES, [self.prompt, self.negative], api_visibility="private")
        self.fields = {name: getattr(self, name) for name in FIELDS}
        self.buttons = [self.draw, self.new_seed, self.sweep]
        others = [self.slider_method, self.status, self.result, self.mask_section, self.more]
        self.outputs = [*self.fields.values(), *self.buttons, *others]

    def add_texts(self) -> None:
        self.prompt = text_box("prompt", "A bathroom")
        self.move_negations = gr.Checkbox(True, label="Take “without X” out of the prompt, and keep X out")
        self.negative = text_box("negative", "bathtub", lines=2, info="One a line. “sofa = 2” has its own strength.")
        self.strength = gr.Slider(0, label="Strength", buttons=[], **self.slider(self.studio.model.preset.method))
        self.slider_method = gr.State(self.studio.model.preset.method)  # whose scale it has

    def add_buttons(self) -> None:
        with gr.Row(elem_id="buttons"):
            self.draw = gr.Button("Draw", variant="primary", min_width=60)
            self.new_seed = gr.Button("New seed", elem_id="new-seed", min_width=60)
            self.sweep = gr.Button("Sweep", elem_id="sweep", min_width=60)

    def add_options(self) -> None:
        self.keep = text_box("keep", lines=1, placeholder="Something that must stay")
        choices = [(METHODS[name], name) for name in self.studio.scales]
        self.method = gr.Dropdown(choices, value=self.studio.model.preset.method, label="Method", filterable=False)
        self.seed = text_box("seed", "1", max_lines=1, placeholder="Random")
        self.heatmap = gr.Checkbox(label="Map: show where the thing was")
        self.verify = gr.Checkbox(label="Verify: retry until a judge finds it gone")

    def add_more_settings(self) -> None:
        default = resolve_request(self.studio.base, self.studio.model.preset)
        with gr.Accordion("More settings", open=False) as self.more:
            self.size = text_box("size", max_lines=1, placeholder="x".join(map(str, default.size)))
            self.steps = text_box("steps", max_lines=1, placeholder=as_text(default.steps))
            self.guidance = text_box("guidance", max_lines=1, placeholder=as_text(default.guidance) or "None")
            self.start_step = text_box("start_step", max_lines=1, placeholder="The method's own")
            self.end_step = text_box("end_step", max_lines=1, placeholder="Guide to the end")
            self.exact = gr.Checkbox(label="Exact: do not fold the padding (slower)")

    def slider(self, method: str, strength: float | None = None) -> dict[str, Any]:
        default, top, step = self.studio.scales[method]
        return {"value": default if strength is None else strength, "maximum": max(top, strength or 0), "step": step}

    def read(self, values: dict[Any, Any]) -> Form:
        """Gradio gives None for a box that is empty, or that it has not shown yet."""
        given = {name: values[control] for name, control in self.fields.items() if values[control] is not None}
        return replace(Form("", "", self.studio.model.preset.method, 0, seed=""), **given)

    def enabled(self, enabled: bool) -> dict[Any, Any]:
        return {button: gr.update(interactive=enabled) for button in self.buttons}

    def showing(self, result: Result, sent: Form | None = None) -> dict[Any, Any]:
        """Sets only the fields that differ from those `sent`, as the visitor may have typed on since."""
        form = result.form
        changes = {name: {"value": getattr(form, name)} for name in FIELDS}
        changes = {name: x for name, x in changes.items() if not sent or getattr(sent, name) != x["value"]}
        updates: dict[Any, Any] = {}
        if changes.keys() & {"strength", "method"}:
            changes |= {"strength": self.slider(form.method, form.strength), "method": {"value": form.method}}
            updates[self.slider_method] = form.method
        if result.panels or not sent:
            changes.setdefault("mask", {})["picture"] = address(result.panels[0].path) if result.panels else ""
        updates |= {self.fields[name]: gr.update(**change) for name, change in changes.items()}
        if not sent:  # nothing that shapes the picture stays hidden
            updates[self.mask_section] = gr.update(open=bool(form.mask))
            updates[self.more] = gr.update(open=any(getattr(form, name) for name in (*NUMBER_BOXES, "size", "exact")))
        return updates | {self.status: "", self.result: render("result.html", result=result)}
