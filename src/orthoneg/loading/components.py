"""Loads a pipeline's components one at a time, and leaves each in main memory."""

import re
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

import diffusers
import torch
import transformers
from accelerate import init_empty_weights
from diffusers.models.model_loading_utils import load_model_dict_into_meta
from diffusers.models.modeling_utils import no_init_weights
from diffusers.quantizers import DiffusersAutoQuantizer
from torch import nn

from .options import LoadOptions
from .placement import free_memory, release_memory
from .weights import Mismatch, Weights

WEIGHTED = ("transformer", "unet", "text_encoder", "text_conditioner", "vae")
BYTES_A_WEIGHT = {"8bit": 1.05, "4bit": 0.6}  # with the scales, and the layers that stay as they are
QUANTIZING_ROOM = 1e9  # bytes, for the layer in hand
# No pipeline runs a text encoder's head, so a file may have one or not.
HEADS = re.compile(r"(^|\.)(lm_head\.|position_ids$)")
SPARE = re.compile(r"^(text_projection|logit_scale|visual_projection|vision_model)\b")  # of a whole CLIP


@dataclass(frozen=True)
class Component:
    name: str
    kind: Any  # its class
    location: str  # a folder or a Hub id
    subfolder: str

    @property
    def library(self) -> Any:
        return transformers if issubclass(self.kind, transformers.PreTrainedModel) else diffusers

    @property
    def is_large(self) -> bool:
        return self.name not in ("vae", "text_conditioner") and "CLIP" not in self.kind.__name__

    def config(self) -> Any:
        load = self.kind.load_config if self.library is diffusers else self.kind.config_class.from_pretrained
        return load(self.location, subfolder=self.subfolder)

    def empty(self) -> Any:
        with init_empty_weights(include_buffers=False), no_init_weights():
            return (self.kind.from_config if self.library is diffusers else self.kind)(self.config())


def components_of(location: str, index: dict[str, Any]) -> dict[str, Component]:
    """Those with weights. A modular index may send each to another repository."""
    found = {}
    for name, entry in index.items():
        if isinstance(entry, list) and name.startswith(WEIGHTED):
            spec = entry[2] if len(entry) > 2 else {}
            library, kind = spec.get("type_hint") or entry[:2]
            if library in ("diffusers", "transformers"):
                subfolder, elsewhere = spec.get("subfolder") or "", spec.get("pretrained_model_name_or_path")
                here = next((x for x in (subfolder, name) if x and Path(location, x).is_dir()), None)
                home = (location, here or name) if here or not elsewhere else (elsewhere, subfolder)
                found[name] = Component(name, getattr(import_module(library), kind), *home)
    return found


@dataclass(frozen=True)
class Loader:
    options: LoadOptions
    device: torch.device
    dtype: torch.dtype

    def quantization(self, component: Component) -> tuple[Any, torch.device]:
        """Its configuration, and where to quantise: on the device only if it has room."""
        bits, cpu = self.options.quantize, torch.device("cpu")
        assert bits is not None
        four_bits = {"load_in_4bit": True, "bnb_4bit_quant_type": "nf4", "bnb_4bit_compute_dtype": self.dtype}
        eight_bits: dict[str, Any] = {"load_in_8bit": True}
        if component.library is diffusers:  # Anima gives this layer more dimensions than an 8-bit one takes
            eight_bits["llm_int8_skip_modules"] = ["patch_embed"]
        config = component.library.BitsAndBytesConfig(**eight_bits if bits == "8bit" else four_bits)
        size, free = component.empty().num_parameters() * BYTES_A_WEIGHT[bits], free_memory(self.device)
        return config, self.device if free is None or size + QUANTIZING_ROOM <= free else cpu

    def pretrained(self, component: Component, folder: str | None, **given: Any) -> tuple[nn.Module, Mismatch]:
        quantize, dtype = self.options.quantize and component.is_large, self.dtype
        if quantize and component.library is transformers:
            config, where = self.quantization(component)
            given |= {"quantization_config": config, "device_map": {"": where}}
        elif quantize and dtype == torch.float16 and component.name != "unet":
            dtype = torch.bfloat16  # as they are published, so that they stay on the disk until each is quantised
        model, found = component.kind.from_pretrained(folder, dtype=dtype, output_loading_info=True, **given)
        missing, unused = (
            [x for x in found[f"{kind}_keys"] if not HEADS.search(x)] for kind in ("missing", "unexpected")
        )
        mismatch = Mismatch(missing, [name for name in unused if not SPARE.match(name)])
        if missing:
            return model, mismatch
        later = quantize and component.library is diffusers and not hasattr(model, "hf_quantizer")
        return self.quantized(component, model.state_dict()) if later else parked(model), mismatch

    def quantized(self, component: Component, weights: Weights) -> nn.Module:
        """diffusers' own loaders would insist on a GPU, and take a single file for quantised already."""
        model, wide = component.empty(), component.kind._keep_in_fp32_modules or []
        config, where = self.quantization(component)
        model.hf_quantizer = quantizer = DiffusersAutoQuantizer.from_config(config, pre_quantized=False)
        quantizer.preprocess_model(model, device_map=None, keep_in_fp32_modules=wide)
        how = {"hf_quantizer": quantizer, "keep_in_fp32_modules": wide, "device_map": {"": where}}
        load_model_dict_into_meta(model, weights, self.dtype, **how)
        quantizer.postprocess_model(model)
        return parked(model.eval())


def parked(model: Any) -> nn.Module:
    """Quantised weights are loaded onto the device, where the next component will need the room."""
    if not all(weight.is_cpu for weight in model.parameters()):
        model.to("cpu")
        release_memory()
    for layer in model.modules():  # the fast 4-bit kernel for CPUs fails unless both sides are multiples of 64
        if hasattr(layer, "support_avx512bf16_for_cpu") and (layer.in_features % 64 or layer.out_features % 64):
            layer.support_avx512bf16_for_cpu = False
    return model
