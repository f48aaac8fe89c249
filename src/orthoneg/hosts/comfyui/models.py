"""Finds a ComfyUI model's family."""

from typing import Any

from ...engine.patches import unwrapped
from ...errors import OrthonegError
from ...families import FAMILIES
from ...families.base import ComfyUIAdapter, Family
from .layers import check_layers


def find_family(model: Any) -> tuple[Family, ComfyUIAdapter]:
    """`model` is a ComfyUI BaseModel."""
    known, network = [(f, f.comfyui) for f in FAMILIES.values() if f.comfyui], unwrapped(model.diffusion_model)
    name, config, kind = (type(part).__name__ for part in (model, model.model_config, network))
    for family, adapter in known:
        if (adapter.model, adapter.config or config, adapter.network) == (name, config, kind):
            if adapter.layers:
                check_layers(family, network, adapter.layers)
            try:
                if adapter.modulators:
                    adapter.modulators(network)
                    getattr(network, adapter.pooled_embedder)
            except AttributeError as error:
                raise OrthonegError(
                    f"cannot guide this {name}: it is not built like {family.name} ({error})"
                ) from error
            return family, adapter
    raise OrthonegError(f"cannot guide {name} ({kind}). This node knows {', '.join(f.name for f, _ in known)}.")
