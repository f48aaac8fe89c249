"""The node. It notes a concept on a clone of the model; chained nodes add theirs to the same list."""

from typing import Any

from ...errors import OrthonegError
from ...guidance.settings import checked_strength
from .concept import AUTOMATIC, Concept
from .end_tokens import find_ends
from .models import find_family
from .sampling import CONCEPTS, apply_model, sample

# What a CONDITIONING can carry that would have no effect here.
LOCAL_OPTIONS = ("area", "mask", "start_percent", "end_percent")


def number(default: float, low: float, high: float, step: float, tooltip: str) -> tuple[str, dict[str, Any]]:
    return "FLOAT", {"default": default, "min": low, "max": high, "step": step, "tooltip": tooltip}


class OrthogonalNegativeGuidance:
    CATEGORY = "advanced/guidance"
    DESCRIPTION = "Keeps what the negative names out of the picture, at CFG 1 too. Works with any sampler."
    FUNCTION = "patch"
    RETURN_TYPES = ("MODEL",)

    @classmethod
    def INPUT_TYPES(cls) -> dict[str, Any]:
        strength = "The paper's α. -1 is automatic: 2 on a schedule of fewer than 12 steps, else 4. 0 is off."
        start = "-1 is automatic: the first 2 of every 28 steps are left unguided, as in the paper."
        text = {"multiline": True, "default": ""}
        return {
            "required": {
                "model": ("MODEL",),
                "negative": ("CONDITIONING", {"tooltip": "What to keep out, encoded like a prompt."}),
                "strength": number(AUTOMATIC, AUTOMATIC, 100.0, 0.1, strength),
                "start_percent": number(AUTOMATIC, AUTOMATIC, 1.0, 0.001, start),
                "end_percent": number(1.0, 0.0, 1.0, 0.001, "Where in the sampling the guidance ends."),
            },
            "optional": {
                "clip": ("CLIP", {"tooltip": "SD3 and SD3.5 only: to find where each text ends."}),
                "positive_text": ("STRING", text | {"tooltip": "SD3 and SD3.5 only: the prompt, as it was encoded."}),
                "negative_text": ("STRING", text | {"tooltip": "SD3 and SD3.5 only: the negative, as it was encoded."}),
                "exact": ("BOOLEAN", {"default": False, "tooltip": "Compute all of the texts' padding. Slower."}),
            },
        }

    def patch(
        self,
        model: Any,
        negative: list[tuple[Any, dict[str, Any]]],
        strength: float = AUTOMATIC,
        start_percent: float = AUTOMATIC,
        end_percent: float = 1.0,
        clip: Any = None,
        positive_text: str = "",
        negative_text: str = "",
        exact: bool = False,
    ) -> tuple[Any]:
        family, _ = find_family(model.model)
        alpha = None if strength == AUTOMATIC else checked_strength(strength, "strength, unless it is -1,")
        start = None if start_percent == AUTOMATIC else start_percent
        if not 0 <= (start or 0) < end_percent <= 1:
            raise OrthonegError("start_percent must be -1, or from 0 to below end_percent, which is at most 1")
        if not negative or any(len(tokens) != 1 for tokens, _ in negative):
            raise OrthonegError("negative must be the encoding of one text")
        if ignored := [name for _, options in negative for name in LOCAL_OPTIONS if name in options]:
            raise OrthonegError(
                f"the negative acts on the whole picture in this node's window; remove its {ignored[0]}"
            )
        if not family.end_tokens and (positive_text.strip() or negative_text.strip()):
            raise OrthonegError(f"{family.name} does not read the two text boxes: encode the text, and connect it")
        if alpha == 0:
            return (model,)

        ends = find_ends(clip, positive_text, negative_text) if family.end_tokens else None
        concepts = [Concept(tokens, options, alpha, start, end_percent, exact, ends) for tokens, options in negative]
        patched = model.clone()
        options = patched.model_options.setdefault("transformer_options", {})
        if CONCEPTS not in options:
            patched.add_wrapper_with_key("sampler_sample", "orthoneg", sample)
            patched.add_wrapper_with_key("apply_model", "orthoneg", apply_model)
        options[CONCEPTS] = (*options.get(CONCEPTS, ()), *concepts)
        return (patched,)
