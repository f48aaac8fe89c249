"""One call of a pipeline: its schedule, its negatives, and which calls of the transformer to guide."""

from typing import Any

import torch

from ...engine.cross import Cross, KeptKeys
from ...engine.gating import Gates
from ...engine.modulation import Modulation
from ...engine.outcome import Core, Outcome
from ...engine.patches import Inputs, compiled_parts, uncompiled, uses_inductor
from ...engine.places import Masked, by_latent_frame
from ...engine.stream import CachedKeys, Prefix, Stream
from ...errors import OrthonegError
from ...guidance.attention import Guidance
from ...guidance.fusing import Merge, eager, fused
from ...guidance.gates import gates_for
from ...guidance.kernels import wide
from ...guidance.methods.locating import Locating
from ...guidance.settings import Settings
from .backends import chosen_backend
from .blocks import attach
from .compatibility import has_foreign_options, has_foreign_processor, is_hooked, step_cache
from .compiling import keep_graphs_apart
from .concepts import Concepts, words_of
from .cross import attach_cross
from .negatives import Negatives, Rows
from .pipeline import Call, PipelineView
from .processor import replace_cores
from .prompt import Prompts
from .two_branch import two_branch_forward

COMPILED_LENGTHS = 64  # a compiled model gets texts padded to a multiple of this, so that few shapes occur


def schedule_index(view: PipelineView, inputs: Inputs) -> int:
    """Counted from the top of the whole schedule. Second-order schedulers have two entries for a step."""
    scheduler = view.pipe.scheduler
    for name in ("step_index", "begin_index"):
        if (index := getattr(scheduler, name, None)) is not None:
            return int(index)
    if view.adapter.timestep is None:
        return 0
    now = float(torch.as_tensor(inputs[view.adapter.timestep]).max())
    return int((scheduler.timesteps - now).abs().argmin())


