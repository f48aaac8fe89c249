"""`orthoneg generate --from`: a PNG's settings stand in for each option that is not given."""

import logging
import math
from dataclasses import asdict
from pathlib import Path
from typing import Any

from ..errors import OrthonegError, within
from ..families import PRESETS
from ..families.base import Preset
from ..generate.redrawing import differences, mask_of, read_settings, request_of, shown
from ..generate.request import Request, sweep_for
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
    presets = (name for name, preset in PRESETS.items() if record.model in (name, preset.source))
    if not (model := chosen or next(presets, None)):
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


def stored_options(request: Request, given: Given, preset: Preset) -> Given:
    """Without those that belong to something that was overridden, or that this model cannot take."""
    stored = {name: value for name, value in asdict(request).items() if name in given and name not in ("image", "mask")}
    strengths: dict[str, float | None] = dict(request.concepts) or {request.negative: request.strength}
    stored["negative"] = tuple(text for text in strengths if text)
    stored["strength"] = tuple(value for value in strengths.values() if value is not None)
    if given["steps"]:  # the window keeps its share of the schedule
        scale = given["steps"] / (request.steps or 1)
        stored["start_step"] = request.start_step and math.floor(request.start_step * scale)
        stored["end_step"] = request.end_step and math.ceil(request.end_step * scale)
    plain = not request.negative or request.method == "none" or request.strength == 0
    dropped = {
        "method": not request.negative or (request.method == "none" and given["negative"]),
        "strength": given["negative"] and (plain or request.concepts),
        "guidance": preset.guidance is None,
        "steps": preset.fixed_steps,
        "size": preset.demo,
    }
    if dropped["method"] or is_other_method(given, request.method):
        dropped |= dict.fromkeys(["strength", "start_step", "end_step"], True)
    return {name: value for name, value in stored.items() if not dropped.get(name)}


def with_stored(given: Given, record: PictureRecord, picture: Path) -> Given:
    """Says what differs here, before the model loads."""
    with within(picture.name, "--from"):
        request = request_of(record, method_chosen=given["method"] is not None)
    given, preset = with_stored_model(given, record, picture)
    given = filled(given, stored_options(request, given, preset))
    for field, name in (("image", record.image), ("mask", None if record.mask_png else record.mask)):
        if name and not given[field]:
            given[field] = needed(name, picture, field)
    said = differences(record, hashed_record(*resolve(given["model"], take_load_options(dict(given)))))
    if given["image"] and record.image_hash not in (None, file_hash(given["image"])):
        said.append(f"{given['image']} is not the picture that it started from.")
    if preset.text_length and record.text_length not in (None, preset.text_length):
        said.append(f"The text length was {record.text_length}, and here is {preset.text_length}.")
    for sentence in said:
        log.warning(sentence)
    return given


def from_picture(
    picture: Path, prompt: str | None, prompts: Path | None, given: Given, how: Given, verify: bool
) -> tuple[str, Given, Given]:
    """The prompt, the options, and how to lay the picture out."""
    with within(None, "--from"):
        record = read_settings(picture)
        how = how | {"mask": mask_of(record)}
    overrides = [prompt, prompts, *(given[name] for name in PictureSettings.model_fields if name in given)]
    if how["layout"] == "single" and not how["heatmap"] and not verify:
        how["heatmap"] = record.layout == "heatmap"
        if record.layout == "compare":
            how["layout"] = "compare"
        elif record.strengths and not given["strength"]:
            strengths = sweep_for(given["method"]) if is_other_method(given, record.method) else record.strengths
            how |= {"layout": "sweep", "strengths": strengths}
        how["original"] = None if any(map(is_given, overrides)) else picture
    if prompt is None and not prompts:  # its negations were moved when it was drawn, or were meant to stay
        prompt, given = record.prompt, given | {"literal": True}
    return prompt or "", with_stored(given, record, picture), how
