"""Notes, errors and results as HTML. All text is escaped here, by the templates."""

import logging
import re
import traceback
from pathlib import Path
from urllib.parse import quote

import jinja2

from ..errors import OrthonegError, first_line, is_out_of_memory

log = logging.getLogger("orthoneg")

ASSETS = Path(__file__).parent / "assets"
LABELS = {
    "prompt": "Prompt",
    "negative": "Keep out",
    "strength": "Strength",
    "keep": "Protect",
    "method": "Method",
    "seed": "Seed",
    "mask": "Mask",
    "heatmap": "Map",
    "verify": "Verify",
    "steps": "Steps",
    "guidance": "Guidance",
    "size": "Size",
    "start_step": "Start step",
    "end_step": "End step",
}
OPTIONS = ("model", "dtype", "device", "offload", "quantize", "judge", "judge_model", "tries")
OUT_OF_MEMORY = (
    "Out of memory. Set a smaller Size under More settings, or close other programs, and draw again. "
    "If that is not enough, start orthoneg ui with --offload model, --offload group or --quantize 4bit."
)


def worded(text: str) -> str:
    """Calls each field by its label on the page, or else by the option that the page was started with."""
    names = LABELS | {name: "--" + name.replace("_", "-") for name in OPTIONS}
    text = re.sub(r"`(\w+)`", lambda found: names.get(found[1], found[0]), text)
    return text[:1].upper() + text[1:]


def explain(error: BaseException) -> str:
    if is_out_of_memory(error) and not isinstance(error, OrthonegError):
        return OUT_OF_MEMORY
    if isinstance(error, OrthonegError):
        fields = " and ".join(f"`{name}`" for name in error.field.split(" and ")) if error.field else None
        return worded(f"{fields}: {error}" if fields else str(error))
    log.error("".join(traceback.format_exception(error)))
    return f"Something failed: {first_line(error)}. The terminal has the details."


def address(path: Path) -> str:
    return f"/gradio_api/file={quote(path.as_posix())}"


TEMPLATES = jinja2.Environment(loader=jinja2.FileSystemLoader(ASSETS), autoescape=True)
TEMPLATES.filters.update(worded=worded, address=address)


def render(template: str, **values: object) -> str:
    return TEMPLATES.get_template(template).render(values)


def asset(name: str) -> str:
    return (ASSETS / name).read_text(encoding="utf-8")
