"""Builds components from a single file, with diffusers' converters and the rest of the model's configuration."""

import logging
import re
from dataclasses import replace
from typing import Any

import torch
from diffusers.loaders import single_file_utils
from diffusers.loaders.single_file_model import SINGLE_FILE_LOADABLE_CLASSES
from torch import Tensor, nn

from ..errors import OrthonegError
from .checkpoint import Checkpoint
from .components import Component, Loader
from .formats import FP8, Stored
from .identify import presets_that_fit
from .weights import Mismatch, reading

log = logging.getLogger("orthoneg")

WRAPPERS = re.compile(r"^((language_|text_)?model\.)+")  # which of them a text encoder has depends on its class


class Noting(dict[str, Tensor]):
    """Lets a converter go on past a missing weight, so that all of them can be named."""

    missing: tuple[str, ...] = ()

    def pop(self, name: str, *default: Any) -> Any:
        if name not in self and not default:
            self.missing += (name,)
            default = (torch.empty(7 * 3072, device="meta"),)  # a length that every converter can split
        return super().pop(name, *default)


def fitted(checkpoint: Checkpoint, component: Component) -> Stored:
    """The file's transformer, once its names and shapes have been held against the model's. Reads no weights."""
    stored, empty = checkpoint.transformer, component.empty()
    if checkpoint.zero_cond_t and not empty.config.get("zero_cond_t"):
        message = f"{checkpoint.file.name} needs zero_cond_t: name its own `model`, such as Qwen/Qwen-Image-Edit-2511"
        raise OrthonegError(message, "transformer")
    shapes, expected = stored.shapes(), empty.state_dict()
    found, mismatch = shapes, Mismatch.between(shapes, expected)
    if mismatch:  # it is in its authors' layout, unless converting it makes matters worse
        left, convert = Noting(shapes), SINGLE_FILE_LOADABLE_CLASSES[component.kind.__name__]["checkpoint_mapping_fn"]
        try:
            converted = convert(checkpoint=left, config=empty.config)
        except (LookupError, RuntimeError, ValueError):
            converted = shapes
        else:
            converted = converted if converted is left else dict(left) | converted
        after = Mismatch(left.missing) if left.missing else Mismatch.between(converted, expected)
        if len(after) < len(mismatch):
            found, mismatch = converted, after
    fits = presets_that_fit(shapes) if mismatch else []
    advice = f"Its general shape is that of {' or '.join(fits)}." if fits else ""
    mismatch.refuse(checkpoint.file.name, "transformer", advice)

    names = {id(shape): name for name, shape in shapes.items()}
    flattened = {names[id(x)]: expected[name].shape for name, x in found.items() if x.shape != expected[name].shape}
    return replace(stored, weights=stored.weights | {x: stored.weights[x].reshape(to) for x, to in flattened.items()})


def load_transformer(checkpoint: Checkpoint, component: Component, loader: Loader) -> nn.Module:
    stored, options = fitted(checkpoint, component), loader.options
    quantize = options.quantize and not stored.is_gguf
    if not stored.is_gguf and (quantize or options.offload == "sequential" or loader.device.type == "mps"):
        weights, config = stored.unpacked(loader.dtype), None
    else:
        weights, config = stored.packed(loader.dtype)
    if config is None and (stored.formats or any(weight.dtype in FP8 for weight in stored.weights.values())):
        log.info("Unpacked %s to %s.", checkpoint.file.name, str(loader.dtype).removeprefix("torch."))
    how = {"subfolder": component.subfolder, "dtype": loader.dtype, "quantization_config": config}
    model = component.kind.from_single_file(weights, config=component.location, **how)
    return loader.quantized(component, model.state_dict()) if quantize else model


def load_encoder(stored: Stored, component: Component, loader: Loader) -> tuple[nn.Module, Mismatch]:
    empty = component.empty()
    names = {WRAPPERS.sub("", name): name for name in empty.state_dict()}
    weights = {names.get(WRAPPERS.sub("", name), name): w for name, w in stored.unpacked(loader.dtype).items()}
    if component.name == "text_encoder" and "text_projection.weight" in names:  # SD3 does not project its first CLIP
        weights["text_projection.weight"] = torch.eye(*empty.text_projection.weight.shape)
    return loader.pretrained(component, None, config=empty.config, state_dict=weights)


def load_vae(stored: Stored, component: Component, loader: Loader) -> tuple[nn.Module, Mismatch]:
    vae, weights = component.empty(), stored.unpacked(loader.dtype)
    weights = {re.sub(r"^\w+coder\.(\w*quant_conv)", r"\1", name): weight for name, weight in weights.items()}
    if "decoder.middle.0.residual.0.gamma" in weights:
        weights = single_file_utils.convert_wan_vae_to_diffusers(weights)
    elif "decoder.mid.block_1.conv1.weight" in weights:
        converted = single_file_utils.convert_ldm_vae_checkpoint(weights, vae.config)
        taken = {weight.data_ptr() for weight in converted.values()}
        weights = {name: weight for name, weight in weights.items() if weight.data_ptr() not in taken} | converted
    if not (mismatch := Mismatch.between(weights, vae.state_dict())):
        weights = {name: w.to(loader.dtype) if w.is_floating_point() else w for name, w in weights.items()}
        vae.load_state_dict(weights, assign=True)
    return vae.eval(), mismatch


def load_checkpoint(checkpoint: Checkpoint, components: dict[str, Component], loader: Loader) -> dict[str, nn.Module]:
    """Every component that the file holds. An all-in-one file's encoders may be fine-tuned too, and save a download."""
    encoders = [component for name, component in sorted(components.items()) if name.startswith("text_encoder")]
    clips, large = ([x for x in encoders if x.is_large == wanted] for wanted in (False, True))
    jobs = [(load_vae, checkpoint.vae, components["vae"])] if checkpoint.vae else []
    for name, stored in checkpoint.encoders.items():
        if not (places := {"clip_l": clips, "clip_g": clips[1:]}.get(name, large)):
            Mismatch(unused=[f"text_encoders.{name}"]).refuse(checkpoint.file.name, "transformer")
        jobs.append((load_encoder, stored, places[0]))

    loaded = {}
    with reading(checkpoint.file, "transformer"):
        for load, stored, component in jobs:
            loaded[component.name], mismatch = load(stored, component, loader)
            mismatch.refuse(f"the {component.name} of {checkpoint.file.name}", "transformer")
        return loaded | {"transformer": load_transformer(checkpoint, components["transformer"], loader)}
