"""The node that takes the negative as text, and the prompt too if its negations are to join the negative."""

from dataclasses import replace
from typing import Any

from torch import Tensor

from ...errors import OrthonegError
from ...guidance.methods import find_method
from ...guidance.settings import checked_strength
from ...negations import Negations, split_negations
from .conditioning import Conditioning
from .encoding import Encoder
from .inputs import CATEGORY, END_PERCENT, EXACT, number, text
from .listing import joined, weighted_concepts, with_things, without_denials
from .models import find_family
from .negative import Negative, negatives_of
from .workflow import connected_outputs
from .wrappers import with_negatives

METHODS = ["automatic", "anchored", "orthogonal"]
MODEL, POSITIVE = range(2)  # the outputs


class OrthonegNegativePrompt:
    CATEGORY = CATEGORY
    DESCRIPTION = "Keeps the things that you type out of the picture, at CFG 1 too. Put it before any sampler."
    FUNCTION = "patch"
    RETURN_TYPES = ("MODEL", "CONDITIONING")
    RETURN_NAMES = ("MODEL", "positive")
    OUTPUT_TOOLTIPS = (
        "For the sampler's model.",
        "The prompt typed here, less its negations, for the sampler's positive.",
    )
    SEARCH_ALIASES = ("negative prompt", "remove", "without")

    @classmethod
    def INPUT_TYPES(cls) -> dict[str, Any]:
        listing = "What to keep out: one thing a line, or a list with commas. (word:1.5) pushes harder on one."
        strength = "1 is the model's default. Raise it if the thing stays, and lower it if too much goes. 0 is off."
        method = "anchored spares what you did not name. orthogonal is the paper's rule. automatic suits the model."
        where = "The negative acts only where this is white. For a video: one picture, or one for each frame."
        prompt = 'Optional. In "A bathroom without a bathtub", the bathtub joins the negative. Connect positive.'
        literal = 'Use both texts exactly as typed: do not act on "without" or "no".'
        return {
            "required": {
                "model": ("MODEL",),
                "clip": ("CLIP", {"tooltip": "The one that encodes your prompt."}),
                "negative": text(listing, multiline=True, placeholder="What to keep out: bathtub, (watermark:1.5)"),
                "strength": number(1.0, 0.0, 20.0, 0.05, strength),
            },
            "optional": {
                "keep": text("Things that must stay, with commas."),
                "mask": ("MASK", {"tooltip": where}),
                "method": (METHODS, {"default": "automatic", "tooltip": method}),
                "start_percent": number(0.0, 0.0, 1.0, 0.001, "Where in the sampling the guidance begins, at soonest."),
                "end_percent": END_PERCENT,
                "exact": EXACT,
                # A saved workflow holds its values by position, so new inputs come last.
                "prompt": text(
                    prompt, multiline=True, dynamicPrompts=True, placeholder="Prompt, for the positive output"
                ),
                "literal": ("BOOLEAN", {"default": False, "tooltip": literal}),
            },
            "hidden": {"node": "UNIQUE_ID"},
        }

    @classmethod
    def IS_CHANGED(cls, **inputs: Any) -> list[int]:
        """ComfyUI would keep the cached result when an output is connected or disconnected."""
        return sorted(connected_outputs() or ())

    def patch(
        self,
        model: Any,
        clip: Any,
        negative: str,
        strength: float = 1.0,
        keep: str = "",
        mask: Tensor | None = None,
        method: str = "automatic",
        prompt: str = "",
        literal: bool = False,
        **settings: Any,
    ) -> tuple[Any, Conditioning | None]:
        family, _ = find_family(model.model, model.get_model_object("diffusion_model"))
        rule, encoder = find_method(family.method if method == "automatic" else method), Encoder(clip, family)
        found = Negations(prompt, (), ()) if literal else split_negations(prompt)
        named, kept = weighted_concepts(negative), weighted_concepts(keep)
        named, notes = (named, []) if literal else without_denials(named)
        named, connected = with_things(named, found.moved), connected_outputs()
        if named and connected == {POSITIVE}:
            raise OrthonegError("the negative would do nothing: connect this node's MODEL output to the sampler")
        request = Negative(method=rule, concepts=[], strength=checked_strength(strength), relative=True, **settings)
        if named:
            blank, texts = encoder.blank(), named if rule.anchors else joined(named)
            concepts = [x for name in texts for x in encoder.concepts(name, weight=texts[name], mask=mask)]
            protected = [concept for name in kept for concept in encoder.concepts(name)]
            request = replace(request, concepts=concepts, blank=blank, keep=protected)
        notes = [*prompt_notes(found, connected), *notes, *encoder.notes]
        request = replace(request, notes=notes, checks_prompt=not literal and not prompt.strip())
        positive = encoder.conditioning(found.prompt) if connected is None or POSITIVE in connected else None
        return with_negatives(model, *negatives_of(model), request), positive


def prompt_notes(found: Negations, connected: set[int] | None) -> list[str]:
    """What became of the prompt, for the report."""
    notes = []
    if connected is not None and found.prompt.strip() and POSITIVE not in connected:
        notes.append("The sampler does not get the prompt typed here, as the positive output is not connected.")
    if connected is not None and not found.prompt.strip() and POSITIVE in connected:
        notes.append("The positive output is connected, but the prompt is empty. Type it in this node.")
    if found.note:
        notes.append(f"{found.note} To use the prompt as typed, turn on literal.")
    return notes
