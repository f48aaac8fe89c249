"""A mask's weight for each image token."""

import torch
from torch import Tensor
from torch.nn.functional import interpolate, pad


def token_weights(levels: Tensor, grids: list[tuple[int, int]], tokens: int, first: int = 0) -> Tensor:
    """From (rows, height, width) to (rows, 1, tokens, 1). The tokens of `grids` begin at `first`.

    The mask is stretched over the picture, and over each reference. Other tokens get its lowest value.
    """
    weights = torch.cat([interpolate(levels[:, None], grid, mode="area").flatten(1) for grid in grids], 1)
    least = weights.amin(1, keepdim=True)
    return (pad(weights - least, (first, tokens - first - weights.shape[1])) + least)[:, None, :, None]
