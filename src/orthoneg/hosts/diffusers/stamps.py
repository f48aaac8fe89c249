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
    """A modular pipeline may return the list itself."""
    found = result[0] if isinstance(result, tuple) and result else getattr(result, "images", result)
    return found if isinstance(found, list) and all(isinstance(x, Image.Image) for x in found) else []


def fresh_seed(generator: object) -> int | None:
    """The seed that gives its next numbers on any machine, if there is one."""
    if not isinstance(generator, torch.Generator) or generator.device.type != "cpu":
        return None
    seed = generator.initial_seed()
    is_fresh = torch.equal(generator.get_state(), torch.Generator().manual_seed(seed).get_state())
    return seed if is_fresh and seed < 2**63 else None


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
    given = defaults | arguments
    generator, prompt = given.get("generator") or torch.default_generator, given.get("prompt")
    generators = generator if isinstance(generator, list) else [generator]
    seeds = [fresh_seed(one) for one in generators]
    prompts = list(prompt) if isinstance(prompt, list) else [prompt]  # Z-Image rewrites its list
    result = stock(pipe, **arguments)
    pictures = pictures_in(result)
    if not pictures or stamp_of(pictures[0]):  # a layer further in has seen the same call
        return result
    view = PipelineView(pipe)
    pipeline, shared = describe(view), settings_of(view, given)
    known = (*RECORDED, *HARMLESS, view.adapter.guidance)
    others = [name for name, value in arguments.items() if name not in known and not is_empty(value)]
    for row, picture in enumerate(pictures):
        # A generator that is still fresh did not make the noise.
        seed = seeds[row] if len(seeds) == len(pictures) and fresh_seed(generators[row]) is None else None
        text = prompts[row * len(prompts) // len(pictures)]
        lacking = ["seed"] * (seed is None) + ["prompt"] * (not isinstance(text, str))
        call = shared | {"prompt": text if isinstance(text, str) else "", "seed": seed or 0, "size": picture.size}
        setattr(picture, ATTRIBUTE, Stamp(call, (*lacking, *others), pipeline, loaded))
    return result


def settings_of(view: PipelineView, given: Inputs) -> Inputs:
    image, guider = given.get("image"), getattr(view.pipe, "guider", None)
    return {
        "steps": given.get("num_inference_steps") or len(view.pipe.scheduler.timesteps),
        "guidance": getattr(guider, "guidance_scale", None)
        if view.adapter.modular
        else given.get(view.adapter.guidance),
        "text_length": given.get("max_sequence_length"),
        "image": None if image is None else getattr(image, "filename", "") or "an unnamed image",
        "denoise": None if image is None else given.get("strength"),
    }


def add_guidance(result: Any, settings: Settings, used: Inputs) -> None:
    pictures = pictures_in(result)
    for row, picture in enumerate(pictures):
        own: Inputs = {
            name: rows[row * len(rows) // len(pictures)] if (rows := used[name]) else []
            for name in ("negatives", "muted")
        }
        if stamp := stamp_of(picture):
            setattr(picture, ATTRIBUTE, replace(stamp, settings=settings, used=used | own))
