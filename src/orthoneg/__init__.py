"""Negative prompts for MM-DiT image models.

with orthoneg.suppress(pipe, "bathtub"):
    image = pipe("A bathroom").images[0]
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .errors import NoEffectWarning, OrthonegError, SettingsWarning, TruncationWarning, VerificationWarning
from .notices import without_notices

if TYPE_CHECKING:
    from .generate.saving import save
    from .generate.verifying import verify
    from .guidance.methods import NAG, NASA, VSF, Anchored, Method, Orthogonal
    from .hosts.diffusers import Embeddings, encode, suppress, wrap
    from .hosts.diffusers.heatmap import Heatmap
    from .loading.pipelines import load

__version__ = "0.2.0"
__all__ = [
    "NAG",
    "NASA",
    "VSF",
    "Anchored",
    "Embeddings",
    "Heatmap",
    "Method",
    "NoEffectWarning",
    "Orthogonal",
    "OrthonegError",
    "SettingsWarning",
    "TruncationWarning",
    "VerificationWarning",
    "encode",
    "load",
    "save",
    "suppress",
    "verify",
    "wrap",
]

# Imported on first use: torch and diffusers take seconds, and `orthoneg --help` needs neither.
_HOMES = {
    "Embeddings": ".hosts.diffusers",
    **dict.fromkeys(["Anchored", "Method", "NAG", "NASA", "Orthogonal", "VSF"], ".guidance.methods"),
    "encode": ".hosts.diffusers",
    "load": ".loading.pipelines",
    "save": ".generate.saving",
    "suppress": ".hosts.diffusers",
    "wrap": ".hosts.diffusers",
    "verify": ".generate.verifying",
    "Heatmap": ".hosts.diffusers.heatmap",
}


@without_notices()
def __getattr__(name: str) -> Any:
    if name in ("guidance", "judge"):
        return import_module(f".{name}", __name__)
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name], __name__), name)
