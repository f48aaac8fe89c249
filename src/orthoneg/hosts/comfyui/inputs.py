"""Inputs that several nodes have, as ComfyUI declares them."""

from typing import Any

CATEGORY = "advanced/guidance"

Input = tuple[Any, dict[str, Any]]


def number(default: float, low: float, high: float, step: float, tooltip: str) -> Input:
    return "FLOAT", {"default": default, "min": low, "max": high, "step": step, "tooltip": tooltip}


def text(tooltip: str, default: str = "", **options: Any) -> Input:
    return "STRING", {"default": default, "tooltip": tooltip, **options}


END_PERCENT = number(1.0, 0.0, 1.0, 0.001, "Where in the sampling the guidance ends.")
EXACT: Input = "BOOLEAN", {"default": False, "tooltip": "Compute all of the texts' padding. Slower."}
