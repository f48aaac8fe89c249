"""`orthoneg.save`: a picture from Python, in a PNG with the settings that the command would store."""

import os
import warnings
from dataclasses import asdict, is_dataclass
from itertools import compress
from pathlib import Path
from typing import Any

from huggingface_hub import try_to_load_from_cache
from PIL import Image

from ..errors import OrthonegError, SettingsWarning
from ..families import PRESETS, preset_named
from ..guidance.methods import METHODS, NAG, Method, name_of
from ..hosts.diffusers.stamps import Stamp, stamp_of
from ..loading.loras import adapter_names
from ..loading.sources import INDEXES, is_hub_id
from ..storage.files import check_writable, write_whole
from ..storage.pictures import PictureRecord, as_png, encoded_mask
from ..storage.records import HashedModel
from .methods import join_name
from .redrawing import check_numbers
from .sampling import VERSIONS
from .settings import grey_mask

PLAIN = {"negative": "", "method": "none", "strength": None, "start_step": None, "end_step": None, "exact": False}


def save(image: Image.Image, path: str | os.PathLike[str], *, force: bool = False) -> None:
    """Save `image` as a PNG with its settings, from which the command or the page draws it again.

    It must be as a pipeline returned it: inside `suppress`, or from `wrap` or `load`. Only `force` replaces a file.
    """
    if not (stamp := stamp_of(image)) or stamp.call["size"] != image.size:
        raise OrthonegError(
            "this picture has no settings. Pass a PIL picture just as the pipeline returned it, "
            "from a call inside suppress or of a pipeline from wrap or load."
        )
    check_writable(Path(path), force)
    model, foreign = model_of(stamp)
    guidance, encoded = guidance_of(stamp)
    fields: dict[str, Any] = stamp.call | dict(model) | guidance | {"format": 1, "versions": VERSIONS}
    fields |= {"image": fields["image"] and Path(fields["image"]).name, "layout": "single"}
    if key := preset_named(model.model):  # a pipeline's class has defaults that some of its models ignore
        fields |= {name: None for name in ("guidance", "text_length") if getattr(PRESETS[key], name) is None}
    if unrecorded := [*stamp.unrecorded, *foreign, *encoded]:
        fields["unrecorded"] = unrecorded
    write_whole(Path(path), as_png(image, record := PictureRecord.model_validate(fields)), force)
    try:
        check_numbers(record)
    except OrthonegError as error:
        warnings.warn(f"{path} is saved, but the command will not draw it again: {error}", SettingsWarning, 2)
    if unrecorded:
        seed = " For a seed, pass generator=torch.Generator().manual_seed(...), a new one for each picture."
        message = f"{path} is saved, but may not draw again, as its settings lack: {', '.join(unrecorded)}."
        warnings.warn(message + seed * ("seed" in unrecorded), SettingsWarning, stacklevel=2)


def model_of(stamp: Stamp) -> tuple[HashedModel, list[str]]:
    """And the LoRAs that orthoneg did not load, whose files it does not know."""
    now = stamp.pipeline
    model = stamp.loaded or HashedModel(
        model=public_name(now["model"]), transformer=None, loras=[], quantize=None, compile=False, dtype="", device=None
    )
    own = adapter_names(len(model.loras))
    there = [name in now["adapters"] for name in own]
    loras = {"loras": [*compress(model.loras, there)], "lora_hashes": (*compress(model.lora_hashes, there),)}
    foreign = [f"the LoRA {name}" for name in now["adapters"] if name not in own]
    dtype = model.dtype if model.quantize or model.transformer else now["dtype"]  # theirs may be that of packed weights
    return model.replace(device=now["device"], dtype=dtype, **loras), foreign


def public_name(location: str) -> str:
    """A Hub id, or else the last part of the path."""
    path = Path(location)
    if path.parent.name == "snapshots":  # in the Hub's cache
        return "/".join(path.parents[1].name.split("--")[1:])
    cached = is_hub_id(location) and any(isinstance(try_to_load_from_cache(location, x), str) for x in INDEXES)
    return location if cached or preset_named(location) else path.name or path.resolve().name


def guidance_of(stamp: Stamp) -> tuple[dict[str, Any], list[str]]:
    """And the arguments that were embeddings without their text."""
    settings, used = stamp.settings, stamp.used
    if not (settings and used and used["negatives"]):
        return PLAIN, []
    concepts = [(concept["text"] or "", concept["strength"]) for concept in used["negatives"]]
    strengths = {strength for _, strength in concepts}
    as_one = len(concepts) == 1 or (settings.method.anchors and len(strengths) == 1)  # it splits a list itself
    fields = {
        "negative": ", ".join(text for text, _ in concepts),
        "method": spelled(settings.method),
        "strength": strengths.pop() if as_one else None,
        "concepts": () if as_one else concepts,
        "start_step": used["start_step"],
        "end_step": settings.end_step,
        "exact": settings.exact,
        "keep": [text for text in used["keep"] if text],
        "muted": used["muted"],
    }
    if settings.mask is not None:
        fields |= {"mask": "stored", "mask_png": encoded_mask(grey_mask(settings.mask[0]))}
    texts = {"negative": [text for text, _ in concepts], "keep": used["keep"]}
    return fields, [name for name, given in texts.items() if not all(given)]


def spelled(method: Method) -> str:
    """As a request names it. NAG's parameters are spelled out, as the command's defaults follow the model."""
    if (name := name_of(method)) in METHODS and not isinstance(method, NAG):
        return name
    kin = next((name for name, make in METHODS.items() if type(make()) is type(method)), None)
    if not kin or not is_dataclass(method):
        return type(method).__name__
    return join_name(kin, {key: str(value) for key, value in asdict(method).items()})
