"""The model families. A new one is a file in this folder that defines FAMILY; all lists derive from those.

No file imports torch or a host at the top, so the command starts at once, and ComfyUI needs no diffusers.
"""

from importlib import import_module
from pkgutil import iter_modules

from ..errors import OrthonegError
from .base import Configs, Family, Preset

_MODULES = [import_module(f"{__name__}.{module.name}") for module in iter_modules(__path__)]
FAMILIES: dict[str, Family] = {m.FAMILY.key: m.FAMILY for m in _MODULES if hasattr(m, "FAMILY")}
PRESETS: dict[str, Preset] = {name: preset for f in FAMILIES.values() for name, preset in f.presets.items()}
DEFAULT_PRESET = "flux-schnell"


def family_of(*pipelines: str) -> Family:
    """From the names of a pipeline's class and of its bases."""
    for pipeline in pipelines:
        for family in FAMILIES.values():
            if reason := family.diffusers.refused.get(pipeline):
                raise OrthonegError(f"cannot guide {pipeline}: {reason}")
            if pipeline in family.diffusers.pipelines:
                return family
    names = ", ".join(family.name for family in FAMILIES.values())
    raise OrthonegError(f"cannot guide {pipelines[0]}: it is not among the supported diffusers pipelines for {names}")


def nearest_preset(configs: Configs) -> Preset | None:
    kin = [p for p in PRESETS.values() if configs.pipeline.get("_class_name", "") in (p.pipeline, p.img2img)]
    return next((preset for preset in [*(p for p in reversed(kin) if p.sign(configs)), *kin]), None)


def preset_named(name: str) -> str | None:
    """The key of the preset that has this key or this Hub id."""
    return next((key for key, preset in PRESETS.items() if name in (key, preset.source)), None)
