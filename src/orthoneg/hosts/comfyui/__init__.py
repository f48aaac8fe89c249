"""Guidance as ComfyUI nodes. They import nothing of diffusers', and ComfyUI's own modules only when they run."""

from .node import OrthogonalNegativeGuidance
from .previews import OrthonegMap, OrthonegSweep
from .text_node import OrthonegNegativePrompt

NODES = {
    OrthonegNegativePrompt: "Negative Prompt (orthoneg)",
    OrthonegSweep: "Strength Sweep (orthoneg)",
    OrthonegMap: "Negative Map (orthoneg)",
    OrthogonalNegativeGuidance: "Orthogonal Negative Guidance",
}
NODE_CLASS_MAPPINGS = {node.__name__: node for node in NODES}
NODE_DISPLAY_NAME_MAPPINGS = {node.__name__: title for node, title in NODES.items()}
