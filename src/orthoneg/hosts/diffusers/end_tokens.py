"""Finds where each prompt ends, for a family that is guided only up to there."""

import torch

from ...errors import OrthonegError
from .embeddings import MASKS
from .pipeline import Call, PipelineView

NO_END = (
    "this model is guided up to each text's end token, and bare embeddings do not say where that is. "
    "Make the {}'s with orthoneg.encode(pipe, text), or wrap them in orthoneg.Embeddings with a mask."
)


class PromptEnds:
    def __init__(self, view: PipelineView, call: Call) -> None:
        request, tokens, pictures = call.request, view.prompt_embeds(call.inputs), sum(view.guided_rows(call))
        assert view.adapter.prompt_ends is not None
        if request.get("prompt") is None or request.get("prompt_embeds") is not None:
            mask = None if request.get("prompt_embeds") is None else MASKS.get(request["prompt_embeds"])
        else:
            mask = torch.tensor(view.adapter.prompt_ends(view.pipe, request, tokens.shape[1]))
        if mask is None:
            raise OrthonegError(NO_END.format("prompt"))
        self.prompt, self.mask = tokens[-pictures:], mask.repeat_interleave(pictures // len(mask), 0)
        self.latest: tuple[torch.Tensor, torch.Tensor] | None = None

    def flags(self, tokens: torch.Tensor) -> torch.Tensor:
        """(batch, length), true up to the end tokens."""
        if self.latest is None or self.latest[0] is not tokens:  # the first step, or a callback has replaced them
            mask = self.mask if torch.equal(tokens[-len(self.prompt) :], self.prompt) else MASKS.get(tokens)
            if mask is None:
                raise OrthonegError(NO_END.format("new prompt"))
            self.latest = tokens, mask.repeat(len(tokens) // len(mask), 1).to(tokens.device)
        return self.latest[1]
