"""One run of a sampler: which concepts act in each call of the model, and that call with them."""

import math
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from ...engine.cross import Cross, KeptKeys
from ...engine.gating import Gates
from ...engine.modulation import Modulation
from ...engine.outcome import Outcome
from ...engine.patches import Patches
from ...engine.places import Masked
from ...engine.stream import CachedKeys, Stream
from ...guidance.attention import Guidance
from ...guidance.gates import Gate
from ...guidance.layout import as_bias
from ...guidance.methods.locating import Locating
from .blocks import GuidedAttention, GuidedBlocks
from .company import ADVICE, is_alone
from .cross import GuidedCross
from .marks import places_of
from .negative import Concept
from .own_blocks import in_blanks, with_block_patches
from .plan import Plan
from .prefixes import prefix_of
from .priming import ModelCall, origin_of
from .texts import Texts


class Sampling:
    def __init__(self, plan: Plan) -> None:
        self.plan, self.network = plan, plan.network
        self.texts = Texts(plan.network, plan.method, plan.exact, plan.prompt_ends)
        self.outcome = Outcome(due=plan.is_due)
        self.gates: dict[Any, Gates] = {}  # by the concepts, and the rows' prompts
        self.guided: dict[Concept, set[int]] = {concept: set() for concept in plan.alphas}  # the steps
        self.bypassed: str | None = None
        self.kept = KeptKeys()

    def take_over(self, gates: dict[Any, Gates]) -> None:
        """From the sampler that ran the steps before these. Its gates may have muted everything."""
        self.gates = dict(gates)
        self.outcome.due &= all(own.open_slots for own in gates.values())

    def forward(self, call: ModelCall, control: Any) -> Tensor:
        plan, now = self.plan, float(call.sigma[0])
        active = tuple(concept for concept in plan.alphas if plan.windows[concept].holds(now))
        if not active or not any(call.prompts):
            return call.executor(call.x, call.sigma, call.concat, call.context, control, call.options, **call.conds)
        self.texts.hooks = call.hooks
        slots, gates, opened = list(range(len(active))), None, []
        if plan.method.anchors:
            gates, rows = self.gates_for(call, active), tuple(map(bool, call.prompts))
            slots, every = gates.open_slots, gates.for_call(rows, [self.by_row(call, 1.0)] * len(active))
            opened = [every[slot] for slot in slots]
        concepts = tuple(active[slot] for slot in slots)
        if not concepts:
            return call.executor(call.x, call.sigma, call.concat, call.context, control, call.options, **call.conds)

        alone, carried = is_alone(self.network, call.options, call.conds), (*concepts, *plan.anchors(now))
        guidance = self.guidance(call, concepts, now, opened)
        # A whole graph would have to hold our attention, which is not traced.
        with Patches() as patches, torch.compiler.set_stance("force_eager") if plan.whole_graphs else nullcontext():
            if self.network.family.attention == "cached":
                core = CachedKeys(self.texts.keys(call, carried), guidance, prefix_of(call.text, call.conds))
                seam = GuidedAttention(core)
            elif self.network.family.attention == "cross":
                seam, call = self.cross(call, carried, guidance, alone)
            else:
                seam, call = self.carry(call, carried, guidance, now, patches)
            seam.attach(self.network, patches)
            output = call.executor(call.x, call.sigma, call.concat, call.context, control, call.options, **call.conds)
        self.outcome.note(seam.core, True, None if alone else "blocks", ADVICE)
        self.bypassed = self.bypassed or seam.bypassed
        for concept in concepts if seam.core.acted else ():
            self.guided[concept].add(guidance.step)
        if gates:
            gates.read()
        return output

    def cross(
        self, call: ModelCall, concepts: tuple[Concept, ...], guidance: Guidance, alone: bool
    ) -> tuple[GuidedAttention, ModelCall]:
        network, negatives = self.network, self.texts.contexts(call, concepts)
        prompt = self.texts.prompt(call, call.dtype if alone and not self.plan.exact else None)
        fixed = alone and not network.adapter.varies_by_step(network.module)
        kept = self.kept.of(id(negatives), len(call.x)) if fixed else None
        seam = GuidedCross(Cross(negatives, prompt, guidance, network.layers, kept), network)
        return seam, replace(call, options=seam.beside_replacements(call.options))

    def carry(
        self,
        call: ModelCall,
        concepts: tuple[Concept, ...],
        guidance: Guidance,
        now: float,
        patches: Patches,
    ) -> tuple[GuidedAttention, ModelCall]:
        """Hook the texts into the blocks. Returns the call to make."""
        network, family, adapter, conds = self.network, self.network.family, self.network.adapter, dict(call.conds)
        # Qwen-Image would check its mask against the longer text, so our attention applies it instead.
        mask = conds.pop("attention_mask", None) if adapter.masks else None
        packed, primed = self.texts.carried(call, concepts, now)
        alone = is_alone(network, call.options, conds)
        folds = family.padding == "folded" and primed[0].foldable
        folds |= family.in_threes and call.text.shape[1] <= len(primed[0].tokens)
        prompt = self.texts.prompt(call, call.dtype if alone and folds and not self.plan.exact else None)
        if prompt.places is not None:  # the model would number its tokens anew. A negative has each place's rotation.
            rotations = torch.cat([packed.positions[0], primed[0].positions[0][None, prompt.places]], 1)
            packed = packed._replace(positions=[rotations])
        if mask is not None:
            bias = as_bias(mask.bool()[:, None, None], torch.float32)
            prompt = prompt._replace(shape=replace(prompt.shape, bias=bias, own_bias=bias))

        stream = Stream(packed, prompt, guidance, adapter.text_first, alone)
        seam = GuidedBlocks(stream, network, origin_of(network, call.shape, call.text.shape[1]))
        if network.embedder is not None and "y" in conds:
            pooled = [torch.zeros_like(conds["y"][:1]) if own.pooled is None else own.pooled for own in primed]
            seam.modulation = Modulation([x.to(conds["y"]).expand(len(call.x), -1) for x in pooled], stream.layout)
            seam.modulation.attach(network.embedder, network.modulators, patches)
        context, options = prompt.tokens, seam.hidden_from(call.options)
        if primed[0].spread:
            context = pad(context, (0, 0, primed[0].spread * seam.extra, 0))
            options = with_block_patches(network, options, partial(in_blanks, seam, seam.extra))
        return seam, replace(call, context=None if call.context is None else context, options=options, conds=conds)

    def gates_for(self, call: ModelCall, concepts: tuple[Concept, ...]) -> Gates:
        prompts = tuple(self.plan.fingerprints[prompt] for prompt in call.prompts)
        key = tuple(concept.fingerprint for concept in concepts), prompts, self.network.layers
        if key not in self.gates:
            counts = [len(concepts)] * sum(map(bool, call.prompts))
            self.gates[key] = Gates(counts, self.network.layers)
        return self.gates[key]

    def by_row(self, call: ModelCall, value: float) -> Tensor:
        values = tuple(value * bool(prompt) for prompt in call.prompts)
        return self.texts.once((values, call.x.device), lambda: call.x.new_tensor(values).view(-1, 1, 1, 1).float())

    def guidance(self, call: ModelCall, concepts: tuple[Concept, ...], now: float, gates: list[Gate]) -> Guidance:
        plan, places = self.plan, places_of(self.network, call.shape, call.conds)
        strengths, masked = [self.by_row(call, plan.alphas[concept]) for concept in concepts], None
        if call.masks is not None:
            own = call.masks[:, :, : math.prod(places.grids[0][:-2])]
            masks = [own[:, plan.channels[x]] if x in plan.channels else None for x in concepts]
            masked = Masked(strengths, masks, places)
        if isinstance(plan.method, Locating):
            plan.method.map = places.map
        timestep = 1000 * (now / (1 + now) if self.network.family.unet else now)
        return Guidance(plan.method, strengths, plan.schedule.step(now), timestep, gates=gates, masked=masked)
