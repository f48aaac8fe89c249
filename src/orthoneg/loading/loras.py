"""Adds LoRA files to a pipeline, whole or not at all."""

import re
from collections.abc import Container, Sequence
from pathlib import Path
from typing import Any

from ..errors import OrthonegError
from ..hosts.diffusers.pipeline import PipelineView
from .checkpoint import read_safetensors
from .options import Lora
from .weights import Mismatch, Weights, reading

LAYER = re.compile(r"(\w+)\.(?:text_model\.)?(.+)\.lora_[AB]\.")
PEFT = re.compile(r"\.lora_[AB]\.")
MATRIX = re.compile(r"[._]lora(?:_linear_layer)?[._](down|up)\.")  # kohya's names, and diffusers' older ones
ANIMA_PART = re.compile(  # of a layer's name. kohya joins them with underscores.
    r"adaln_modulation(?:_self_attn|_cross_attn|_mlp)?|llm_adapter|final_layer|linear_\d"
    r"|[^_]+(?:_(?:attn|proj|embedder)(?![^_]))?"
)
DROPPED = re.compile(r"^lora_te3_|dora_scale$")  # diffusers' converters leave out T5's layers and DoRA's magnitudes
CANNOT = "diffusers cannot apply these."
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


def without_alphas(stored: Weights) -> Weights:
    """Each goes into its layer's second matrix. diffusers misplaces them in a text encoder, and has none for Anima."""
    weights = dict(stored)
    for key, weight in stored.items():
        layer, found, _ = key.replace(".lora_B.", ".lora_up.").partition(".lora_up.")
        if found and (alpha := weights.pop(f"{layer}.alpha", None)) is not None:
            weights[key] = weight.float() * (alpha.item() / weight.shape[1])
    return weights


def with_peft_matrices(key: str) -> str:
    return MATRIX.sub(lambda found: ".lora_A." if found[1] == "down" else ".lora_B.", key)


def for_sdxl(pipe: Any, stored: Weights) -> Weights:
    """With peft's names. What diffusers' converter does not know, or drops, keeps its own."""
    stored = without_alphas(stored)
    matrices = {key: weight for key, weight in stored.items() if PEFT.search(with_peft_matrices(key))}
    weights = {}
    for key, weight in pipe.lora_state_dict(matrices, unet_config=pipe.unet.config)[0].items():
        key = with_peft_matrices(key).replace(".processor.", ".").replace(".to_out.lora", ".to_out.0.lora")
        weights[re.sub(r"self_attn\.to_(\w+)(\.0)?", r"self_attn.\1_proj", key)] = weight
    taken = set(map(id, weights.values()))
    return weights | {key: weight for key, weight in stored.items() if id(weight) not in taken}


def for_anima(pipe: Any, stored: Weights) -> Weights:
    weights = {}
    for key, weight in without_alphas(stored).items():
        layer, _, leaf = key.partition(".")
        if layer.startswith("lora_unet_"):
            key = ".".join(["diffusion_model", *ANIMA_PART.findall(layer.removeprefix("lora_unet_")), leaf])
        weights[with_peft_matrices(key)] = weight
    return dict(pipe.lora_state_dict(weights))


CONVERTERS = {"sdxl": for_sdxl, "anima": for_anima}


def adapter_names(count: int) -> list[str]:
    return [f"lora_{index}" for index in range(count)]


def add_loras(pipe: Any, loras: Sequence[Lora]) -> None:
    names, view = adapter_names(len(loras)), PipelineView(pipe)
    for name, (file, _) in zip(names, loras, strict=True):
        folder, given = str(Path(file).parent), {"weight_name": Path(file).name}
        stored, _ = read_safetensors(Path(file), "lora")
        Mismatch(unused=list(filter(DROPPED.search, stored))).refuse(file, "lora", CANNOT)
        with reading(file, "lora"):
            if convert := CONVERTERS.get(view.family.key):
                converted, weights = stored, convert(pipe, stored)
                Mismatch(unused=[key for key in weights if not LAYER.match(key)]).refuse(file, "lora", CANNOT)
            else:
                converted = pipe.lora_state_dict(folder, **given)
                weights = completed(converted, stored, dict(view.model.named_modules()))
            if weights.keys() == converted.keys():  # the file's header may hold its alphas
                pipe.load_lora_weights(folder, **given, adapter_name=name)
            else:
                pipe.load_lora_weights(dict(weights), adapter_name=name)
        adapted = [component for component, found in pipe.get_list_adapters().items() if name in found]
        if not adapted:
            raise OrthonegError(f"{file} has no LoRA weights for this model", "lora")
        layers = {
            (component, path.removeprefix("text_model."))
            for component in adapted
            for path, layer in getattr(pipe, component).named_modules()
            if name in getattr(layer, "lora_A", ())
        }
        unused = [
            key
            for key in weights
            if key.partition(".")[0] not in adapted or ((found := LAYER.match(key)) and found.groups() not in layers)
        ]
        Mismatch(unused=unused).refuse(file, "lora", "It may be for another model, or for another size of this one.")
    pipe.set_adapters(names, [scale for _, scale in loras])