class Run:
    """Made at the first call of the transformer, before that runs: all that can be refused is refused here."""

    def __init__(self, view: PipelineView, concepts: Concepts, settings: Settings, call: Call) -> None:
        self.view, self.settings, method, scheduler = view, settings, settings.method, view.pipe.scheduler
        self.timesteps = [view.adapter.noise_level(x) for x in scheduler.timesteps[:: scheduler.order].tolist()]
        self.window = settings.window(len(self.timesteps), schedule_index(view, call.inputs) // int(scheduler.order))
        if reason := view.adapter.check(view.transformer, call.inputs):
            raise OrthonegError(f"cannot guide {view.family.name} {reason}")
        if not (pictures := sum(view.guided_rows(call))):
            raise OrthonegError("the pipeline's first call of the transformer has no conditional row to guide")
        self.concepts = concepts.with_strength(view.family.default_strength(method, len(self.timesteps)))
        self.concepts = self.concepts.split() if method.anchors else self.concepts
        self.rows = self.concepts.for_pictures(count_prompts(call.request) or pictures, pictures)
        method.begin(view.guided_rows(call))

        self.outcome, self.kept = Outcome(), KeptKeys()
        self.inspect_model(call)
        shorten = method.folds and not settings.exact and all(self.rows)  # a picture without a negative stays as it is
        self.prompts = Prompts(view, call, shorten, self.multiple)

        self.anchors = [*[concepts.blank] * method.anchors, *concepts.keep]
        keys = [*(concept.text for row in self.rows for concept in row), *self.anchors]
        self.negatives = Negatives(view, keys, settings, call)
        self.gates = Gates([len(row) for row in self.rows], len(self.attentions))
        if view.adapter.text_flags:
            flags = view.adapter.text_flags(call.inputs)
            self.prefix = Prefix(len(flags), None if flags.all() else flags.nonzero()[:, 0])
        self.mask = settings.mask
        if self.mask is not None or isinstance(method, Locating):
            self.places = view.places(call.inputs)
        if isinstance(method, Locating):
            method.map = self.places.map
        if self.mask is not None and view.family.frames:
            latents = self.places.grids[0][0]
            references = latents * view.adapter.leading_references(call.inputs)
            self.mask = by_latent_frame(self.mask, view.family.frames, latents, before=references)

    def inspect_model(self, call: Call) -> None:
        view, parts = self.view, {module for module, _ in compiled_parts(self.view.model)}
        self.model, self.cache = view.model, step_cache(view.transformer)
        self.blocks, self.attentions = view.blocks(), view.attentions()  # to find those of a U-Net takes a while
        # diffusers' step caches keep the shapes of earlier steps, so there the negatives join all steps, at strength 0.
        self.joins_always = self.cache == "attention" and view.family.attention == "joint"
        self.traced = uncompiled(call.forward) is not call.forward or bool(parts & {view.transformer, view.model})
        self.compiled = [view.transformer] if self.traced else [block for block in self.blocks if block in parts]
        # A foreign processor may never reach our attention. Trying it in the first step finds out before sampling.
        self.untried = has_foreign_processor(self.attentions)
        # Whether anybody else's code sees the blocks' sequence
        self.patched = bool(self.cache) or self.untried or is_hooked(view.transformer, *self.blocks, *self.attentions)
        self.multiple = COMPILED_LENGTHS if self.compiled else 1
        fuse = uses_inductor(view.model, call.forward) if self.settings.fuse is None else self.settings.fuse
        self.merge: Merge = fused if fuse else eager

    def forward(self, call: Call, step: int) -> Any:
        view, guided = self.view, step in self.window
        if view.model is not self.model:  # the next expert takes over, with the same gates
            self.inspect_model(call)
            self.negatives.prepare(call)
        if not self.slots or not any(view.guided_rows(call)) or not (guided or self.joins_always or self.untried):
            return call.forward(**call.inputs)
        if view.family.attention == "joint" and view.adapter.varies_by_step(view.transformer.config):
            self.negatives.prepare(call)
        forward = self.one_stream if self.settings.method.shares_image else self.two_streams
        output, core = forward(call, *self.arrange(call, step))
        self.untried = False
        kinds = ", ".join(sorted({type(attention.processor).__name__ for attention in self.attentions}))
        advice = f"It must call torch's scaled_dot_product_attention with the whole sequence; check {kinds}."
        self.outcome.note(core, guided, self.cache, advice)
        self.gates.read()
        return output

    @property
    def slots(self) -> list[int]:
        """The concepts to carry, by their place in each picture's negative."""
        return list(range(max(self.gates.counts))) if self.joins_always else self.gates.open_slots

    def muted(self) -> list[list[str | None]] | None:
        pictures = zip(self.rows, self.gates.muted or (), strict=False)
        return [[words_of(row[slot].text) for slot in slots] for row, slots in pictures] or None

    def arrange(self, call: Call, step: int) -> tuple[list[Rows], Guidance]:
        """For each concept, a negative and a strength for each row. A row without one borrows tokens, at strength 0."""
        flags, prompt = self.view.guided_rows(call), self.view.prompt_embeds(call.inputs)
        if sum(flags) != len(self.rows):
            raise OrthonegError(f"the batch changed from {len(self.rows)} to {sum(flags)} pictures while sampling")
        pictures = iter(self.rows)
        rows = [next(pictures) if flag else [] for flag in flags]
        negatives, alphas = [], []
        for slot in self.slots:
            concepts = [row[slot] if slot < len(row) else None for row in rows]
            spare = next(concept for concept in concepts if concept)
            negatives.append(self.negatives.for_rows(*((concept or spare).text for concept in concepts)))
            alphas.append(tuple(concept.strength if concept and step in self.window else 0.0 for concept in concepts))
        if (key := tuple(alphas)) not in call.memo:  # copying to a GPU waits for it, so do it once
            own = [prompt.new_tensor(values, dtype=wide(prompt.dtype)).view(-1, 1, 1, 1) for values in alphas]
            call.memo[key] = own, None if self.mask is None else Masked(own, [self.mask[None]] * len(own), self.places)
        strengths, masked = call.memo[key]
        negatives += [self.negatives.for_rows(*[key] * len(rows)) for key in self.anchors]
        gates = []
        if self.settings.method.anchors:
            measured = [self.gates.for_call(tuple(flags), strengths)[x] for x in self.slots if step in self.window]
            gates = measured or gates_for(strengths, blocks=0)
        backend, now = chosen_backend(self.attentions[0].processor), self.timesteps[step]
        return negatives, Guidance(self.settings.method, strengths, step, now, 0, gates, self.merge, backend, masked)

    def two_streams(self, call: Call, negatives: list[Rows], guidance: Guidance) -> tuple[Any, Core]:
        return two_branch_forward(self.view, call, negatives, guidance, self.prompts.whole(call).words)

    def one_stream(self, call: Call, negatives: list[Rows], guidance: Guidance) -> tuple[Any, Core]:
        view, alone = self.view, not self.patched and not has_foreign_options(call.inputs)
        inputs, prompt = self.prompts.for_step(call, alone)
        packed = self.negatives.packed(call, negatives, self.multiple)
        core: Core
        with call.patches as patches:
            if view.family.attention == "cached":
                core = CachedKeys(packed, guidance, self.prefix)
            elif view.family.attention == "cross":
                # A compiled model would need a second graph for the steps that have the keys already.
                fixed = not (self.compiled or view.adapter.varies_by_step(view.transformer.config))
                kept = self.kept.of(id(self.model), id(packed)) if fixed else None
                core = Cross(packed, prompt, guidance, len(self.attentions), kept)
                attach_cross(core, view, self.blocks, patches, self.traced)
            else:
                core = Stream(packed, prompt, guidance, view.adapter.text_first, alone)
                attach(core, view, patches, self.traced)
                if norms := [(norm, norm.linear) for norm in view.text_norms()]:
                    pooled: list[list[Any]] = [[row.pooled_prompt_embeds for row, _ in rows] for rows in negatives]
                    modulation = Modulation([torch.cat(rows) for rows in pooled], core.layout, bool(self.compiled))
                    modulation.attach(view.transformer.time_text_embed.text_embedder, norms, patches)
            replace_cores(self.attentions, core, patches)
            keep_graphs_apart(self.compiled, patches)
            if self.untried and self.traced:  # a traced model cannot tell which of its blocks missed us
                patches.uncompile(view.model)
                return uncompiled(call.forward)(**inputs), core
            return call.forward(**inputs), core


def count_prompts(request: dict[str, Any]) -> int | None:
    given = request.get("prompt") if request.get("prompt") is not None else request.get("prompt_embeds")
    return None if given is None else 1 if isinstance(given, str) else len(given)
