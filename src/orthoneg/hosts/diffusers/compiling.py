"""Guidance under torch.compile."""

from collections.abc import Iterable
from functools import cache
from types import MethodType
from typing import Any

from torch import nn

from ...engine.patches import Patches
from ...guidance.fusing import twin
from .pipeline import PipelineView


def compile_blocks(view: PipelineView, whole_graphs: bool = True, **options: Any) -> None:
    """Blocks of one class share their graphs. Offloading and quantised layers need graph breaks."""
    for block in view.blocks():
        block.compile(fullgraph=whole_graphs, **options)


twin_of = cache(twin)


def keep_graphs_apart(modules: Iterable[nn.Module], patches: Patches) -> None:
    """A stock block can use 5 of the graphs that torch allows it, so guided calls get their own."""
    for module in modules:
        if "forward" not in vars(module):
            patches.shadow(module, "forward", MethodType(twin_of(type(module).forward), module))
