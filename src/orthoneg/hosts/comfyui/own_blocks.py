"""For a node that runs FLUX's blocks by code of its own, as NegPiP does, but still calls block patches.

That code may hold data for each token of the text. So the model is given blank tokens before the prompt, and the
negatives take their places in each block.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from ...engine.patches import Inputs
from ...families.base import Blocks
from .models import Block, Network
from .seam import Seam

PATCHES = {
    "double_blocks": ("double_block", Blocks(name="", text="txt", image="img", output="txt")),
    "single_blocks": ("single_block", Blocks(name="", text="img", output="img")),
}


def with_block_patches(network: Network, options: Inputs, patch: Callable[..., Inputs]) -> Inputs:
    """New transformer options. `patch` takes the block, its function and its arguments, inside any other node's."""
    replaced = options.get("patches_replace", {})
    slots = dict(replaced.get("dit", {}))

    def chained(block: Block, theirs: Any, arguments: Inputs, extra: Inputs) -> Inputs:
        ours = partial(patch, block, extra["original_block"])
        return theirs(arguments, extra | {"original_block": ours}) if theirs else ours(arguments)

    for name in PATCHES.keys() & network.lists.keys():
        kind, names = PATCHES[name]
        for index, block in enumerate(block for block in network.blocks.values() if block.names.name == name):
            slots[kind, index] = partial(chained, block._replace(names=names), slots.get((kind, index)))
    return options | {"patches_replace": replaced | {"dit": slots}}


def in_blanks(seam: Seam, count: int, block: Block, run: Callable[[Inputs], Inputs], arguments: Inputs) -> Inputs:
    name = block.names.text
    blanks, usual = arguments[name][:, :count], {name: arguments[name][:, count:], "pe": arguments["pe"][:, :, count:]}
    seam.block = block
    output = run(seam.enter(block, arguments | usual))
    seam.block = None
    output = seam.leave(block, output)
    return output | {name: torch.cat([blanks, output[name]], 1)}
