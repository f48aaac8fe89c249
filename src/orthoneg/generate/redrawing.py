"""From a PNG's settings back to a request, and what differs here.

A PNG may come from anyone, so its settings are checked as typed ones are, and it never chooses code or an address.
"""

import math
import re
from pathlib import Path

from PIL import Image

from ..errors import OrthonegError, within
from ..families.base import Preset
from ..guidance.methods import METHODS
from ..storage.pictures import KEY, PictureRecord, PictureSettings, decoded_mask, open_image
from ..storage.records import HashedModel, parsing
from .editors import MODELS
from .methods import WITHOUT_GUIDANCE
from .request import MAX_SWEEP, NUMBERS, Request, parse_number
from .sampling import VERSIONS


def shown(text: object) -> str:
    """Without the characters that would steer a terminal."""
    return "".join(filter(str.isprintable, str(text)))[:200]


def read_settings(path: Path) -> PictureRecord:
    if KEY not in (info := open_image(path, None).info):
        advice = "Use the PNG that orthoneg saved: editors, chat programs and websites remove the settings."
        raise OrthonegError(f"{path.name} has no orthoneg settings. {advice}")
    with parsing(Path(path.name)):
        record = PictureRecord.model_validate_json(info[KEY])
    with within(path.name):
        check_numbers(record)
    return record


def check_numbers(record: PictureRecord) -> None:
    numbers = [(name, value) for name, value in record if name in NUMBERS and value is not None]
    numbers += [("strength", value) for value in (*record.strengths, *dict(record.concepts).values())]
    for name, value in (*numbers, *zip(("width", "height"), record.size, strict=True)):
        parse_number(str(value), name, *NUMBERS[name])
    parse_number(str(record.denoise or 0), "denoise", float, 1)
    if len(record.strengths) > MAX_SWEEP:
        raise OrthonegError(f"a sweep has {MAX_SWEEP} strengths at most")
    if not all(math.isfinite(lora.scale) for lora in record.loras):
        raise OrthonegError("a LoRA's scale is not a number")


def request_of(record: PictureRecord, method_chosen: bool = False) -> Request:
    """With `method_chosen`, the caller will use a method that the user named."""
    name = record.method.partition("@")[0]
    built_in = name in (*METHODS, *WITHOUT_GUIDANCE, *MODELS) and re.fullmatch(r"(?!.*\.py)[\w.@=+-]+", record.method)
    if not (built_in or method_chosen):
        raise OrthonegError(
            f"the picture was drawn by {shown(record.method)}, which is not built in. A picture cannot make "
            "orthoneg run it, so choose the `method` yourself."
        )
    return Request(**{name: getattr(record, name) for name in PictureSettings.model_fields})


def mask_of(record: PictureRecord) -> Image.Image | None:
    return decoded_mask(record.mask_png) if record.mask_png else None


def differences(record: PictureRecord, model: HashedModel, preset: Preset) -> list[str]:
    """One sentence for each thing, apart from the request, that could change the picture."""

    def loras(used: HashedModel) -> str | None:
        return ", ".join(f"{lora.file} at {lora.scale:g}" for lora in used.loras) or None

    def hashes(used: HashedModel) -> dict[str, str]:
        return {lora.file: digest[:10] for lora, digest in zip(used.loras, used.lora_hashes, strict=False)}

    pairs: dict[str, tuple[object, object]] = {
        "The model": (record.model, model.model),
        "The model's file": (record.transformer, model.transformer),
        "The LoRA": (loras(record), loras(model)),
        "Quantisation": (record.quantize, model.quantize),
        "Precision": (record.dtype, model.dtype),
        "The device": (record.device or model.device, model.device),
        "Compiling": (record.compile and "on", model.compile and "on"),
    }
    if record.weights_hash and model.weights_hash:
        pairs["The hash of the model's weights"] = record.weights_hash[:10], model.weights_hash[:10]
    then, now = hashes(record), hashes(model)
    pairs |= {f"The hash of {file}": (then[file], now[file]) for file in now if file in then}
    if record.text_length:
        pairs["The text length"] = record.text_length, preset.text_length
    pairs |= {f"The version of {name}": (record.versions.get(name, here), here) for name, here in VERSIONS.items()}
    said = [
        f"{what} was {shown(was or 'none')}, and here is {shown(here or 'none')}."
        for what, (was, here) in pairs.items()
        if was != here
    ]
    if record.unrecorded:
        said.append(
            f"The settings lack these, which the picture was drawn with: {shown(', '.join(record.unrecorded))}."
        )
    return said
