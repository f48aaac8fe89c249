"""The page's layout and wiring."""

import html
import re
from collections.abc import Callable
from functools import wraps
from typing import Any

import gradio as gr

from ..demo.world import SCENARIOS, WORDS
from ..errors import OrthonegError, first_line, is_out_of_memory
from ..generate.request import MAX_CHARACTERS, SWEEP
from ..generate.settings import resolve_request
from ..judge.base import Cancelled
from .studio import Studio, request_from

EXAMPLES = [["A bathroom", "bathtub"], ["A living room", "sofa"], ["A doctor", "stethoscope = 4\nman = 2"]]
DEMO_EXAMPLES = [[scene.prompts[0], target] for scene, target in SCENARIOS[::3]] + [
    ["A bathroom", "bathtub = 4\nmirror = 3"]
]
MAX_SEED = 2**32 - 1
LABELS = {"prompt": "Prompt", "negative": "Keep out", "strength": "Strength", "heatmap": "Map", "verify": "Verify"}


def explain(error: OrthonegError) -> str:
    """Call each field by its label on the page, or else by the option that the page was started with."""
    text = f"`{error.field}`: {error}" if error.field else str(error)
    return re.sub(r"`(\w+)`", lambda found: LABELS.get(found[1], "--" + found[1].replace("_", "-")), text)


def showing_errors(handler: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(handler)
    def handle(*arguments: Any) -> Any:
        try:
            return handler(*arguments)
        except Cancelled:
            gr.Info("Cancelled.")
            return gr.skip()
        except (MemoryError, OrthonegError, RuntimeError) as error:
            text = explain(error) if isinstance(error, OrthonegError) else first_line(error)
            text = "Out of memory. Start again with --offload or --quantize." if is_out_of_memory(error) else text
            raise gr.Error(html.escape(text[:1].upper() + text[1:]), print_exception=False) from error

    return handle


def build(studio: Studio) -> gr.Blocks:
    demo, default = studio.model.preset.demo, resolve_request(studio.base, studio.model.preset)

    @showing_errors
    def draw(
        prompt: str,
        negatives: str,
        strength: float,
        seed: int | None,
        heatmap: bool,
        verify: bool,
        visit: gr.Request,
        progress: gr.Progress = gr.Progress(),  # noqa: B008  this is how Gradio passes it
    ) -> Any:
        request = request_from(studio.base, prompt, negatives, strength, seed or 0)
        plain, guided, heat, line = studio.draw(str(visit.session_hash), progress, request, heatmap, verify)
        return plain, guided, gr.update(value=heat, visible=bool(heat)), line, gr.update(value=guided, visible=True)

    @showing_errors
    def sweep(
        prompt: str,
        negatives: str,
        seed: int | None,
        visit: gr.Request,
        progress: gr.Progress = gr.Progress(),  # noqa: B008
    ) -> Any:
        request = request_from(studio.base, prompt, negatives, 0, seed or 0)
        return gr.update(value=studio.sweep(str(visit.session_hash), progress, request), visible=True)

    def cancel(visit: gr.Request) -> None:
        studio.cancel(str(visit.session_hash))

    def picture(label: str, **options: Any) -> gr.Image:
        return gr.Image(
            label=label, interactive=False, buttons=["download", "fullscreen"], elem_id=label.lower(), **options
        )

    with gr.Blocks(title="orthoneg", analytics_enabled=False, delete_cache=(3600, 86400)) as page:
        about = f"Model: {studio.model.record.model}." + (f" It knows only: {', '.join(WORDS)}." if demo else "")
        gr.HTML(f"<h1>orthoneg</h1><p>Say what to draw, and what to keep out. {html.escape(about)}</p>", padding=False)
        with gr.Row():
            with gr.Column(scale=1, min_width=300):
                prompt = gr.Textbox("A bathroom", label="Prompt", max_length=MAX_CHARACTERS)
                hint = "One a line. End a line with = 2 to give it its own strength."
                negatives = gr.Textbox("bathtub", label="Keep out", info=hint, lines=2, max_length=MAX_CHARACTERS)
                strength = gr.Slider(0, 12, default.strength, step=0.25, label="Strength")
                seed = gr.Number(1, label="Seed", precision=0, minimum=0, maximum=MAX_SEED)
                heatmap = gr.Checkbox(label="Show where the thing was")
                verify = gr.Checkbox(label="Verify, and retry until it is gone")
                with gr.Row():
                    go = gr.Button("Draw", variant="primary", min_width=80)
                    series = gr.Button("Sweep", min_width=80)
                    stop = gr.Button("Cancel", variant="stop", min_width=80)
            with gr.Column(scale=3):
                with gr.Row():
                    plain, guided, heat = picture("Plain"), picture("Guided"), picture("Map", visible=False)
                status = gr.HTML(elem_id="status", padding=False)
                download = gr.DownloadButton("Download the guided picture, with its settings", visible=False)
                gr.HTML(f"<p>Sweep draws strengths {', '.join(map(str, SWEEP))} from one seed.</p>", padding=False)
                strip = picture("Sweep", show_label=False)
                gr.Examples(DEMO_EXAMPLES if demo else EXAMPLES, [prompt, negatives])

        shared: dict[str, Any] = {"concurrency_limit": 1, "concurrency_id": "model", "api_visibility": "private"}
        drawing = gr.on(
            [go.click, prompt.submit, strength.release],
            draw,
            [prompt, negatives, strength, seed, heatmap, verify],
            [plain, guided, heat, status, download],
            show_progress_on=guided,
            trigger_mode="always_last",
            **shared,
        )
        sweeping = series.click(sweep, [prompt, negatives, seed], strip, **shared)
        stop.click(cancel, cancels=[drawing, sweeping], queue=False, api_visibility="private")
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
        allowed_paths=[str(studio.folder)],
        max_file_size=1,  # the page takes no uploads
        footer_links=[],
        quiet=True,
        theme=gr.themes.Default(font=["system-ui", "sans-serif"], font_mono=["monospace"]),  # no web fonts
        **options,
    )
    return page
