"""What else is at work in a pipeline, and what guidance cannot run beside."""

from collections.abc import Iterator
from typing import Any, Literal

from torch import nn

from ...engine.patches import Inputs
from ...errors import OrthonegError
from .pipeline import PipelineView


def stateful_hooks(model: nn.Module) -> Iterator[Any]:
    for module in model.modules():
        if registry := vars(module).get("_diffusers_hook"):
            yield from (hook for hook in registry.hooks.values() if hook._is_stateful)


def step_cache(model: nn.Module) -> Literal["blocks", "attention"] | None:
    """The smallest thing that the model's step cache skips: diffusers' own, or cache-dit."""
    if any(stateful_hooks(model)):
        return "attention"
    return "blocks" if getattr(model, "_is_cached", False) else None


def has_foreign_processor(attentions: list[Any]) -> bool:
    return any(not type(attention.processor).__module__.startswith("diffusers.") for attention in attentions)


def is_hooked(*modules: nn.Module) -> bool:
    return any(module._forward_pre_hooks or module._forward_hooks for module in modules)


def has_foreign_options(inputs: Inputs) -> bool:
    """Such as a mask of the user's."""
    options = inputs.get("joint_attention_kwargs") or inputs.get("attention_kwargs") or {}
    return any(name != "scale" and not name.startswith("ip_") for name in options)


def check_pipeline(view: PipelineView) -> None:
    for one in view.each_model():
        check_model(one)
    if not (hasattr(view.pipe.scheduler, "step_index") or view.adapter.timestep):
        raise OrthonegError(f"{type(view.pipe.scheduler).__name__} has no step_index, which guidance follows")


def check_model(view: PipelineView) -> None:
    model, name = view.model, view.family.name
    kind = type(model).__name__
    try:
        usable = isinstance(model, nn.Module) and [attention.processor for attention in view.attentions()]
        if usable and view.text_norms():
            usable = view.transformer.time_text_embed.text_embedder and [norm.linear for norm in view.text_norms()]
    except (AttributeError, TypeError) as error:
        raise OrthonegError(f"cannot guide {kind}: it is not built like {name} ({error})") from error
    if not usable:
        raise OrthonegError(f"cannot guide {kind}: it has none of {name}'s blocks to hook into")
    parallel = getattr(view.transformer, "_parallel_config", None)
    if getattr(parallel, "context_parallel_config", None) is not None:
        raise OrthonegError("cannot guide with context parallelism: it splits text and image tokens across ranks")
    if any(type(hook).__name__.startswith("FasterCache") for hook in stateful_hooks(view.transformer)):
        raise OrthonegError("cannot guide with FasterCache: it rearranges the batch. Use another step cache.")
    if view.family.attention == "cached" and step_cache(view.transformer):
        raise OrthonegError(f"cannot guide {name} with a step cache: the negative's own pass would count as a step")
