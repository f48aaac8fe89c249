"""Qwen-Image 2.1's texts. Each is a prefix that never sees the picture, and may have references inside it."""

from typing import Any

import torch
from torch import Tensor

from ...engine.patches import Inputs
from ...engine.stream import Prefix
from ...engine.texts import Text
from .attention import by_head
from .models import Network
from .negative import Concept
from .priming import AsPrompt, ModelCall
from .seam import Seam


def prefix_of(context: Tensor, conds: Inputs) -> Prefix:
    length, sizes = context.shape[1], [x.shape[-2:].numel() for x in conds.get("ref_latents") or ()]
    if not sizes:
        return Prefix(length)
    places = torch.arange(length)
    slots = zip([*(conds.get("image_slots") or ()), *[length] * len(sizes)], sizes, strict=False)
    return Prefix(length + sum(sizes), places + sum(size * (places >= slot) for slot, size in slots))


def picture_position(context: Tensor, conds: Inputs) -> int:
    return context.shape[1] + sum(max(x.shape[-2:]) for x in conds.get("ref_latents") or ())


class KeyRecorder(Seam):
    def __init__(self, prefix: Prefix) -> None:
        super().__init__()
        self.prefix = prefix
        self.layers: list[Tensor] = []

    def override(self, theirs: Any, backend: Any, q: Tensor, k: Tensor, v: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        if k.shape[1] - q.shape[1] == self.prefix.length:
            text = slice(self.prefix.length) if self.prefix.text is None else self.prefix.text
            self.layers.append(torch.cat([by_head(x, args[0], kwargs)[:, :, text] for x in (k, v)]))
        return backend(q, k, v, *args, **kwargs)


def keys_and_values(network: Network, call: ModelCall, concept: Concept) -> Text:
    """Rotated so that the text ends where the prompt ends. One that was encoded beside references sees them."""
    beside = {name: concept.options.get(name) for name in ("reference_latents", "image_slots")}
    own = AsPrompt(network, call, concept, **beside if beside["image_slots"] else {})
    own.x = call.x[call.row, :, : 2 + call.x.shape[2] % 2, : 2 + call.x.shape[3] % 2]  # references are centred on it
    distance = picture_position(call.text, call.conds) - picture_position(own.context, own.conds)
    rotation = network.module.pe_embedder(call.x.new_tensor([[[distance, 0, 0]]]))
    recorder = KeyRecorder(prefix_of(own.context, own.conds))
    own.run(recorder, {"patches": {"post_input": [lambda given: given | {"pe": given["pe"] @ rotation}]}})
    return Text(torch.stack(recorder.layers).movedim(3, 0))
