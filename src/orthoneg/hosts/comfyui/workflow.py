"""Reads from the workflow what tensors do not tell: a CONDITIONING's text, and which outputs are connected."""

import sys
from typing import Any

from ...negations import split_negations

TEXTS = ("text", "prompt", "clip_l", "clip_g", "t5xxl", "value")
WAYS = ("positive", "guider", "conditioning")  # inputs that lead to a prompt
# These change no token.
PASSING = ("FluxGuidance", "ConditioningSet", "ControlNetApply", "ReferenceLatent", "Wan", "LTXV")


def texts_behind(graph: dict[str, Any], link: Any) -> set[str] | None:
    """What was typed for a value or a link. None if some node on the way makes or mixes texts."""
    if isinstance(link, str):
        return {link}
    if not isinstance(link, list) or link[0] not in graph:
        return None
    kind, inputs = graph[link[0]]["class_type"], graph[link[0]]["inputs"]
    if kind == "OrthonegNegativePrompt":
        typed, literal = texts_behind(graph, inputs.get("prompt", "")), inputs.get("literal", False)
        if typed is None or isinstance(literal, list):  # another node sets the switch
            return None
        return {text if literal else split_negations(text).prompt for text in typed}
    if "TextEncode" in kind or kind.startswith("PrimitiveString"):
        names = {0: TEXTS, 1: ("negative_prompt",)}.get(link[1], ())  # by the output
        found = [texts_behind(graph, inputs[name]) for name in names if name in inputs]
        return None if None in found or not found else {text for texts in found for text in texts or ()}
    if kind.startswith(PASSING) or kind.endswith("Guider"):
        return texts_behind(graph, inputs.get("negative") if link[1] == 1 else way_to_prompt(inputs))
    return None


def way_to_prompt(inputs: dict[str, Any]) -> Any:
    return next((inputs[name] for name in WAYS if name in inputs), None)


def running_node() -> tuple[dict[str, Any], str] | None:
    """The workflow that is running, and its node that is. A node's own copy would be as old as its cached output."""
    from comfy_execution.utils import get_executing_context

    if (context := get_executing_context()) is None or server() is None:
        return None
    graphs = {job[1]: job[2] for job in server().prompt_queue.currently_running.values()}
    graph = graphs.get(context.prompt_id, {})
    return (graph, context.node_id) if context.node_id in graph else None


def running_prompt() -> set[str] | None:
    """Of the sampler that is running."""
    if (running := running_node()) is None:
        return None
    graph, node = running
    return texts_behind(graph, way_to_prompt(graph[node].get("inputs", {})))


def connected_outputs() -> set[int] | None:
    """Of the node that is running. None if there is no workflow to tell."""
    if (running := running_node()) is None:
        return None
    graph, node = running
    values = [value for other in graph.values() for value in other.get("inputs", {}).values()]
    return {value[1] for value in values if isinstance(value, list) and len(value) == 2 and value[0] == node}


def server() -> Any:
    """None when ComfyUI is used as a library."""
    return getattr(getattr(sys.modules.get("server"), "PromptServer", None), "instance", None)
