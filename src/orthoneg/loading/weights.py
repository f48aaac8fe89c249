"""Weights from elsewhere than a model's own folder: single files, LoRAs, and quantised forms."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

import diffusers
import torch
from diffusers.loaders.single_file_utils import fetch_diffusers_config, load_single_file_checkpoint

from ..errors import OrthonegError, first_line, require
from .options import LoadOptions, Lora
from .presets import PRESETS
from .sources import INDEXES, Source, read_json


@contextmanager
def reading(what: object, option: str) -> Iterator[None]:
    """Loaders raise every kind of exception for a damaged or mismatched file."""
    try:
        yield
    except (OrthonegError, torch.OutOfMemoryError):
        raise
    except Exception as error:
        raise OrthonegError(f"cannot load {what}: {first_line(error)}", option) from error


def quantization(bits: str, dtype: torch.dtype) -> dict[str, Any]:
    """Arguments of a BitsAndBytesConfig."""
    require("bitsandbytes", "--quantize")
    if bits == "8bit":
        return {"load_in_8bit": True}
    return {"load_in_4bit": True, "bnb_4bit_quant_type": "nf4", "bnb_4bit_compute_dtype": dtype}


@contextmanager
def quantizing(bits: str | None, device: torch.device) -> Iterator[dict[str, str]]:
    """Yields more arguments for a loader. bitsandbytes runs on a CPU, but diffusers still asks for a GPU."""
    on_cpu = bits is not None and device.type == "cpu"
    with ExitStack() as stack:
        if on_cpu:
            for name in ("BnB4BitDiffusersQuantizer", "BnB8BitDiffusersQuantizer"):
                stack.enter_context(patch(f"diffusers.quantizers.bitsandbytes.{name}.validate_environment"))
        yield {"device_map": "cpu"} if on_cpu else {}


def allow_any_width(models: Iterable[Any]) -> None:
    """The fast 4-bit kernel for CPUs fails on a layer whose sides are not multiples of 64."""
    for layer in (layer for model in models for layer in model.modules()):
        if hasattr(layer, "support_avx512bf16_for_cpu") and (layer.in_features % 64 or layer.out_features % 64):
            layer.support_avx512bf16_for_cpu = False


def large_parts(source: Source) -> list[str]:
    """The transformer and the text encoders, but for the small CLIPs."""
    index = read_json(source.location, *INDEXES)
    encoders = [name for name, kind in index.items() if name.startswith("text_encoder") and isinstance(kind, list)]
    return ["transformer", *(name for name in encoders if "CLIP" not in str(index[name]))]


def base_of(file: Path) -> str:
    """The Hub id of the model that a transformer file belongs to, by the names of its weights."""
    if file.suffix == ".gguf":
        require("gguf", "--transformer")
    with reading(file, "--transformer"):
        repo: str = fetch_diffusers_config(load_single_file_checkpoint(str(file)))["pretrained_model_name_or_path"]
    if repo not in {preset.source for preset in PRESETS.values()}:
        advice = f"give it as --transformer, and name the model with --model, such as {next(iter(PRESETS))}"
        raise OrthonegError(f"cannot tell which model {file.name} belongs to; {advice}", "--model")
    return repo


def load_transformer(source: Source, options: LoadOptions, dtype: torch.dtype) -> Any:
    config = None
    if options.is_gguf:
        require("gguf", "--transformer")
        config = diffusers.GGUFQuantizationConfig(compute_dtype=dtype)
    elif options.quantize:
        config = diffusers.BitsAndBytesConfig(**quantization(options.quantize, dtype))
    own = read_json(source.location, "transformer/config.json")
    with reading(f"{options.transformer} as the transformer of {source.location}", "--transformer"):
        return getattr(diffusers, own["_class_name"]).from_single_file(
            str(options.transformer),
            config=source.location,
            subfolder="transformer",
            dtype=dtype,
            quantization_config=config,
        )


def add_loras(pipe: Any, loras: Sequence[Lora]) -> None:
    names = [f"lora_{index}" for index in range(len(loras))]
    for name, (file, _) in zip(names, loras, strict=True):
        with reading(file, "--lora"):
            pipe.load_lora_weights(str(Path(file).parent), weight_name=Path(file).name, adapter_name=name)
        if not any(name in found for found in pipe.get_list_adapters().values()):
            raise OrthonegError(f"{file} has no LoRA weights for this model", "--lora")
    pipe.set_adapters(names, [scale for _, scale in loras])
