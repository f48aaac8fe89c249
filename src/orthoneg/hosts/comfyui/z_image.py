"""Z-Image has no block patches, so this file uses its internals: `layers`, their arguments, and the padding rule."""

import inspect
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from torch import Tensor

from ...errors import OrthonegError
from ..patching import shadowed
from .blocks import Arguments, Around

ARGUMENTS = ["x", "x_mask", "freqs_cis"]


def check(model: Any) -> None:
    layers = getattr(model, "layers", None)
    names = list(inspect.signature(type(layers[0]).forward).parameters)[1:] if layers else []
    if names[:3] != ARGUMENTS or "transformer_options" not in names or not getattr(model, "pad_tokens_multiple", None):
        raise OrthonegError("this ComfyUI builds Z-Image in a way that orthoneg does not know yet. Update orthoneg.")


def text_length(model: Any, tokens: int) -> int:
    return tokens + -tokens % int(model.pad_tokens_multiple)


@contextmanager
def around_layers(model: Any, options: dict[str, Any], around: Around) -> Iterator[dict[str, Any]]:
    def layer_call(forward: Any, x: Tensor, mask: Any, positions: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        def block(given: Arguments) -> Arguments:
            own = kwargs | {"transformer_options": given["transformer_options"]}
            return {"img": forward(given["img"], mask, given["pe"].movedim(2, 1), *args, **own)}

        own_options = kwargs.get("transformer_options", options)
        output = around(block, {"img": x, "pe": positions.movedim(1, 2), "transformer_options": own_options})
        around.next_block()
        return output["img"]

    with ExitStack() as stack:
        for layer in model.layers:
            stack.enter_context(shadowed(layer, "forward", partial(layer_call, layer.forward)))
        yield options
