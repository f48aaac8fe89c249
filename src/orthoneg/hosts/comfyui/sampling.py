"""The two wrappers: one around a sampler's run, and one around each call of the model."""

from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from ...engine.outcome import Outcome
from ...engine.patches import Patches, unwrapped
from ...engine.stream import Stream
from ...engine.texts import Text, select_words
from ...errors import OrthonegError
from ...families.base import ComfyUIAdapter, Family
from ...guidance.attention import Guidance
from ...guidance.methods import Orthogonal
from .attention import GuidedBlocks
from .blocks import around_blocks
from .concept import Concept, Window
from .models import find_family
from .modulation import Modulation
from .priming import ModelCall, Primed, prime

CONCEPTS, SAMPLING = "orthoneg_concepts", "orthoneg_sampling"


@dataclass(eq=False)
class Sampling:
    """Lasts for one run of a sampler, in its own copy of the model's options."""

    family: Family
    adapter: ComfyUIAdapter
    sigmas: list[float]
    windows: dict[Concept, Window]
    positives: set[Any]  # the ids of the positive conditionings; guiders differ in the order that they batch them
    texts: dict[Concept, Text] = field(default_factory=dict)
    outcome: Outcome = field(default_factory=lambda: Outcome(due=True))

    def text(self, concept: Concept, primed: Primed) -> Text:
        """Folded once, where all its tokens have one position. Padding is not marked here, so any token may fold."""
        if concept not in self.texts:
            ends = concept.ends and concept.ends.negative.flags(primed.tokens[None], "negative_text")
            real = primed.tokens.new_zeros(len(primed.tokens), dtype=torch.bool) if ends is None else ends
            fold = not concept.exact and all((table == table[:1]).all() for table in primed.positions)
            self.texts[concept] = Text(primed.tokens, real=real).prepared(fold, self.family.end_tokens)
        text = self.texts[concept]  # its positions can follow the size of each call's image
        return replace(text, positions=tuple(table[: len(text.tokens)] for table in primed.positions))


def sample(executor: Any, guider: Any, sigmas: Tensor, extra_args: dict[str, Any], *args: Any, **kwargs: Any) -> Any:
    options, model = extra_args["model_options"]["transformer_options"], guider.inner_model
    if "multigpu_clones" in extra_args["model_options"]:
        raise OrthonegError("cannot guide a model that is cloned across GPUs")
    if not (positives := {cond["uuid"] for cond in guider.conds.get("positive") or ()}):
        raise OrthonegError(f"{type(guider).__name__} has no positive conditioning to guide")
    windows = {concept: concept.window(sigmas.tolist(), model.model_sampling) for concept in options[CONCEPTS]}
    options[SAMPLING] = sampling = Sampling(*find_family(model), sigmas.tolist(), windows, positives)
    result = executor(guider, sigmas, extra_args, *args, **kwargs)
    sampling.outcome.check()
    return result


def apply_model(
    executor: Any, x: Tensor, sigma: Tensor, concat: Any, context: Tensor, control: Any, options: Any, **conds: Any
) -> Tensor:
    if (sampling := options.get(SAMPLING)) is None:
        raise OrthonegError("this sampler does not go through a ComfyUI guider, so the negative cannot act")
    now = float(sigma[0])
    active = {concept: window.strength for concept, window in sampling.windows.items() if window.holds(now)}
    chunks = [uuid in sampling.positives for uuid in options["uuids"]]
    if not active or not any(chunks):
        return executor(x, sigma, concat, context, control, options, **conds)

    family, adapter, network = sampling.family, sampling.adapter, unwrapped(executor.class_obj.diffusion_model)
    if conds.get("ref_latents") and (way := conds.get("ref_latents_method")) in adapter.refused_references:
        raise OrthonegError(f"cannot guide {family.name} with reference latents" + (f" by {way}" if way else ""))
    # Qwen-Image would check its mask against the longer text, so our attention applies it instead.
    mask = conds.pop("attention_mask", None) if adapter.masks else None
    call = ModelCall(x, sigma, concat, context, options, conds)
    primed = {concept: prime(executor, family, adapter, call, concept) for concept in active}

    rows = torch.tensor(chunks, device=x.device).repeat_interleave(len(x) // len(chunks)).view(-1, 1, 1, 1)
    step = min(range(len(sampling.sigmas)), key=lambda index: abs(sampling.sigmas[index] - now))
    guidance = Guidance(Orthogonal(), [strength * rows for strength in active.values()], step, 1000 * now)
    ends = [concept.ends.positive.flags(context, "positive_text") for concept in active if concept.ends]
    texts = [[sampling.text(concept, own)] for concept, own in primed.items()]
    stream = Stream(
        texts, guidance, True, family.padded(context.shape[1]), select_words(ends[-1][None]) if ends else None
    )
    vectors = [own.vector for own in primed.values() if own.vector is not None]
    modulation = Modulation(vectors, [negative.length for negative in stream.layout.negatives])
    blocks = GuidedBlocks(stream, family.image_follows_text, modulation, None if mask is None else mask.bool())

    with Patches() as patches:
        modulation.attach(adapter.modulators(network) if adapter.modulators else [], patches)
        output = executor(
            x, sigma, concat, context, control, around_blocks(adapter, network, options, blocks, patches), **conds
        )
    cached = options.get("wrappers", {}).get("diffusion_model")  # a step cache wraps it, and may skip all of it
    advice = "Another node runs this model's blocks, or their attention, in its own way."
    sampling.outcome.note(stream, True, "blocks" if cached else None, advice)
    return output
