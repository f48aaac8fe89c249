"""Gets between a model and its joint blocks, through ComfyUI's public block patches where it has them."""

from collections.abc import Callable
from functools import partial
from typing import Any, Protocol

from ...engine.patches import Inputs, Patches
from ...families.base import ComfyUIAdapter
from .layers import around_layers

Block = Callable[[Inputs], Inputs]  # "img", "txt" (unless "img" is the whole sequence), "vec", "pe", and options

SLOTS = [(kind, index) for kind in ("double_block", "single_block") for index in range(128)]  # more than any model has


class Around(Protocol):
    def __call__(self, block: Block, arguments: Inputs) -> Inputs:
        """Run `block` as you see fit."""

    def next_block(self) -> None:
        """Another node's patch may run one block several times, or not at all. This marks where it is done."""


def around_blocks(adapter: ComfyUIAdapter, network: Any, options: Inputs, around: Around, patches: Patches) -> Inputs:
    """Returns new transformer options. Ours goes inside any other node's patch, which so sees the usual shapes."""
    if adapter.layers:
        around_layers(getattr(network, adapter.layers), options, around, patches)
        return options

    def patch(theirs: Callable[..., Inputs] | None, arguments: Inputs, extra: Inputs) -> Inputs:
        ours = partial(around, extra["original_block"])
        output = theirs(arguments, extra | {"original_block": ours}) if theirs else ours(arguments)
        around.next_block()
        return output

    replaced = options.get("patches_replace", {})
    slots = replaced.get("dit", {})
    return options | {"patches_replace": replaced | {"dit": slots | {x: partial(patch, slots.get(x)) for x in SLOTS}}}
