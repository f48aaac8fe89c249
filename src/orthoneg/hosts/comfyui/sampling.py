"""The two wrappers: one around a sampler's run, and one around each call of the model."""

from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from ...engine.modulation import Modulation
from ...engine.outcome import Outcome
from ...engine.patches import Patches, unwrapped
from ...engine.prompts import Prompt, shortened
from ...engine.stream import Stream
from ...engine.texts import Packed, Text, pack, select_words
from ...errors import OrthonegError
from ...families.base import ComfyUIAdapter, Family
from ...guidance.attention import Guidance
from ...guidance.layout import TextShape, as_bias
from ...guidance.methods import Orthogonal
from .attention import GuidedBlocks
from .blocks import around_blocks
from .company import is_alone
from .concept import Concept, Window
from .models import find_family
from .priming import ModelCall, Primed, prime, shape_of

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
    memo: dict[Any, Any] = field(default_factory=dict)  # what a step would else compute again
    outcome: Outcome = field(default_factory=lambda: Outcome(due=True))

    def text(self, concept: Concept, primed: Primed) -> Text:
        """Folded once, where all its tokens have one position. Padding is not marked here, so any token may fold."""
        if concept not in self.texts:
            ends = concept.ends and concept.ends.negative.flags(primed.tokens[None], "negative_text")
            real = primed.tokens.new_zeros(len(primed.tokens), dtype=torch.bool) if ends is None else ends
            fold = not concept.exact and primed.foldable
            self.texts[concept] = Text(primed.tokens, real=real).prepared(fold, self.family.end_tokens)
        text = self.texts[concept]  # its positions can follow the size of each call's image
        return replace(text, positions=tuple(table[: len(text.tokens)] for table in primed.positions))

    def negatives(self, executor: Any, call: ModelCall, concepts: tuple[Concept, ...]) -> tuple[Packed, list[Primed]]:
        if (key := (concepts, shape_of(call))) not in self.memo:
            primed = [prime(executor, self.family, self.adapter, call, concept) for concept in concepts]
            self.memo[key] = pack([[self.text(*pair)] for pair in zip(concepts, primed, strict=True)]), primed
        return self.memo[key]

    def prompt(self, call: ModelCall, concepts: tuple[Concept, ...], fold_in: torch.dtype | None) -> Prompt:
        """Folded in the dtype `fold_in`, if any. A guider may change the context from step to step."""
        context, marked = call.context, [concept.ends.positive for concept in concepts if concept.ends]
        key = concepts, tuple(call.options["uuids"]), context.shape, context.device, fold_in
        if key not in self.memo or (fold_in and not torch.equal(self.memo[key][0], context)):
            ends = marked[-1].flags(context, "positive_text").expand(len(context), -1) if marked else None
            if fold_in:
                prompt = shortened(
                    context.to(fold_in), fold=True, ends=ends, whole=len(marked[-1].clip) if marked else 0
                )
            else:
                shape = TextShape(self.family.padded(context.shape[1]))
                prompt = Prompt(context, shape, None if ends is None else select_words(ends))
            self.memo[key] = context.clone(), prompt
        return self.memo[key][1] if fold_in else self.memo[key][1]._replace(tokens=context)

    def strength(self, strength: float, rows: tuple[bool, ...], device: torch.device) -> Tensor:
        if (key := (strength, rows, device)) not in self.memo:
            self.memo[key] = torch.tensor([strength * row for row in rows], device=device).view(-1, 1, 1, 1)
        return self.memo[key]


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
    call, concepts = ModelCall(x, sigma, concat, context, options, conds), tuple(active)
    negatives, primed = sampling.negatives(executor, call, concepts)
    alone, dtype = is_alone(network, options, conds), executor.class_obj.manual_cast_dtype
    fold = (
        alone and family.padding == "folded" and primed[0].foldable and not any(concept.exact for concept in concepts)
    )
    prompt = sampling.prompt(call, concepts, (dtype or executor.class_obj.get_dtype()) if fold else None)
    if mask is not None:
        bias = as_bias(mask.bool()[:, None, None], torch.float32)
        prompt = prompt._replace(shape=replace(prompt.shape, bias=bias, own_bias=bias))

    rows = tuple(flag for flag in chunks for _ in range(len(x) // len(chunks)))
    strengths = [sampling.strength(strength, rows, x.device) for strength in active.values()]
    step = min(range(len(sampling.sigmas)), key=lambda index: abs(sampling.sigmas[index] - now))
    stream = Stream(negatives, prompt, Guidance(Orthogonal(), strengths, step, 1000 * now), True, alone)
    modulation = None
    with Patches() as patches:
        pooled = [own.pooled for own in primed if own.pooled is not None]
        if adapter.modulators and pooled and (embedder := getattr(network, adapter.pooled_embedder)) is not None:
            modulation = Modulation(pooled, stream.layout)
            modulation.attach(embedder, adapter.modulators(network), patches)
        blocks = GuidedBlocks(stream, family.image_follows_text, modulation)
        guided = around_blocks(adapter, network, options, blocks, patches)
        output = executor(x, sigma, concat, prompt.tokens, control, guided, **conds)
    cached = options.get("wrappers", {}).get("diffusion_model")  # a step cache wraps it, and may skip all of it
    advice = "Another node runs this model's blocks, or their attention, in its own way."
    sampling.outcome.note(stream, True, "blocks" if cached else None, advice)
    return output
