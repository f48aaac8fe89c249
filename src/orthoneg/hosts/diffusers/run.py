"""One call of a pipeline: its schedule, its negatives, and which calls of the transformer to guide."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any

import torch

from ...errors import OrthonegError
from ...guidance.attention import Rule
from ...guidance.kernels import wide
from ...guidance.settings import Settings
from .concepts import Concepts
from .embeddings import Embeddings
from .family import Call, Family, Prepared, Report
from .setups import encode_text, has_step_cache, is_compiled
from .two_branch import two_branch_forward

COMPILED_LENGTHS = 64  # a compiled model gets negatives padded to a multiple of this, so that few shapes occur


def current_step(scheduler: Any) -> int:
    """Counted from the top of the whole schedule. Second-order schedulers have two entries for a step."""
    index = scheduler.step_index if scheduler.step_index is not None else getattr(scheduler, "begin_index", None)
    return int(index or 0) // int(scheduler.order)


class Run:
    """Made at the first call of the transformer, before that runs: all that can be refused is refused here."""

    def __init__(self, family: Family, concepts: Concepts, settings: Settings, call: Call) -> None:
        self.family, self.settings = family, settings
        scheduler = family.pipe.scheduler
        steps = -(-len(scheduler.timesteps) // scheduler.order)
        self.window = settings.window(steps, current_step(scheduler))
        self.default_strength = settings.method.default_strength(steps)
        family.check(call)

        pictures = sum(family.guided_rows(call))
        if not pictures:
            raise OrthonegError("the pipeline's first call of the transformer has no conditional row to guide")
        self.rows = concepts.for_pictures(count_prompts(call.request) or pictures, pictures)
        settings.method.begin(family.guided_rows(call))
        self.cached = has_step_cache(family.transformer)
        self.multiple = COMPILED_LENGTHS if is_compiled(family) else 1
        # A foreign processor may never reach our attention. Trying it in the first step finds out before sampling.
        self.untried = any(not type(a.processor).__module__.startswith("diffusers.") for a in family.attentions())
        self.acted = False

        prompt = family.prompt_embeds(call.inputs)
        self.embeddings: dict[str | Embeddings, Embeddings] = {}
        padded = settings.method.padded
        for text in dict.fromkeys(concept.text for row in self.rows for concept in row):
            embeddings = encode_text(family, text, family.options(call), padded) if isinstance(text, str) else text
            if embeddings.prompt_embeds.shape[2:] != prompt.shape[2:]:
                raise OrthonegError(
                    f"the negative's tokens have the shape {tuple(embeddings.prompt_embeds.shape[2:])}, "
                    f"but the prompt's have {tuple(prompt.shape[2:])}"
                )
            self.embeddings[text] = embeddings.like(prompt) if padded else embeddings.like(prompt).unpadded()
        self.prepared = self.prepare(call)

    def uncompiled(self, wanted: bool = True) -> AbstractContextManager[Any]:
        return torch.compiler.set_stance("force_eager") if wanted and self.multiple > 1 else nullcontext()

    def prepare(self, call: Call) -> dict[str | Embeddings, Prepared]:
        method, prepared = self.settings.method, {}
        with self.uncompiled():
            for key, embeddings in self.embeddings.items():
                one = self.family.prepare(call, embeddings, exact=self.settings.exact or not method.folds)
                prepared[key] = one if method.end_tokens else replace(one, text=replace(one.text, counted=None))
        return prepared

    def forward(self, call: Call, step: int) -> Any:
        flags = self.family.guided_rows(call)
        active = step in self.window
        # Step caches keep the shapes of earlier steps, so with one the negatives ride through all, at strength 0.
        if not any(flags) or not (active or self.cached or self.untried):
            return call.forward(**call.inputs)
        if self.family.varies_by_step():
            self.prepared = self.prepare(call)
        negatives, rule = self.arrange(call, flags, active)
        report: Report
        if rule.method.shares_image:
            with (
                self.family.guiding(call, negatives, rule, self.multiple) as report,
                self.uncompiled(rule.method.eager),
            ):
                output = call.forward(**call.inputs)
        else:
            output, report = two_branch_forward(self.family, call, negatives, rule)

        self.untried = False
        self.acted |= active and report.acted
        if not self.cached and (report.missed or not report.acted):
            kinds = sorted({type(attention.processor).__name__ for attention in self.family.attentions()})
            raise OrthonegError(
                "the negative could not act: a block's attention never reached torch's scaled_dot_product_attention "
                f"with the whole sequence. Its attention processors are {', '.join(kinds)}; use the stock ones."
            )
        if step == self.window[-1] and not self.acted:
            raise OrthonegError("the negative could not act: the step cache skipped every guided step")
        return output

    def arrange(self, call: Call, flags: list[bool], active: bool) -> tuple[list[list[Prepared]], Rule]:
        """For each concept, a negative and a strength for each row. A row without one borrows tokens, at strength 0."""
        if sum(flags) != len(self.rows):
            raise OrthonegError(f"the batch changed from {len(self.rows)} to {sum(flags)} pictures while sampling")
        pictures = iter(self.rows)
        rows = [next(pictures) if flag else [] for flag in flags]
        prompt = self.family.prompt_embeds(call.inputs)
        negatives, strengths = [], []
        for slot in range(max(map(len, rows))):
            concepts = [row[slot] if slot < len(row) else None for row in rows]
            spare = next(concept for concept in concepts if concept)
            negatives.append([self.prepared[(concept or spare).text] for concept in concepts])
            values = tuple((c.strength or self.default_strength) if c and active else 0.0 for c in concepts)
            if values not in call.memo:  # copying to a GPU waits for it, so do it once
                call.memo[values] = prompt.new_tensor(values, dtype=wide(prompt.dtype)).view(-1, 1, 1, 1)
            strengths.append(call.memo[values])
        return negatives, Rule(self.settings.method, strengths)


def count_prompts(request: dict[str, Any]) -> int | None:
    given = request.get("prompt") if request.get("prompt") is not None else request.get("prompt_embeds")
    return None if given is None else 1 if isinstance(given, str) else len(given)
