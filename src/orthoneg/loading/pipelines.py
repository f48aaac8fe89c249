"""Loads a stock pipeline by name."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import diffusers
import torch
import transformers

from ..errors import OrthonegError, require
from ..families import DEFAULT_PRESET
from ..families.base import Preset
from ..hosts.diffusers.calls import Defaults, subclass
from ..hosts.diffusers.compiling import compile_blocks
from ..hosts.diffusers.pipeline import PipelineView
from ..notices import without_notices
from ..storage.hashes import file_hash, sampled_hash
from ..storage.records import HashedModel, LoraRecord, ModelRecord
from .checkpoint import open_checkpoint, read_safetensors
from .components import WEIGHTED, Component, Loader, components_of
from .identify import identify
from .loras import add_loras
from .options import SINGLE_FILES, LoadOptions
from .placement import SMALL, check_offload, choose_device, choose_dtype, place
from .single_file import fitted, load_checkpoint
from .sources import INDEXES, Source, announce, find_source, published_file, reaching, read_json
from .weights import reading

log = logging.getLogger("orthoneg")


@dataclass
class Model:
    pipe: Any
    preset: Preset
    record: HashedModel  # with file names, but no paths
    offload: str
    quiet: bool  # no progress bar
    heading: str = ""  # of the progress bar
    doing: str = ""

    def show_progress(self, doing: str) -> None:
        self.doing = self.heading + doing
        self.pipe.set_progress_bar_config(desc=self.doing, disable=self.quiet)


@without_notices()
def load(name: str = DEFAULT_PRESET, **options: Any) -> Any:
    """Return a diffusers pipeline on the best device, whose calls default to the model's own steps and guidance.

    Args:
        name: A preset such as "flux-schnell" or "demo", a Hub id, a folder, or a single file.
        options: `device`, `dtype`, `offload`, `quantize`, `loras` (pairs of file and scale), `transformer`,
            `img2img` and `compile`, as the command takes them.
    """
    if isinstance(options.get("dtype"), torch.dtype):
        options["dtype"] = str(options["dtype"]).removeprefix("torch.")
    model = open_model(*resolve(str(name), LoadOptions(**options)))
    pipe, preset = model.pipe, model.preset  # base and Turbo share a class, and so its defaults
    sampling = preset.sampling(preset.steps, preset.guidance)
    defaults = Defaults(sampling, preset.family.diffusers.blank_negative, model.record)
    pipe.__class__ = subclass(type(pipe), defaults)
    return pipe


def resolve(name: str | None, options: LoadOptions) -> tuple[Source, LoadOptions]:
    """Find the model, and refuse the files that it cannot take. Downloads only configuration."""
    if name is not None and (Path(name).suffix.lower() in SINGLE_FILES or Path(name).expanduser().is_file()):
        if options.transformer is not None:
            raise OrthonegError("with `transformer`, this names the rest of the model and cannot be a file", "model")
        if not (file := Path(name).expanduser()).is_file():
            raise OrthonegError(f"there is no file {name}", "model")
        options, name = replace(options, transformer=file), None
    for file, _ in options.loras:
        require("peft", "lora")
        read_safetensors(Path(file), "lora")
    if options.quantize:
        require("bitsandbytes", "quantize")
    checkpoint = open_checkpoint(Path(options.transformer)) if options.transformer else None
    if name is None:
        name = identify(checkpoint.file, checkpoint.shapes()) if checkpoint else DEFAULT_PRESET
    source = find_source(name)
    if options.img2img and source.preset.img2img is None:
        raise OrthonegError(f"diffusers has no image-to-image pipeline for {name} that can be guided", "image")
    if options.loras and not hasattr(getattr(diffusers, source.preset.pipeline), "load_lora_weights"):
        raise OrthonegError(f"diffusers loads no LoRA into a {source.preset.pipeline}", "lora")
    check_offload(source.preset.family.diffusers.modular, options.offload)
    if checkpoint:
        with reading(f"{checkpoint.file} as the {source.denoiser} of {source.location}", "transformer"):
            fitted(checkpoint, components(source)[source.denoiser])
    return source, options


def components(source: Source) -> dict[str, Component]:
    modular = source.preset.family.diffusers.modular
    index = read_json(source.home, *INDEXES[:: -1 if modular else 1])
    if "Processor" in str([entry for name, entry in index.items() if name in ("processor", "tokenizer")]):
        require("torchvision", "model")
    with reading(source.location, "model"):
        return components_of(source.home, index)


def device_and_dtype(source: Source, options: LoadOptions) -> tuple[torch.device, torch.dtype]:
    device = choose_device(options.device, tiny=source.preset.demo)
    if options.dtype:
        return device, getattr(torch, options.dtype)
    return device, choose_dtype(device, is_small(source), source.preset.family.float16)


def model_record(source: Source, options: LoadOptions, paths: bool) -> ModelRecord:
    def named(file: Path | str) -> str:
        return str(Path(file).resolve()) if paths else Path(file).name

    device, dtype = device_and_dtype(source, options)
    name = named(Path(source.location).resolve()) if source.is_folder else source.location
    return ModelRecord(
        model="demo" if source.preset.demo and (not paths or source.is_published) else name,
        transformer=named(options.transformer) if options.transformer else None,
        loras=[LoraRecord(file=named(file), scale=scale) for file, scale in options.loras],
        quantize=options.quantize,
        compile=options.compile,
        dtype=str(dtype).removeprefix("torch."),
        device=device.type,
    )


def hashed_record(source: Source, options: LoadOptions) -> HashedModel:
    """For a picture: with names and hashes in place of paths."""
    own = [] if source.is_published else sorted(Path(source.location, source.denoiser).glob("*.safetensors"))
    weights = [Path(options.transformer)] if options.transformer else own
    return HashedModel(
        **dict(model_record(source, options, paths=False)),
        weights_hash=sampled_hash(weights) if weights else None,
        lora_hashes=tuple(file_hash(Path(file)) for file, _ in options.loras),
    )


@contextmanager
def loading_bars(shown: bool) -> Iterator[None]:
    with ExitStack() as stack:
        for library in (diffusers.utils.logging, transformers.utils.logging):
            if not shown and library.is_progress_bar_enabled():
                library.disable_progress_bar()
                stack.callback(library.enable_progress_bar)
        yield


def open_model(source: Source, options: LoadOptions, reserve: int = 0, quiet: bool = False) -> Model:
    """`reserve` is the bytes of a judge that will need the device between pictures."""
    preset, (device, dtype) = source.preset, device_and_dtype(source, options)
    if dtype == torch.float16 and not preset.family.float16:
        log.warning("This model may overflow in float16. Without `dtype` it runs in bfloat16, on older GPUs too.")
    if preset.demo:  # diffusers loads a tokenizer's class only from a module that is imported already
        import_module("orthoneg.demo.tokenizer")
    with loading_bars(not is_small(source)):
        pipe = build(source, Loader(options, device, dtype))
    if preset.demo:
        pipe.default_sample_size = preset.side // pipe.vae_scale_factor
    if options.loras:
        add_loras(pipe, options.loras)
    offload = place(pipe, device, options.offload, reserve)
    if options.compile:
        view = PipelineView(pipe)
        compile_blocks(view, offload.startswith(("none", "model")) and not hasattr(view.model, "hf_quantizer"))
    if quiet:
        pipe.set_progress_bar_config(disable=True)
    record = hashed_record(source, options)
    log.info("Running on %s in %s. Offloading: %s.", device, record.dtype, offload)
    return Model(pipe, preset, record, offload, quiet)


def is_small(source: Source) -> bool:
    files = Path(source.location).glob("*/*")
    return source.is_folder and sum(file.stat().st_size for file in files if file.is_file()) < SMALL


def build(source: Source, loader: Loader) -> Any:
    """What a single file holds comes first, so that a fault in it costs no download."""
    own, preset, modular = loader.options.transformer, source.preset, source.preset.family.diffusers.modular
    if not own:
        announce(source)
    wanted, file = components(source), own or published_file(source)
    checkpoint = open_checkpoint(Path(file)) if file else None
    loaded = load_checkpoint(checkpoint, wanted, source.denoiser, loader) if checkpoint else {}
    if own:
        announce(source, [*loaded])
    with reading(source.location, "model"):
        folder = source.home if modular else fetch(source, loaded)
        for name, component in wanted.items():
            if name not in loaded:
                component = component if modular else replace(component, location=folder)
                where = {"subfolder": component.subfolder}
                if preset.variant and any(Path(folder, component.subfolder).glob(f"*.{preset.variant}[.-]*")):
                    where["variant"] = preset.variant
                loaded[name], mismatch = loader.pretrained(component, component.location, **where)
                # What a preset's publisher ships is the model. The embedded one passes either way.
                if not source.is_published:
                    mismatch.refuse(f"the {name} of {source.location}", "model")
        if modular:
            return build_modular(source, loaded)
        kind = getattr(diffusers, str(preset.img2img if loader.options.img2img else preset.pipeline))
        pipe = kind.from_pretrained(folder, dtype=loader.dtype, **loaded)
    name, settings = preset.scheduler or (type(pipe.scheduler).__name__, {})
    if settings := {**settings, **(checkpoint.scheduler if checkpoint else {})}:
        pipe.scheduler = getattr(diffusers, name).from_config(pipe.scheduler.config, **settings)
    return pipe


def fetch(source: Source, loaded: dict[str, Any]) -> str:
    """The model's folder, without the weights that are `loaded` already."""
    if Path(source.home).is_dir():
        return source.home
    download = partial(diffusers.DiffusionPipeline.download, source.home, **loaded)
    with reaching(source.home):
        if source.preset.variant:
            try:
                return str(download(variant=source.preset.variant, use_safetensors=True))
            except (OSError, ValueError) as error:
                if "variant" not in str(error):  # else a fine-tune has none
                    raise
        return str(download())


def build_modular(source: Source, loaded: dict[str, Any]) -> Any:
    """Without any prompt upsampler: that would write the unwanted object into the prompt."""
    kind = getattr(diffusers, source.preset.pipeline)
    blocks = kind().blocks
    blocks.sub_blocks.pop("prompt_upsampler", None)
    with reaching(source.location):
        pipe = kind(blocks, source.location)
    pipe.update_components(**loaded)
    needed = pipe.pretrained_component_names
    pipe.load_components([name for name in needed if name not in loaded and not name.startswith(WEIGHTED)])
    if missing := [name for name in needed if getattr(pipe, name) is None]:
        raise OrthonegError(f"cannot load the {' and '.join(missing)} of {source.location}; see above", "model")
    return pipe
