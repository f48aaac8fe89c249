"""Guidance as a ComfyUI node. It imports torch, and nothing of ComfyUI's or diffusers'."""

from .node import OrthogonalNegativeGuidance

NODE_CLASS_MAPPINGS = {"OrthogonalNegativeGuidance": OrthogonalNegativeGuidance}
NODE_DISPLAY_NAME_MAPPINGS = {"OrthogonalNegativeGuidance": "Orthogonal Negative Guidance"}
