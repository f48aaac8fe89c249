"""Notes on each picture of a call how it was drawn, for `orthoneg.save`.

The note is an attribute, and not in `info`, so an edited copy has none and pictures compare as they always did.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
from PIL import Image

from ...engine.patches import Inputs
from ...families.tokens import is_blank
from ...guidance.settings import Settings
from .pipeline import PipelineView

ATTRIBUTE = "orthoneg_stamp"
RECORDED = ("num_inference_steps", "max_sequence_length", "strength", "image", "prompt", "generator", "width", "height")
HARMLESS = ("output", "output_type", "return_dict", "num_images_per_prompt", "callback_on_step_end_tensor_inputs")


@dataclass(frozen=True)
class Stamp:
    call: Inputs  # by the names in a PNG's settings
    unrecorded: tuple[str, ...]  # what else the call used
    pipeline: Inputs  # its name, precision, device and LoRAs
    loaded: Any = None  # the record of `orthoneg.load`
    settings: Settings | None = None
    used: Inputs | None = None  # `run.settings`, with this picture's row alone


def stamp_of(picture: object) -> Stamp | None:
    return getattr(picture, ATTRIBUTE, None)


def pictures_in(result: Any) -> list[Image.Image]:
    """A modular pipeline returns its state, or the list itself."""
    found = result[0] if isinstance(result, tuple) else result.get("images") if hasattr(result, "get") else result
    return found if isinstance(found, list) and all(isinstance(x, Image.Image) for x in found) else []


def fresh_seed(generator: torch.Generator | None) -> int | None:
    """The seed that gives its next numbers on any machine, if there is one."""
    if generator is None or generator.device.type != "cpu" or (seed := generator.initial_seed()) >= 2**63:
        return None
    return seed if torch.equal(generator.get_state(), torch.Generator().manual_seed(seed).get_state()) else None


def is_empty(value: object) -> bool:
    values = value if isinstance(value, list | tuple) else [value]
    return all(x is None or (isinstance(x, str) and is_blank(x)) for x in values)


def describe(view: PipelineView) -> Inputs:
    model = view.transformer
    return {
        "model": "demo" if view.is_demo else view.pipe.config.get("_name_or_path") or type(view.pipe).__name__,
        "dtype": str(model.dtype).removeprefix("torch."),
        "device": view.pipe._execution_device.type,
        "adapters": list(getattr(model, "peft_config", None) or ()),
    }


def stamped(stock: Callable[..., Any], pipe: Any, arguments: Inputs, defaults: Inputs, loaded: Any = None) -> Any:
    """Calls the pipeline. `defaults` are those of its call."""
    generator = arguments.get("generator")
    if generator is None and pipe._execution_device.type == "cpu":
        generator = torch.default_generator
    seeds = [fresh_seed(one) for one in (generator if isinstance(generator, list) else [generator])]
    result = stock(pipe, **arguments)
    pictures = pictures_in(result)
    if not pictures or stamp_of(pictures[0]):  # a layer further in has seen the same call
        return result
    view, given = PipelineView(pipe), defaults | arguments
    known, pipeline = (*RECORDED, *HARMLESS, view.adapter.guidance), describe(view)
    others = tuple(name for name, value in arguments.items() if name not in known and not is_empty(value))
    others += ("prompt",) * (given.get("prompt") is None and "prompt_embeds" not in others)
    prompts = given["prompt"] if isinstance(given.get("prompt"), list) else [given.get("prompt") or ""]
    guider = getattr(getattr(pipe, "guider", None), "guidance_scale", None)
    for row, picture in enumerate(pictures):
        seed = seeds[row] if len(seeds) == len(pictures) else None
        call = {
            "prompt": prompts[row * len(prompts) // len(pictures)],
            "seed": seed or 0,
            "steps": given.get("num_inference_steps") or len(pipe.scheduler.timesteps),
            "guidance": guider if view.adapter.modular else given.get(view.adapter.guidance),
            "text_length": given.get("max_sequence_length"),
            "image": None if given.get("image") is None else getattr(given["image"], "filename", "") or "a picture",
            "denoise": None if given.get("image") is None else given.get("strength"),
        }
        setattr(picture, ATTRIBUTE, Stamp(call, ("seed",) * (seed is None) + others, pipeline, loaded))
    return result


def add_guidance(result: Any, settings: Settings, used: Inputs) -> None:
    pictures = pictures_in(result)
    for row, picture in enumerate(pictures):
        own: Inputs = {
            name: rows[row * len(rows) // len(pictures)] if (rows := used[name]) else []
            for name in ("negatives", "muted")
        }
        if stamp := stamp_of(picture):
            setattr(picture, ATTRIBUTE, replace(stamp, settings=settings, used=used | own))
