"""The models that the node can guide. Many others subclass these, so each is known by its exact classes."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

from torch import nn

from ...errors import OrthonegError
from . import z_image
from .blocks import Around, around_blocks
from .modulation import flux_modulators, sd3_modulators


@dataclass(frozen=True)
class Family:
    name: str
    network: str  # the class of its diffusion model
    modulators: Callable[[Any], list[tuple[nn.Module, nn.Module]]] | None = None  # where the pooled vector acts
    around: Callable[[Any, dict[str, Any], Around], AbstractContextManager[dict[str, Any]]] = around_blocks
    text_length: Callable[[Any, int], int] = lambda model, tokens: tokens
    check: Callable[[Any], None] = lambda model: None
    end_tokens: bool = False
    masks: bool = False  # a CONDITIONING's attention mask marks padding that is not attended
    image_follows_text: bool = False  # in its position
    references: tuple[str | None, ...] = ()  # ways of adding reference latents that cannot be guided


# Their single blocks are told at which token the references begin, and the negative would move that.
FIXED_PLACES = ("index_timestep_zero",)
FAMILIES = {
    "Flux": Family("FLUX.1", "Flux", flux_modulators, references=FIXED_PLACES),
    "SD3": Family("SD3.5", "OpenAISignatureMMDITWrapper", sd3_modulators, end_tokens=True),
    "Flux2": Family("FLUX.2", "Flux", references=FIXED_PLACES),
    "Chroma": Family("Chroma", "Chroma"),
    "QwenImage": Family("Qwen-Image", "QwenImageTransformer2DModel", masks=True),
    "ZImage": Family(
        "Z-Image",
        "NextDiT",
        around=z_image.around_layers,
        text_length=z_image.text_length,
        check=z_image.check,
        image_follows_text=True,
        references=(None,),
    ),
}


def network_of(model: Any) -> Any:
    return getattr(model.diffusion_model, "_orig_mod", model.diffusion_model)


def find_family(model: Any) -> Family:
    """`model` is a ComfyUI BaseModel."""
    name, network = type(model).__name__, type(network_of(model)).__name__
    if name == "Lumina2":  # Z-Image shares that class, and differs in its configuration's
        name = type(model.model_config).__name__
    family = FAMILIES.get(name)
    if family is None or family.network != network:
        known = ", ".join(family.name for family in FAMILIES.values())
        raise OrthonegError(f"cannot guide {name} ({network}). This node knows {known}.")
    family.check(network_of(model))
    try:
        if family.modulators:
            family.modulators(network_of(model))
    except AttributeError as error:
        raise OrthonegError(f"cannot guide this {name}: it is not built like {family.name} ({error})") from error
    return family
