"""Compiles a pipeline's repeated blocks."""

from typing import Any

from .families import find_family


def compile_blocks(pipe: Any, whole_graphs: bool = True, **options: Any) -> None:
    """Blocks of one class share their code, guided or not. Offloading and quantised layers need graph breaks."""
    for block in find_family(pipe).joint_blocks():
        block.compile(fullgraph=whole_graphs, **options)
