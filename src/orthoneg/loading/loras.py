"""Adds LoRA files to a pipeline, whole or not at all."""

import re
from collections.abc import Container, Sequence
from pathlib import Path
from typing import Any

from ..errors import OrthonegError
from .checkpoint import read_safetensors
from .options import Lora
from .weights import Mismatch, Weights, reading

LAYER = re.compile(r"transformer\.(.+)\.lora_[AB]\.")
DROPPED = re.compile(r"^lora_te3_|dora_scale$")  # diffusers' converters leave out T5's layers and DoRA's magnitudes
FINAL_ALPHAS = {
    "proj_out.lora_B.weight": "lora_unet_final_layer_linear.alpha",
    "norm_out.linear.lora_B.weight": "lora_unet_final_layer_adaLN_modulation_1.alpha",
}


def completed(weights: Weights, stored: Weights, layers: Container[str]) -> Weights:
    """Adds what diffusers' converters leave out: FLUX's outer layers, with their alphas, and Z-Image's attention."""
    result: Weights = {}
    for key, weight in weights.items():
        if FINAL_ALPHAS.get(key) in stored:
            weight = weight * (stored[FINAL_ALPHAS[key]].item() / weight.shape[1])
        key = f"transformer.{key}" if key.partition(".lora_")[0] in layers else key
        key = key.replace(".attention.out.", ".attention.to_out.0.")
        if ".attention.qkv." in key:
            parts = weight.chunk(3) if ".lora_B." in key else [weight] * 3
            result |= {key.replace(".qkv.", f".to_{x}."): part for x, part in zip("qkv", parts, strict=True)}
        else:
            result[key] = weight
    return result


def add_loras(pipe: Any, loras: Sequence[Lora]) -> None:
    names = [f"lora_{index}" for index in range(len(loras))]
    for name, (file, _) in zip(names, loras, strict=True):
        folder, given = str(Path(file).parent), {"weight_name": Path(file).name}
        stored, _ = read_safetensors(Path(file), "lora")
        Mismatch(unused=list(filter(DROPPED.search, stored))).refuse(file, "lora", "diffusers cannot apply these.")
        with reading(file, "lora"):
            converted = pipe.lora_state_dict(folder, **given)
            weights = completed(converted, stored, dict(pipe.transformer.named_modules()))
            if weights.keys() == converted.keys():  # the file's header may hold its alphas
                pipe.load_lora_weights(folder, **given, adapter_name=name)
            else:
                pipe.load_lora_weights(dict(weights), adapter_name=name)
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
