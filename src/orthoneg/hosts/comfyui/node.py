"""The node that takes an encoded negative, and applies the paper's rule."""

from dataclasses import replace
from typing import Any

from ...errors import OrthonegError
from ...families.tokens import is_blank
from ...guidance.methods import Orthogonal
from ...guidance.settings import checked_strength
from .conditioning import Conditioning, check_options, concepts_of
from .end_tokens import sd3_ends
from .inputs import CATEGORY, END_PERCENT, EXACT, number, text
from .models import find_family
from .negative import Negative, negatives_of
from .workflow import texts_behind
from .wrappers import with_negatives

AUTOMATIC = -1.0
OTHER_NODE = "To type a negative, use the node Negative Prompt (orthoneg)."


class OrthogonalNegativeGuidance:
    CATEGORY = CATEGORY
    DESCRIPTION = f"Keeps what an encoded negative names out of the picture, by the paper's rule. {OTHER_NODE}"
    FUNCTION = "patch"
    RETURN_TYPES = ("MODEL",)

    @classmethod
    def INPUT_TYPES(cls) -> dict[str, Any]:
        strength = "The paper's α. Below 0 is automatic: 2 on a schedule of fewer than 12 steps, else 4. 0 is off."
        start = "Below 0 is automatic: the first 2 of every 28 steps are left unguided, as in the paper."
        copy = "Only for SD3, if the report asks for it: the {} as it was encoded. " + OTHER_NODE
        return {
            "required": {
                "model": ("MODEL",),
                "negative": ("CONDITIONING", {"tooltip": "What to keep out, encoded like a prompt."}),
                "strength": number(AUTOMATIC, AUTOMATIC, 100.0, 0.1, strength),
                "start_percent": number(AUTOMATIC, AUTOMATIC, 1.0, 0.001, start),
                "end_percent": END_PERCENT,
            },
            "optional": {
                "clip": ("CLIP", {"tooltip": "Only for SD3, with embeddings in a text: to find where it ends."}),
                "positive_text": text(copy.format("prompt")),
                "negative_text": text(copy.format("negative")),
                "exact": EXACT,
            },
            "hidden": {"graph": "PROMPT", "node": "UNIQUE_ID"},
        }

    def patch(
        self,
        model: Any,
        negative: Conditioning,
        strength: float = AUTOMATIC,
        start_percent: float = AUTOMATIC,
        end_percent: float = 1.0,
        clip: Any = None,
        positive_text: str = "",
        negative_text: str = "",
        exact: bool = False,
        graph: dict[str, Any] | None = None,
        node: str | None = None,
    ) -> tuple[Any]:
        family, _ = find_family(model.model, model.get_model_object("diffusion_model"))
        if not family.end_tokens and (positive_text.strip() or negative_text.strip()):
            raise OrthonegError(f"{family.name} does not read the two text boxes. {OTHER_NODE}")
        typed = texts_behind(graph, graph[node]["inputs"]["negative"]) if graph and node in graph else None
        typed = {negative_text} if negative_text.strip() else typed
        notes, concepts = check_options(negative), concepts_of(negative, max(typed or ["the negative"], key=len))
        # An empty box, or a zeroed-out negative, names nothing.
        concepts = [] if typed and all(map(is_blank, typed)) else [x for x in concepts if x.weight and x.tokens.any()]
        if family.end_tokens:
            ends = sd3_ends(typed, clip)
            concepts = [replace(x, real=ends.flags(x.tokens.shape[1]) if ends else None) for x in concepts]
        request = Negative(
            node=node,
            method=Orthogonal(),
            concepts=concepts,
            strength=None if strength < 0 else checked_strength(strength),
            start_percent=max(start_percent, 0),
            late_start=start_percent < 0,
            end_percent=end_percent,
            exact=exact,
            prompt_ends=sd3_ends({positive_text}, clip) if positive_text.strip() else None,
            notes=notes,
        )
        return (with_negatives(model, *negatives_of(model), request),)
