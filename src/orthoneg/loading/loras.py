"""Adds LoRA files to a pipeline, whole or not at all."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..errors import OrthonegError
from .options import Lora
from .weights import Mismatch, reading

LAYER = re.compile(r"transformer\.(.+)\.lora_[AB]\.")


def add_loras(pipe: Any, loras: Sequence[Lora]) -> None:
    names = [f"lora_{index}" for index in range(len(loras))]
    for name, (file, _) in zip(names, loras, strict=True):
        folder, given = str(Path(file).parent), {"weight_name": Path(file).name}
        with reading(file, "lora"):
            weights = pipe.lora_state_dict(folder, **given)
            pipe.load_lora_weights(folder, **given, adapter_name=name)
        adapted = [component for component, found in pipe.get_list_adapters().items() if name in found]
        if not adapted:
            raise OrthonegError(f"{file} has no LoRA weights for this model", "lora")
        layers = {path for path, layer in pipe.transformer.named_modules() if name in getattr(layer, "lora_A", ())}
        unused = [
            key
            for key in weights
            if key.partition(".")[0] not in adapted or ((found := LAYER.match(key)) and found[1] not in layers)
        ]
        Mismatch(unused=unused).refuse(file, "lora", "It may be for another model, or for another size of this one.")
    pipe.set_adapters(names, [scale for _, scale in loras])
