"""Loads a stock pipeline by name."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import diffusers
import torch
import transformers

from ..demo import tokenizer  # noqa: F401  diffusers loads a tokenizer class only from a module already imported
from ..errors import OrthonegError, require
from ..hosts.diffusers.compiling import compile_blocks
from ..hosts.diffusers.families import find_family
from . import weights
from .options import SINGLE_FILES, LoadOptions
from .placement import choose_device, choose_dtype, modules_of, place
from .presets import DEFAULT, Preset
from .sources import Source, announce, find_source, reaching

log = logging.getLogger("orthoneg")

SMALL = 1e9  # bytes of weights up to which a CPU runs a model in float32
MODULAR_PARTS = ["text_encoder", "tokenizer", "vae", "scheduler", "transformer"]


@dataclass
class Model:
    pipe: Any
    preset: Preset
    record: dict[str, Any]  # what a picture stores about it; file names, but no paths
    heading: str = ""  # of the progress bar
    doing: str = ""
    quiet: bool = False

    def show_progress(self, doing: str) -> None:
        self.doing = self.heading + doing
        self.pipe.set_progress_bar_config(desc=self.doing, disable=self.quiet)


def load(name: str = DEFAULT, **options: Any) -> Any:
    """Return a stock diffusers pipeline, on the best device.

    Args:
        name: A preset such as "flux-schnell" or "demo", a Hub id, a folder, or a transformer's single file.
        options: `device`, `dtype`, `offload`, `quantize`, `loras` (pairs of file and scale), `transformer`,
            `img2img` and `compile`, as the command takes them.
    """
    if isinstance(options.get("dtype"), torch.dtype):
        options["dtype"] = str(options["dtype"]).removeprefix("torch.")
    return open_model(*resolve(str(name), LoadOptions(**options))).pipe


def resolve(name: str | None, options: LoadOptions) -> tuple[Source, LoadOptions]:
    """A transformer file alone implies the rest of its model."""
    if name is not None and Path(name).suffix in SINGLE_FILES:
        if options.transformer is not None:
            raise OrthonegError("with --transformer, this names the rest of the model and cannot be a file", "--model")
        if not Path(name).is_file():
            raise OrthonegError(f"there is no file {name}", "--model")
        options = replace(options, transformer=Path(name))
        name = None
    if name is None:
        name = DEFAULT if options.transformer is None else weights.base_of(Path(options.transformer))
    source = find_source(name)
    if options.img2img and source.preset.img2img is None:
        raise OrthonegError(f"diffusers has no image-to-image pipeline for {name} that can be guided", "--image")
    return source, options


def device_and_dtype(source: Source, options: LoadOptions) -> tuple[torch.device, torch.dtype]:
    device = choose_device(options.device, tiny=source.preset.native_side is not None)
    return device, getattr(torch, options.dtype) if options.dtype else choose_dtype(device, is_small(source))


@contextmanager
def loading_bars(shown: bool) -> Iterator[None]:
    with ExitStack() as stack:
        for library in (diffusers.utils.logging, transformers.utils.logging):
            if not shown and library.is_progress_bar_enabled():
                library.disable_progress_bar()
                stack.callback(library.enable_progress_bar)
        yield


def open_model(source: Source, options: LoadOptions, reserve: int = 0) -> Model:
    """`reserve` is the bytes of a judge that will need the device between pictures."""
    preset, (device, dtype) = source.preset, device_and_dtype(source, options)
    if options.loras:
        require("peft", "--lora")
    announce(source)
    with loading_bars(not is_small(source)), weights.quantizing(options.quantize, device) as where:
        given = {"transformer": weights.load_transformer(source, options, dtype)} if options.transformer else {}
        build = build_modular if "Modular" in preset.pipeline else build_standard
        pipe = build(source, options, quantized(source, options, dtype), given, dtype=dtype, **where)
    if options.quantize == "4bit":
        weights.allow_any_width(modules_of(pipe).values())
    if preset.native_side:
        pipe.default_sample_size = preset.native_side // pipe.vae_scale_factor
    if options.loras:
        weights.add_loras(pipe, options.loras)
    offload = place(pipe, device, options.offload, reserve)
    if options.compile:
        whole = offload.startswith(("none", "model")) and not (options.quantize or options.is_gguf)
        compile_blocks(find_family(pipe), whole)

    precision = str(dtype).removeprefix("torch.")
    log.info("Running on %s in %s. Offloading: %s.", device, precision, offload)
    name = "demo" if preset.native_side else Path(source.location).resolve().name
    record = {
        "model": name if source.is_folder else source.location,
        "transformer": options.transformer and Path(options.transformer).name,
        "loras": [{"file": Path(file).name, "scale": scale} for file, scale in options.loras],
        "quantize": options.quantize,
        "compile": options.compile,
        "dtype": precision,
        "device": device.type,
    }
    return Model(pipe, preset, record)


def is_small(source: Source) -> bool:
    files = Path(source.location).glob("*/*")
    return source.is_folder and sum(file.stat().st_size for file in files if file.is_file()) < SMALL


def quantized(source: Source, options: LoadOptions, dtype: torch.dtype) -> dict[str, Any]:
    """A configuration for each component to quantise."""
    if options.quantize is None:
        return {}
    arguments = weights.quantization(options.quantize, dtype)
    return {
        name: (diffusers if name == "transformer" else transformers).BitsAndBytesConfig(**arguments)
        for name in weights.large_parts(source)
    }


def build_standard(
    source: Source, options: LoadOptions, configs: dict[str, Any], given: dict[str, Any], **how: Any
) -> Any:
    with weights.reading(source.location, "--model"):
        kind = getattr(diffusers, str(source.preset.img2img if options.img2img else source.preset.pipeline))
        config = diffusers.PipelineQuantizationConfig(quant_mapping=configs) if configs else None
        return kind.from_pretrained(fetch(source, given), quantization_config=config, **given, **how)


def fetch(source: Source, given: dict[str, Any]) -> str:
    """The model's folder."""
    if source.is_folder:
        return source.location
    with reaching(source.location):
        return str(diffusers.DiffusionPipeline.download(source.location, **given))


def build_modular(
    source: Source, options: LoadOptions, configs: dict[str, Any], given: dict[str, Any], **how: Any
) -> Any:
    """FLUX.3, without its prompt upsampler: that would write the unwanted object into the prompt."""
    with weights.reading(source.location, "--model"):
        blocks = getattr(diffusers, source.preset.pipeline)().blocks
        blocks.sub_blocks.pop("prompt_upsampler")
        with reaching(source.location):
            pipe = getattr(diffusers, source.preset.pipeline)(blocks, source.location)
        pipe.update_components(**given)
        names = [name for name in MODULAR_PARTS if name not in given]
        pipe.load_components(names, quantization_config=configs, **how)
    if missing := [name for name in MODULAR_PARTS if getattr(pipe, name) is None]:
        raise OrthonegError(f"cannot load the {' and '.join(missing)} of {source.location}; see above", "--model")
    return pipe
