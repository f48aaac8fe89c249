"""Gets between a model and its joint blocks, through ComfyUI's public block patches."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, Protocol

Arguments = dict[str, Any]  # "img", "txt" (unless "img" is the whole sequence), "vec", "pe", "transformer_options"
Block = Callable[[Arguments], Arguments]

SLOTS = [(kind, index) for kind in ("double_block", "single_block") for index in range(128)]  # more than any model has


class Around(Protocol):
    def __call__(self, block: Block, arguments: Arguments) -> Arguments:
        """Run `block` as you see fit."""

    def next_block(self) -> None:
        """Another node's patch may run one block several times, or not at all. This marks where it is done."""


@contextmanager
def around_blocks(model: Any, options: dict[str, Any], around: Around) -> Iterator[dict[str, Any]]:
    """Yields new transformer options. Ours goes inside any other node's patch, which so sees the usual shapes."""
    replaced = options.get("patches_replace", {})

    def patch(theirs: Callable[..., Arguments] | None, arguments: Arguments, extra: dict[str, Any]) -> Arguments:
        ours = partial(around, extra["original_block"])
        output = theirs(arguments, extra | {"original_block": ours}) if theirs else ours(arguments)
        around.next_block()
        return output

    slots = replaced.get("dit", {})
    patches = slots | {slot: partial(patch, slots.get(slot)) for slot in SLOTS}
    yield options | {"patches_replace": replaced | {"dit": patches}}
