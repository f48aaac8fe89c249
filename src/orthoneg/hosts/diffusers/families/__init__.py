"""The supported model families. A new one is a file here and a line in FAMILIES.

No file imports its model's classes, so a family that the installed diffusers lacks costs the others nothing.
"""

from typing import Any

from ....errors import OrthonegError
from ..family import Family
from .chroma import Chroma
from .flux1 import Flux1
from .flux2 import Flux2
from .flux3 import Flux3
from .krea2 import Krea2
from .qwen_image import QwenImage
from .qwen_image21 import QwenImage21
from .sd3 import SD3
from .z_image import ZImage

FAMILIES: tuple[type[Family], ...] = (Flux1, SD3, ZImage, Flux2, QwenImage, Krea2, Chroma, QwenImage21, Flux3)

REFUSED = {
    "Flux2KleinKVPipeline": "it splits each attention into several calls around cached reference tokens",
    "StableDiffusion3PAGPipeline": "its perturbed attention replaces the joint attention",
    "StableDiffusion3PAGImg2ImgPipeline": "its perturbed attention replaces the joint attention",
    "ZImageOmniPipeline": "its text is interleaved with the condition images",
}


def family_named(pipeline: str) -> type[Family] | None:
    if pipeline in REFUSED:
        raise OrthonegError(f"cannot guide {pipeline}: {REFUSED[pipeline]}")
    return next((family for family in FAMILIES if pipeline in family.pipelines), None)


def unsupported(pipeline: str) -> OrthonegError:
    names = ", ".join(family.name for family in FAMILIES)
    return OrthonegError(f"cannot guide {pipeline}: it is not among the supported diffusers pipelines for {names}")


def find_family(pipe: Any) -> Family:
    for kind in type(pipe).__mro__:
        if family := family_named(kind.__name__):
            return family(pipe)
    raise unsupported(type(pipe).__name__)
