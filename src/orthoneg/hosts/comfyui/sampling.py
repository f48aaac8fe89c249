"""The two wrappers: one around a sampler's run, and one around each call of the model."""

from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from ...errors import OrthonegError
from ...guidance.attention import Layout, Rule
from ...guidance.folding import FOLDED_DTYPES
from ...guidance.methods import Orthogonal
from ...guidance.texts import Text, batch, select_words
from .concept import Concept, Window
from .families import Family, find_family, network_of
from .modulation import Modulation
from .priming import Call, Primed, prime
from .stream import Stream

CONCEPTS, RUN = "orthoneg_concepts", "orthoneg_run"


@dataclass(eq=False)
class Run:
    """Lasts for one run of a sampler, in its own copy of the model's options."""

    family: Family
    windows: dict[Concept, Window]
    positives: set[Any]  # the ids of the positive conditionings; guiders differ in the order that they batch them
    texts: dict[Concept, Text] = field(default_factory=dict)


def sample(executor: Any, guider: Any, sigmas: Tensor, extra_args: dict[str, Any], *args: Any, **kwargs: Any) -> Any:
    options, model = extra_args["model_options"]["transformer_options"], guider.inner_model
    if "multigpu_clones" in extra_args["model_options"]:
        raise OrthonegError("cannot guide a model that is cloned across GPUs")
    if not (positives := {cond["uuid"] for cond in guider.conds.get("positive") or ()}):
        raise OrthonegError(f"{type(guider).__name__} has no positive conditioning to guide")
    windows = {concept: concept.window(sigmas.tolist(), model.model_sampling) for concept in options[CONCEPTS]}
    options[RUN] = Run(find_family(model), windows, positives)
    return executor(guider, sigmas, extra_args, *args, **kwargs)


def apply_model(
    executor: Any, x: Tensor, sigma: Tensor, concat: Any, context: Tensor, control: Any, options: Any, **conds: Any
) -> Tensor:
    if (run := options.get(RUN)) is None:
        raise OrthonegError("this sampler does not go through a ComfyUI guider, so the negative cannot act")
    now = float(sigma[0])
    active = {concept: window.strength for concept, window in run.windows.items() if window.holds(now)}
    chunks = [uuid in run.positives for uuid in options["uuids"]]
    if not active or not any(chunks):
        return executor(x, sigma, concat, context, control, options, **conds)

    family, network = run.family, network_of(executor.class_obj)
    if conds.get("ref_latents") and (way := conds.get("ref_latents_method")) in family.references:
        raise OrthonegError(f"cannot guide {family.name} with reference latents" + (f" by {way}" if way else ""))
    # Qwen-Image would check its mask against the longer text, so our attention applies it instead.
    mask = conds.pop("attention_mask", None) if family.masks else None
    rows = torch.tensor(chunks, device=x.device).repeat_interleave(len(x) // len(chunks)).view(-1, 1, 1, 1)
    rule = Rule(Orthogonal(), [strength * rows for strength in active.values()])
    call = Call(x, sigma, concat, context, options, conds)
    primed = {concept: prime(executor, family, call, concept) for concept in active}
    stream = new_stream(run, primed, context, family.text_length(network, context.shape[1]), rule, mask)

    modulators = family.modulators(network) if family.modulators else []
    with family.around(network, options, stream) as patched, stream.modulation.attached(modulators):
        output = executor(x, sigma, concat, context, control, patched, **conds)
    # A step cache wraps the diffusion model, and may rightly skip all of it.
    if not stream.acted and not options.get("wrappers", {}).get("diffusion_model"):
        raise OrthonegError("the negative could not act: another node runs this model's blocks in its own way")
    return output


def as_text(concept: Concept, primed: Primed) -> Text:
    """Folded, where all its tokens have one position. Padding is not marked here, so any token may join a cluster."""
    tokens, positions = primed.tokens, primed.positions
    ends = concept.ends and concept.ends.negative.flags(tokens[None], "negative_text")
    text = Text(tokens, real=tokens.new_zeros(len(tokens), dtype=torch.bool) if ends is None else ends)
    placeless = positions is None or bool((positions == positions[:, :, :1]).all())
    if placeless and not concept.exact and tokens.dtype in FOLDED_DTYPES:
        text = text.folded()
    return text if ends is None else replace(text, counted=text.real)


def new_stream(
    run: Run, primed: dict[Concept, Primed], context: Tensor, length: int, rule: Rule, mask: Tensor | None
) -> Stream:
    tokens, shapes, tables, words = [], [], [], None
    for concept, own in primed.items():
        if concept not in run.texts:
            run.texts[concept] = as_text(concept, own)
        row, shape = batch([run.texts[concept]])
        tokens.append(row.expand(len(context), -1, -1))
        shapes.append(shape)
        tables += [] if own.positions is None else [own.positions[:, :, : shape.length]]
        if concept.ends:
            words = select_words(concept.ends.positive.flags(context, "positive_text")[None])
    vectors = [own.vector for own in primed.values() if own.vector is not None]
    return Stream(
        torch.cat(tokens, 1),
        torch.cat(tables, 2) if tables else None,
        run.family.image_follows_text,
        Layout(True, length, shapes, words),
        rule,
        Modulation(vectors, [shape.length for shape in shapes]),
        None if mask is None else mask.bool(),
    )
