"""What a visitor fills in, and the settings that it stands for."""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from ..errors import OrthonegError, within
from ..families.base import Preset
from ..families.tokens import is_blank
from ..generate.request import NUMBERS, Request, parse_number, parse_size, sweep_for
from ..generate.settings import Resolved, resolve_request
from ..storage.pictures import decoded_mask

METHODS = {
    "anchored": "anchored: spares the rest",
    "orthogonal": "orthogonal: the paper's rule",
    "nag": "NAG",
    "nasa": "NASA",
    "vsf": "VSF",
    "cfg": "CFG: twice the work",
}
NUMBER_BOXES = ("steps", "guidance", "start_step", "end_step")


@dataclass(frozen=True)
class Form:
    """Numbers are text, as typed: a browser would round a long seed. An empty box means the default."""

    prompt: str
    negative: str  # one a line
    method: str
    strength: float
    seed: str = "1"
    keep: str = ""
    mask: str = ""  # a grey PNG, in base 64
    move_negations: bool = True
    heatmap: bool = False
    verify: bool = False
    steps: str = ""
    guidance: str = ""
    size: str = ""
    start_step: str = ""
    end_step: str = ""
    exact: bool = False


class Scale(NamedTuple):
    """Of a method's strength."""

    default: float
    top: float
    step: float


def scales_for(base: Request, preset: Preset) -> dict[str, Scale]:
    """For each method that suits the model."""
    scales = {}
    for method in METHODS:
        with suppress(OrthonegError):
            default = resolve_request(replace(base, method=method), preset).strength or 0
            top = 2 * max(default, *sweep_for(method))
            scales[method] = Scale(default, top, 0.25 if top > 2 else 0.01)
    return scales


def own_strength(line: str) -> tuple[str, float | None]:
    text, equals, number = line.rpartition("=")
    if not equals:
        return line.strip(), None
    with within(None, "negative"):
        return text.strip(), parse_number(number.replace(",", ".").strip(), "strength")


def read_lines(negative: str) -> list[tuple[str, float | None]]:
    """A line that ends in `= 2` has that strength in place of the slider's."""
    return [(text, own) for text, own in map(own_strength, negative.splitlines()) if not is_blank(text)]


def as_text(number: float | None) -> str:
    return "" if number is None else str(number).removesuffix(".0")


def write_lines(concepts: tuple[tuple[str, float], ...]) -> str:
    return "\n".join(f"{text} = {as_text(strength)}" for text, strength in concepts)


def read_numbers(form: Form) -> dict[str, Any]:
    numbers: dict[str, Any] = {}
    for name in ("seed", "size", *NUMBER_BOXES):
        if text := getattr(form, name).strip():
            with within(None, name):
                numbers[name] = (
                    parse_size(text)
                    if name == "size"
                    else parse_number(text.replace(",", "."), "value", *NUMBERS[name])
                )
    return numbers


def request_from(form: Form, base: Request) -> tuple[Request, str | None]:
    """With a note on the prompt's negations. `base` has the options that the page was started with."""
    if form.method not in METHODS:
        raise OrthonegError(f"choose one of {', '.join(METHODS)}", "method")
    lines = read_lines(form.negative)
    request = replace(
        base,
        prompt=form.prompt,
        negative=", ".join(text for text, _ in lines),
        method=form.method,
        strength=float(form.strength),
        keep=tuple(form.keep.splitlines()),
        mask="painted" if form.mask else None,
        exact=form.exact,
        **read_numbers(form),
    )
    if any(own is not None for _, own in lines):
        concepts = tuple((text, float(form.strength if own is None else own)) for text, own in lines)
        request = replace(request, concepts=concepts)
    return request.without_negations() if form.move_negations else (request, None)


def settings_from(form: Form, base: Request, preset: Preset) -> tuple[Resolved, str | None]:
    request, note = request_from(form, base)
    if not request.prompt.strip():
        raise OrthonegError("write what to draw", "prompt")
    return resolve_request(request, preset, mask=decoded_mask(form.mask) if form.mask else None), note
