"""Fills the form from a PNG that a visitor drops on the page."""

import base64
import binascii
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from ..errors import OrthonegError
from ..families.base import Preset
from ..generate.redrawing import differences, mask_of, read_settings, request_of, shown
from ..generate.request import Request
from ..generate.settings import resolve_request
from ..storage.pictures import PictureRecord
from .form import NUMBER_BOXES, Form, as_text, write_lines
from .results import Result
from .studio import Studio

MAX_MEGABYTES = 50
SIGNATURE = b"\x89PNG\r\n\x1a\n"
COMMAND = "The command orthoneg generate --from can draw it."


def read_dropped(name: str, content: str | None) -> PictureRecord:
    """`content` is in base 64. The browser leaves it out if the file is too large."""
    if content is None or len(content) * 3 // 4 > MAX_MEGABYTES * 10**6:
        raise OrthonegError(f"the file {name} is larger than {MAX_MEGABYTES} MB.")
    try:
        data = base64.b64decode(content)
    except binascii.Error:
        data = b""
    if not data.startswith(SIGNATURE):
        raise OrthonegError(f"the file {name} is not a PNG. Use a PNG that orthoneg saved.")
    with TemporaryDirectory(prefix="orthoneg-") as folder:  # which the page does not serve
        (path := Path(folder, "dropped.png")).write_bytes(data)
        try:
            return read_settings(path)
        except OrthonegError as error:
            message = str(error).replace(str(path), path.name).replace(path.name, f"the file {name}")
            raise OrthonegError(message) from error


def fit_model(request: Request, preset: Preset) -> tuple[Request, list[str]]:
    """Without the settings that this model refuses."""
    said, dropped = [], dict[str, Any]()
    for name in ("steps", "guidance", "size"):
        try:
            replace(Request("", image="any"), **{name: getattr(request, name)}).check_for(preset)
        except OrthonegError as error:
            said.append(f"`{name}` is left at its default: {error}.")
            dropped[name] = None
    return replace(request, **dropped), said


def fit_page(request: Request, studio: Studio) -> tuple[Request, list[str]]:
    """Without what the page does not offer."""
    said = []
    if not request.negative or request.method not in studio.scales:
        if request.negative:
            said.append(f"It was drawn by the method {shown(request.method)}, which the page does not offer. {COMMAND}")
        request = replace(request, method=studio.model.preset.method, strength=None, start_step=None, end_step=None)
    elif request.strength is None and not request.concepts:
        said.append("It is a sweep. `strength` is left at its default.")
    if request.image is not None:
        said.append(f"It started from the picture {shown(request.image)}, and the page starts from noise. {COMMAND}")
    return request, said


def form_of(request: Request, studio: Studio) -> Form:
    """A box stays empty where its default gives the same."""
    method = str(request.method)
    default = resolve_request(replace(studio.base, method=method), studio.model.preset)
    own = {name: getattr(request, name) for name in (*NUMBER_BOXES, "size")}
    own = {name: value for name, value in own.items() if value != getattr(default, name)}
    if "steps" in own:  # the default for this follows the steps
        own["start_step"] = request.start_step
    size = own.pop("size", None)
    boxes: dict[str, Any] = {name: as_text(value) for name, value in own.items()}
    return Form(
        prompt=request.prompt,
        negative=write_lines(request.concepts) or request.negative,
        method=method,
        strength=studio.scales[method].default if request.strength is None else request.strength,
        seed=as_text(request.seed),
        keep="\n".join(request.keep),
        move_negations=False,  # they were moved when it was drawn, or were meant to stay
        size="x".join(map(str, size or ())),
        exact=request.exact,
        **boxes,
    )


def check_form(form: Form, request: Request, studio: Studio) -> list[str]:
    """Some texts do not survive the form: a line break within a negative, or an equals sign."""
    try:
        settings, _ = studio.settings(form)
    except OrthonegError as error:
        return [f"It cannot be drawn here as it is: {error}."]
    changed = (settings.negative, settings.concepts, settings.keep) != (
        request.negative,
        request.concepts,
        request.keep,
    )
    return [f"The form reads its texts in another way, so the picture may differ. {COMMAND}"] * changed


def fill_form(studio: Studio, name: str, content: str | None) -> Result:
    record, preset = read_dropped(shown(name), content), studio.model.preset
    request, for_page = fit_page(request_of(record, method_chosen=True), studio)
    request, for_model = fit_model(request, preset)
    mask = record.mask_png if mask_of(record) else None
    form = replace(form_of(request, studio), mask=mask or "", heatmap=record.layout == "heatmap")
    said = [
        *differences(record, studio.model.record, preset),
        *for_page,
        *for_model,
        *check_form(form, request, studio),
    ]
    if record.mask and not mask:
        said.append(f"It does not hold its mask, {shown(record.mask)}. Paint that again.")
    outlook = "These things differ here:" if said else "Draw gives the same picture."
    return studio.results.add(form, notes=[f"The form has the settings of {shown(name)}. {outlook}", *said])
