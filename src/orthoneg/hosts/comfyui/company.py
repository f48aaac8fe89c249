"""Whether other nodes are at work inside the model."""

from typing import Any

from torch import nn

from ...engine.patches import Inputs
from .attention import OVERRIDE, backend_of


def is_alone(network: Any, options: Inputs, conds: Inputs) -> bool:
    """If not, something may count the prompt's tokens, or keep or change a block's arguments."""
    wrappers = options.get("wrappers", {})
    others = [
        *options.get("patches", {}).values(),
        *options.get("patches_replace", {}).values(),
        *wrappers.get("diffusion_model", {}).values(),
        wrappers.get("apply_model", {}).keys() - {"orthoneg"},
        conds.get("attention_mask") is not None,
        OVERRIDE in options and not getattr(backend_of(options[OVERRIDE]), "kernel", None),
    ]
    return not any(others) and not is_patched(network)


def is_patched(network: Any) -> bool:
    blocks = [block for part in network.children() if isinstance(part, nn.ModuleList) for block in part]
    return any(
        name.lstrip("_").startswith("forward") and callable(x)
        for m in (network, *blocks)
        for name, x in vars(m).items()
    )
