"""`orthoneg generate --from`: a PNG's settings stand in for each option that is not given."""

import logging
import math
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from ..errors import OrthonegError, within
from ..families import preset_named
from ..families.base import Preset
from ..families.tokens import is_blank
from ..generate.methods import split_name
from ..generate.redrawing import differences, mask_of, read_settings, request_of, shown
from ..generate.request import Request, sweep_for
from ..guidance.methods import METHODS
from ..loading.options import LoadOptions, Lora
from ..loading.pipelines import device_and_dtype, hashed_record, model_record, resolve
from ..storage.hashes import file_hash
from ..storage.pictures import PictureRecord, PictureSettings
from .options import take_load_options

log = logging.getLogger("orthoneg")

Given = dict[str, Any]  # the command's options, by name


def is_given(value: object) -> bool:
    return value is not None and value != ()


def is_other_method(given: Given, stored: str | None) -> bool:
    return given["method"] is not None and Path(given["method"]).name != stored


def filled(given: Given, stored: Given) -> Given:
    return given | {name: value for name, value in stored.items() if not is_given(given[name]) and is_given(value)}


def nearby(name: str, picture: Path) -> Path | None:
    """A file of this name beside the picture or in the current folder. The name may lead nowhere else."""
    if name != shown(name) or any(mark in name for mark in "/\\:") or len(name.encode()) > 255:
        return None
    return next((file for folder in (picture.parent, Path()) if (file := folder / name).is_file()), None)


def needed(name: str, picture: Path, field: str) -> Path:
    if not (file := nearby(name, picture)):
        raise OrthonegError(f"the picture was drawn with {shown(name)}, which is not beside it. Name the file", field)
    return file


def with_stored_model(given: Given, record: PictureRecord, picture: Path) -> tuple[Given, Preset]:
    """Only a preset is taken from the file. Any other name could fetch, or import, what the file's author chose."""
    chosen = given["model"]
    if not (model := chosen or preset_named(record.model)):
        message = f"the picture was drawn by {shown(record.model)}, which is no preset. Name the model yourself"
        raise OrthonegError(message, "model")
    given = given | {"model": model}
    source, loading = resolve(model, LoadOptions(device=given["device"], transformer=given["transformer"]))
    if model_record(source, loading, paths=False).model == record.model:
        files = [(nearby(lora.file, picture), lora.scale) for lora in record.loras]
        stored: Given = {"loras": tuple(Lora(file, scale) for file, scale in files if file)}
        if record.transformer and not loading.transformer:
            file = nearby(record.transformer, picture) if chosen else needed(record.transformer, picture, "transformer")
            stored["transformer"] = file
        if device_and_dtype(source, loading)[0].type == record.device:  # they may not suit another
            stored |= {"dtype": record.dtype, "quantize": record.quantize}
            given["compile"] |= record.compile
        given = filled(given, stored)
    return given, source.preset


def without_strengths(request: Request) -> Request:
    return replace(request, strength=None, concepts=())


def following_method(request: Request, method: str) -> Request:
    """Without what belongs to the stored method, and what this one cannot use."""
    request, name = replace(without_strengths(request), start_step=None, end_step=None), split_name(method)[0]
    if name.endswith(".py"):
        return request
    guides = name in METHODS
    keep = request.keep if guides and METHODS[name]().uses_keep else ()
    return replace(request, keep=keep, mask=request.mask if guides else None)


def following(request: Request, given: Given, preset: Preset) -> Request:
    """Without the settings that depend on one that is overridden, or that this model cannot take."""
    unused = not request.negative or (request.method == "none" and not given["method"])
    if unused or (given["negative"] and all(map(is_blank, given["negative"]))):
        request = replace(following_method(request, "none"), negative="", method=None)
    elif is_other_method(given, request.method):
        request = following_method(request, given["method"])
    if given["negative"] and (request.concepts or request.strength == 0):
        request = without_strengths(request)
    if given["steps"]:  # the window keeps its share of the schedule
        scale = given["steps"] / (request.steps or 1)
        start = request.start_step and math.floor(request.start_step * scale)
        request = replace(request, start_step=start, end_step=request.end_step and math.ceil(request.end_step * scale))
    return replace(
        request,
        guidance=None if preset.guidance is None else request.guidance,
        steps=None if preset.fixed_steps else request.steps,
        size=None if preset.demo else request.size,
    )


def as_options(request: Request) -> Given:
    """But for the files."""
    strengths: dict[str, float | None] = dict(request.concepts) or {request.negative: request.strength}
    stored = {
        name: value for name, value in asdict(request).items() if name not in ("prompt", "concepts", "image", "mask")
    }
    return stored | {
        "negative": tuple(text for text in strengths if text),
        "strength": tuple(value for value in strengths.values() if value is not None),
    }


def overrides_settings(given: Given, record: PictureRecord) -> bool:
    """Naming the picture's own files or method is no override."""
    names = PictureSettings.model_fields.keys() & given.keys() - {"method", "image", "mask"}
    new_mask = given["mask"] and given["mask"].name != record.mask
    return bool(new_mask) or is_other_method(given, record.method) or any(is_given(given[name]) for name in names)


def stored_layout(record: PictureRecord, given: Given) -> Given:
    if record.layout == "heatmap":
        return {"heatmap": True}
    if record.layout == "compare":
        return {"layout": "compare"}
    if record.strengths and not given["strength"]:
        strengths = sweep_for(given["method"]) if is_other_method(given, record.method) else record.strengths
        return {"layout": "sweep", "strengths": strengths}
    return {}


def say_what_differs(record: PictureRecord, given: Given, preset: Preset) -> None:
    said = differences(record, hashed_record(*resolve(given["model"], take_load_options(dict(given)))), preset)
    if given["image"] and record.image_hash not in (None, file_hash(given["image"])):
        said.append(f"{given['image']} is not the picture that it started from.")
    for sentence in said:
        log.warning(sentence)


def from_picture(picture: Path, given: Given, own_layout: bool) -> tuple[Given, Given]:
    """The options with the picture's filled in, and more arguments for `run`.

    `given` has the prompt too. With `own_layout`, the user has said what kind of picture to make.
    """
    with within(None, "--from"):
        record = read_settings(picture)
        request, mask = request_of(record, method_chosen=given["method"] is not None), mask_of(record)
    how = {} if own_layout else stored_layout(record, given)
    if not (own_layout or overrides_settings(given, record)):
        how["original"] = picture
    elif record.tries and not record.is_guided:  # on that seed, verifying needed no guidance
        request = without_strengths(request)
    if given["prompt"] is None:  # its negations were moved when it was drawn, or were meant to stay
        given = given | {"prompt": record.prompt, "literal": True}
    given, preset = with_stored_model(given, record, picture)
    request = following(request, given, preset)
    given = filled(given, as_options(request))
    for field, name in (("image", request.image), ("mask", None if mask else request.mask)):
        if name and not given[field]:
            given[field] = needed(name, picture, field)
    say_what_differs(record, given, preset)
    return given, how | {"mask": mask if request.mask else None}
