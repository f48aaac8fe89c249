"""Compiles a pipeline's repeated blocks."""

from typing import Any

from .family import Family


def compile_blocks(family: Family, whole_graphs: bool = True, **options: Any) -> None:
    """Blocks of one class share their code, guided or not. Offloading and quantised layers need graph breaks."""
    for block in family.joint_blocks():
        block.compile(fullgraph=whole_graphs, **options)
