"""The texts of one sampler's run, as the blocks take them. Each is prepared once."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import torch
from torch.nn.functional import pad

from ...engine.cross import Contexts
from ...engine.prompts import Prompt, folded_in_threes, shortened
from ...engine.stream import keys_by_block
from ...engine.texts import Packed, Text, in_threes, merged_shape, pack, select_words, thinned
from ...guidance.attention import Keys
from ...guidance.folding import distinct
from ...guidance.layout import TextShape
from ...guidance.methods import Method
from .cross import contexts
from .end_tokens import EndFlags
from .models import Network
from .negative import Concept
from .prefixes import keys_and_values, picture_position
from .priming import AsPrompt, ModelCall, Primed, prime


class Carried(NamedTuple):
    packed: Packed
    primed: list[Primed]


class Texts:
    def __init__(self, network: Network, method: Method, exact: bool, prompt_ends: EndFlags | None) -> None:
        self.network, self.family, self.method, self.exact = network, network.family, method, exact
        self.prompt_ends = prompt_ends if method.end_tokens else None
        self.memo: dict[Any, Any] = {}
        self.sigma: float | None = None
        self.hooks: tuple[Any, ...] = ()  # they change the weights that prepare a text

    def once(self, key: Any, make: Any) -> Any:
        if (key := (key, self.hooks)) not in self.memo:
            self.memo[key] = make()
        return self.memo[key]

    def carried(self, call: ModelCall, concepts: tuple[Concept, ...], sigma: float) -> Carried:
        adapter = self.network.adapter
        if adapter.varies_by_step(self.network.module) and sigma != self.sigma:
            self.memo, self.sigma = {}, sigma
        size, references = call.shape[2:] * adapter.varies_by_size, call.conds.keys() & adapter.references
        kind = size, call.x.device, repr(call.options.get("rope_options")), call.prompts[call.row] * bool(references)

        def prepared(concept: Concept) -> tuple[Text, Primed]:
            return self.text(concept, primed := prime(self.network, call, concept)), primed

        def packed() -> Carried:
            texts, primed = zip(*(self.once((x, kind), lambda x=x: prepared(x)) for x in concepts), strict=True)
            # All keep the same samples of their padding, so that the blank's cancels each concept's.
            thin = self.family.padding == "kept" and self.method.anchors and not self.exact
            return Carried(pack([[text] for text in (thinned(list(texts)) if thin else texts)]), list(primed))

        return self.once((concepts, kind), packed)

    def text(self, concept: Concept, primed: Primed) -> Text:
        family, real, length = self.family, concept.real, len(primed.tokens)
        if real is not None and family.padding == "kept":  # FLUX.2 pads on the left
            real = pad(real, (length - len(real), 0))
        known = real is not None and len(real) == length
        real = real if real is not None and known else torch.zeros(length, dtype=torch.bool)  # then any token may fold
        text = Text(primed.tokens, primed.positions, real.to(primed.tokens.device), relative=family.image_follows_text)
        if family.in_threes and not (self.method.anchors or self.exact):
            return in_threes([text])[0]
        if family.padding != "folded":
            return text if known else replace(text, real=None)
        fold = primed.foldable and not self.exact
        return text.prepared(fold, family.end_tokens and self.method.end_tokens and known)

    def keys(self, call: ModelCall, concepts: tuple[Concept, ...]) -> list[list[Keys]]:
        kind = picture_position(call.text, call.conds), call.x.shape[2:], call.x.device

        def text(concept: Concept) -> Text:
            return self.once((concept, kind), lambda: keys_and_values(self.network, call, concept))

        return self.once(
            (concepts, kind, len(call.x)), lambda: keys_by_block([[text(x)] * len(call.x) for x in concepts])
        )

    def contexts(self, call: ModelCall, concepts: tuple[Concept, ...]) -> Contexts:
        def text(concept: Concept) -> Text:
            tokens = AsPrompt(self.network, call, concept).context[0].to(call.x.device, call.dtype)
            return Text(tokens, real=distinct(tokens)).for_cross(not self.exact)

        def packed() -> Contexts:
            return contexts(self.network, call, pack([[self.once(x, partial(text, x))] for x in concepts]))

        return self.once((concepts, call.x.device), packed)

    def prompt(self, call: ModelCall, fold_in: torch.dtype | None) -> Prompt:
        """Folded in the dtype `fold_in`, if any. A guider may change the context from step to step."""
        context = call.text
        key = call.prompts, context.shape, context.device, fold_in
        if key not in self.memo or (fold_in and not torch.equal(self.memo[key][0], context)):
            self.memo[key] = context.clone() if fold_in else None, self.new_prompt(call, fold_in)
        return self.memo[key][1] if fold_in else self.memo[key][1]._replace(tokens=context)

    def new_prompt(self, call: ModelCall, fold_in: torch.dtype | None) -> Prompt:
        context, pictured = call.text, self.network.adapter.pictured(call.conds)
        if fold_in and self.family.attention == "cross":
            return Prompt(context, merged_shape(context), None)
        if fold_in and self.family.in_threes:
            return folded_in_threes(context.to(fold_in))
        flags = self.prompt_ends.flags(context.shape[1]) if self.prompt_ends else None
        ends = None if flags is None else flags.to(context.device).expand(len(context), -1)
        if fold_in:
            whole = len(self.prompt_ends.clip) if self.prompt_ends and ends is not None else 0
            return shortened(context.to(fold_in), fold=True, ends=ends, whole=whole)
        shape = TextShape(self.family.padded(context.shape[1]) - pictured)
        return Prompt(context, shape, None if ends is None else select_words(ends), pictured=pictured)
