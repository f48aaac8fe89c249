"""ComfyUI's attention functions: their names, and the forms of their tensors."""

from typing import Any

from torch import Tensor

from ...engine.patches import Inputs
from ...guidance.backends import FLASH_ATTN, SAGE, XFORMERS
from ...guidance.kernels import Backend

OVERRIDE = "optimized_attention_override"
BACKENDS = {"3_sage": None, "sage3": None, "sage": SAGE, "flash": FLASH_ATTN, "xformers": XFORMERS}
TORCH = ("attention_pytorch", "attention_basic", "attention_split", "attention_sub_quad")


def backend_of(function: Any) -> Backend | None:
    """By the name of one of ComfyUI's attention functions, or of another node's."""
    name = getattr(function, "__name__", type(function).__name__)
    known = next((backend for word, backend in BACKENDS.items() if word in name.lower()), None)
    return None if name in TORCH else known or Backend(name)


def by_head(x: Tensor, heads: int, options: Inputs) -> Tensor:
    """(batch, heads, tokens, features)."""
    return x if options.get("skip_reshape") else x.reshape(*x.shape[:2], heads, -1).transpose(1, 2)


def token_axes(options: Inputs) -> tuple[int, int]:
    """Of the inputs, and of the output."""
    return 2 if options.get("skip_reshape") else 1, 2 if options.get("skip_output_reshape") else 1
