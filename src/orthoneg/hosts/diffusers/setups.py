"""What else is at work in a pipeline, and what guidance cannot run beside."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import nn

from ...errors import OrthonegError
from ..patching import Inputs
from .embeddings import Embeddings
from .family import Family


def stateful_hooks(model: nn.Module) -> Iterator[Any]:
    for module in model.modules():
        if registry := vars(module).get("_diffusers_hook"):
            yield from (hook for hook in registry.hooks.values() if hook._is_stateful)


def has_step_cache(model: nn.Module) -> bool:
    return next(stateful_hooks(model), None) is not None


def is_compiled(family: Family) -> bool:
    root = vars(family.transformer).get("_compiled_call_impl")
    return (
        family.pipe.transformer is not family.transformer
        or getattr(root, "compiled", root is not None)  # a session's own wrapper says what lies beneath it
        or any(block._compiled_call_impl is not None for block in family.joint_blocks())
    )


def check_setup(family: Family) -> None:
    model = getattr(family.pipe, "transformer", None)
    kind = type(model).__name__
    try:
        usable = isinstance(model, nn.Module) and bool(family.parts())
    except (AttributeError, TypeError) as error:
        raise OrthonegError(f"cannot guide {kind}: it is not built like {family.name} ({error})") from error
    if not usable:
        raise OrthonegError(f"cannot guide {kind}: it has none of {family.name}'s blocks to hook into")
    parallel = getattr(family.transformer, "_parallel_config", None)
    if getattr(parallel, "context_parallel_config", None) is not None:
        raise OrthonegError("cannot guide with context parallelism: it splits text and image tokens across ranks")
    if any(type(hook).__name__.startswith("FasterCache") for hook in stateful_hooks(family.transformer)):
        raise OrthonegError("cannot guide with FasterCache: it rearranges the batch. Use another step cache.")
    if not hasattr(family.pipe.scheduler, "step_index"):
        raise OrthonegError(f"{type(family.pipe.scheduler).__name__} has no step_index, which guidance follows")


def encode_text(family: Family, text: str, options: Inputs, padded: bool = True) -> Embeddings:
    optional = {"text_encoder_3", "tokenizer_3"}  # SD3 runs without its T5
    for name, component in family.pipe.components.items():
        if component is None and name.startswith(("text_encoder", "tokenizer")) and name not in optional:
            raise OrthonegError(
                f"cannot encode {text[:30]!r}: the pipeline has no {name}. "
                "Call orthoneg.encode(pipe, negative) while it has, and pass the result as the negative."
            )
    with torch.no_grad():
        return family.encode(text, options) if padded else family.encode_unpadded(text, options)
