"""Guidance under torch.compile."""

from collections.abc import Iterable
from functools import cache
from types import FunctionType, MethodType
from typing import Any

from torch import nn

from ...engine.patches import Patches
from .pipeline import PipelineView


def compile_blocks(view: PipelineView, whole_graphs: bool = True, **options: Any) -> None:
    """Blocks of one class share their graphs. Offloading and quantised layers need graph breaks."""
    for block in view.blocks():
        block.compile(fullgraph=whole_graphs, **options)


@cache
def twin_of(function: Any) -> FunctionType:
    twin = FunctionType(
        function.__code__.replace(), function.__globals__, None, function.__defaults__, function.__closure__
    )
    twin.__kwdefaults__ = function.__kwdefaults__
    return twin


def keep_graphs_apart(modules: Iterable[nn.Module], patches: Patches) -> None:
    """torch allows 8 graphs for a code object, and a stock block can use 5. So guided calls get an equal one."""
    for module in modules:
        if "forward" not in vars(module):
            patches.shadow(module, "forward", MethodType(twin_of(type(module).forward), module))
