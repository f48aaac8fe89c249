"""Says what a sampler's run did with a negative: on its node, and in the log."""

import logging

from ...guidance.methods.locating import Locating
from ...negations import split_negations
from .negative import Concept, Negative
from .sampling import Sampling
from .workflow import running_prompt, server

EVENT = "orthoneg.report"  # web/report.js shows it
MOST_NAMES = 12

logger = logging.getLogger("orthoneg")


def report(negative: Negative, sampling: Sampling | None) -> None:
    if isinstance(negative.method, Locating):
        return
    if sampling and negative.is_on:
        lines = what_happened(negative, sampling)
    else:
        lines = [f"Off: {'the strength is 0' if negative.concepts else 'the negative names nothing'}."]
    lines += negative.notes
    if negative.checks_prompt:
        lines += negations_in_prompt()
    logger.info("orthoneg: %s", " ".join(lines))
    if server() and negative.node is not None:
        server().send_sync(EVENT, {"node": negative.node, "text": "\n".join(lines)}, server().client_id)


def what_happened(negative: Negative, sampling: Sampling) -> list[str]:
    plan, concepts = sampling.plan, negative.concepts
    if plan.masked_out.issuperset(concepts):
        return ["Off: the mask is black everywhere, or the area lies outside the picture."]
    if not (steps := {step for concept in concepts for step in sampling.guided.get(concept, ())}):
        closed = any(map(plan.has_steps, concepts))
        return [f"Off: {'all concepts are muted' if closed else 'no step of this sampler lies in the window'}."]
    alpha = negative.alpha(plan.network.family, plan.schedule.steps)
    strength = f"{negative.strength:g} (α {alpha:g})" if negative.relative else f"{alpha:g}"
    method = type(plan.method).__name__.lower()
    lines = [f"Guided {len(steps)} of {len(plan.schedule.levels)} steps: {method}, strength {strength}."]
    if muted := [concept for concept in concepts if is_muted(concept, sampling)]:
        lines.append(f"Muted, as the prompt does not seem to bring them: {names(muted)}.")
    if plan.network.family.end_tokens and plan.method.end_tokens:
        lines += unknown_ends(negative, sampling)
    if sampling.bypassed:
        lines.append(f"Guided steps do not use another node's attention kernel ({sampling.bypassed}).")
    return lines


def negations_in_prompt() -> list[str]:
    """A prompt that another node has encoded cannot be changed."""
    things = dict.fromkeys(x for text in sorted(running_prompt() or ()) for x in split_negations(text).moved)
    if not things:
        return []
    return [
        f'The prompt asks for no "{", ".join(things)}", but naming a thing tends to draw it. Type the prompt in this '
        "node, or take the thing out of the prompt and write it in the negative."
    ]


def unknown_ends(negative: Negative, sampling: Sampling) -> list[str]:
    ends, lengths = sampling.plan.prompt_ends, sampling.plan.prompt_lengths
    unknown = {
        "prompt": ends is None or any(ends.flags(length) is None for length in lengths),
        "negative": any(concept.real is None for concept in negative.concepts),
    }
    return [f"The {text}'s padding counts too, as its end is not known." for text in unknown if unknown[text]]


def is_muted(concept: Concept, sampling: Sampling) -> bool:
    """In every picture."""
    verdicts = [
        concepts.index(concept.fingerprint) in muted
        for (concepts, *_), gates in sampling.gates.items()
        for muted in gates.muted or ()
        if concept.fingerprint in concepts
    ]
    return bool(verdicts) and all(verdicts)


def names(concepts: list[Concept]) -> str:
    every = list(dict.fromkeys(concept.name[:40] for concept in concepts))
    return ", ".join(every[:MOST_NAMES]) + f", and {len(every) - MOST_NAMES} more" * (len(every) > MOST_NAMES)
