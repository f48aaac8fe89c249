"""Gets around the layers of a model without block patches. That depends on their arguments, which are checked."""

import inspect
from functools import partial
from typing import TYPE_CHECKING, Any

from torch import Tensor

from ...engine.patches import Inputs, Patches
from ...errors import OrthonegError
from ...families.base import Family

if TYPE_CHECKING:
    from .blocks import Around

ARGUMENTS = ["x", "x_mask", "freqs_cis"]


def check_layers(family: Family, network: Any, name: str) -> None:
    layers = getattr(network, name, None)
    names = list(inspect.signature(type(layers[0]).forward).parameters)[1:] if layers else []
    multiple = getattr(network, "pad_tokens_multiple", None) or 1
    if names[:3] != ARGUMENTS or "transformer_options" not in names or multiple != family.multiple:
        raise OrthonegError(f"this ComfyUI builds {family.name} in a way that orthoneg does not know yet. Update it.")


def around_layers(layers: Any, options: Inputs, around: "Around", patches: Patches) -> None:
    def layer_call(forward: Any, x: Tensor, mask: Any, positions: Tensor, *args: Any, **kwargs: Any) -> Any:
        def block(given: Inputs) -> Inputs:
            own = kwargs | {"transformer_options": given["transformer_options"]}
            return {"img": forward(given["img"], mask, given["pe"].movedim(2, 1), *args, **own)}

        own_options = kwargs.get("transformer_options", options)
        output = around(block, {"img": x, "pe": positions.movedim(1, 2), "transformer_options": own_options})
        around.next_block()
        return output["img"]

    for layer in layers:
        patches.shadow(layer, "forward", partial(layer_call, layer.forward))
