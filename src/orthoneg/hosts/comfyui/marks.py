"""Tells the rows of a call apart, and where in the picture each lies.

Every conditioning carries its number, and the concepts' masks. ComfyUI and other nodes batch, crop and tile those as
they do the latents. The prompts are numbered from 1, and the unconditional side has 0.
"""

from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from ...engine.patches import Inputs
from ...errors import OrthonegError
from ...families.base import ComfyUIAdapter, Grid
from .negative import Concept

NUMBERS, MASKS = "orthoneg_numbers", "orthoneg_masks"
FINER = 2  # than the latents. TiledDiffusion fails on a tensor of their own size.


def grid_of(latents: Tensor, adapter: ComfyUIAdapter) -> Grid:
    height, width = (-(-side // adapter.patch) for side in latents.shape[-2:])
    return height, width


def levels_of(concept: Concept, size: torch.Size) -> Tensor | None:
    """(pictures or 1, height, width), where it has a mask or an area."""
    if concept.mask is None and concept.area is None:
        return None
    mask = torch.ones(size) if concept.mask is None else concept.mask.float().cpu()
    levels = interpolate(mask.reshape(-1, 1, *mask.shape[-2:]), size, mode="area")[:, 0].clamp(0, 1)
    if concept.area is None:
        return levels
    height, width, top, left = concept.area[-4:]
    if concept.area[0] == "percentage":
        height, width, top, left = (round(x * side) for x, side in zip(concept.area[1:], [*size] * 2, strict=True))
    inside = torch.zeros(size)
    inside[top : top + height, left : left + width] = 1
    return levels * inside


@cache
def finer_cond() -> Any:
    from comfy.conds import CONDNoiseShape

    class FinerCond(CONDNoiseShape):
        def process_cond(self, batch_size: int, area: list[int] | None, **others: Any) -> Any:
            return super().process_cond(batch_size, area and [FINER * x for x in area], **others)

    return FinerCond


def mark(conds: dict[str, Any], masks: list[Tensor], latents: Tensor) -> None:
    """`conds` is a guider's, for one run."""
    from comfy.conds import CONDRegular
    from comfy.utils import repeat_to_batch_size

    shared = {}
    if masks:
        planes = torch.stack([repeat_to_batch_size(mask, len(latents)) for mask in masks], 1)
        planes = planes if latents.ndim == 4 else planes[:, :, None].expand(-1, -1, *latents.shape[2:])
        shared[MASKS] = finer_cond()(interpolate(planes, scale_factor=FINER))
    for side, own in conds.items():
        for index, cond in enumerate(own or ()):
            number = CONDRegular(torch.tensor([index + 1 if side == "positive" else 0]))
            own[index] = cond | {"model_conds": cond["model_conds"] | shared | {NUMBERS: number}}


def take_marks(conds: Inputs, latents: Tensor) -> tuple[tuple[int, ...], Tensor | None]:
    """Takes them out of a call's arguments: each row's number, and any masks as (rows, masks, height, width)."""
    numbers, masks = conds.pop(NUMBERS, None), conds.pop(MASKS, None)
    if numbers is not None and len(numbers) != len(latents):
        raise OrthonegError("another node has changed the batch, but not its conditioning, so no row can be guided")
    if masks is not None and [*masks.shape[-2:]] != [FINER * side for side in latents.shape[-2:]]:
        raise OrthonegError("another node crops or resizes the latents, and the negative's mask cannot follow that")
    prompts = () if numbers is None else tuple(numbers.tolist())
    return prompts, masks if masks is None or masks.ndim == 4 else masks[:, :, 0]
