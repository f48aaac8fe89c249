"""Padding folding: a few weighted tokens in place of a text's hundreds of nearly equal ones.

Where text has no positions, equal tokens stay equal through every block, and n of them act as one whose
key has the bias log n. So the padding is clustered, and each cluster is computed as its mean. Where it has
positions, only neighbours can stand for each other.
"""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import one_hot

FOLDED_DTYPES = (torch.float16, torch.bfloat16)  # rounding there already errs more than folding does
TOLERANCE = 0.02  # ‖folded − original‖ / ‖original‖ over the padding
BUCKET = 16  # folded lengths are multiples of this
WORTHWHILE = 0.75  # fold only to at most this share of the length
ROUNDS = 10
NEAR = 0.05  # of a token's length. Most of T5's padding has another token so near, and hardly any word has.
ALIKE = 0.15  # ‖tokens − their mean‖ / ‖tokens‖, up to which three neighbours are taken for padding


class Folded(NamedTuple):
    tokens: Tensor  # (length, width): the real tokens, then the clusters' means
    counts: Tensor  # (length,): how many tokens each stands for
    error: float


def fold(tokens: Tensor, real: Tensor) -> Folded | None:
    """Fold the rows of `tokens` that are not `real` to the shortest length within TOLERANCE, if that saves enough.

    It draws no random numbers.
    """
    words, padding = tokens[real], tokens[~real].float()
    sizes = range(BUCKET - len(words) % BUCKET, int(WORTHWHILE * len(tokens)) - len(words) + 1, BUCKET)
    if not sizes:
        return None
    # All distances follow from the Gram matrix, which is far smaller than the tokens. Centring keeps it accurate.
    centred = padding - padding.mean(0)
    gram = (centred @ centred.T).cpu()
    energy = max(padding.square().sum().item(), torch.finfo(torch.float32).tiny)
    budget = TOLERANCE**2 * energy
    distances = gram.diag()[:, None] + gram.diag() - 2 * gram
    seeds: list[int] = []
    for size in promising(sizes, gram, budget):
        add_seeds(seeds, distances, size)
        members, squared_error = refine(gram, distances[seeds].argmin(0), size)
        if squared_error <= budget:
            members = members.to(padding.device, padding.dtype)
            counts = members.sum(0)
            means = (members.T @ padding / counts.clamp_min(1)[:, None]).to(tokens.dtype)
            error = (squared_error / energy) ** 0.5
            return Folded(torch.cat([words, means]), torch.cat([counts.new_ones(len(words)), counts]), error)
    return None


def promising(sizes: range, gram: Tensor, budget: float) -> Iterator[int]:
    """k means span k dimensions, so the eigenvalues beyond them rule out many sizes. Small ones are quicker to try."""
    yield from sizes[:3]
    beyond = torch.linalg.eigvalsh(gram).cumsum(0).flip(0)
    yield from (size for size in sizes[3:] if beyond[size - 1] <= budget)


def distinct(tokens: Tensor) -> Tensor:
    """Flags the tokens that have no other NEAR them."""
    tokens = tokens.float()
    return torch.cdist(tokens, tokens).fill_diagonal_(torch.inf).amin(1) > NEAR * tokens.norm(dim=1)


def middles(tokens: Tensor) -> Tensor | None:
    """The middle places of the triples to fold in every row of (rows, length, width), if that saves enough."""
    length = tokens.shape[1]
    triples = tokens[:, : length - length % 3].float().unflatten(1, (length // 3, 3))
    spread = (triples - triples.mean(2, keepdim=True)).norm(dim=(2, 3)) / triples.norm(dim=(2, 3)).clamp_min(1e-30)
    spread = spread.amax(0).cpu()
    count = int((spread <= ALIKE).sum())
    count -= (2 * count - length) % BUCKET // 2  # the least alike stay, and fill the bucket
    return 3 * spread.argsort(stable=True)[:count] + 1 if length - 2 * count <= WORTHWHILE * length else None


def add_seeds(seeds: list[int], distances: Tensor, size: int) -> None:
    """Grow `seeds` to `size`, each time by the token that lowers the squared error most."""
    nearest = distances[seeds].amin(0) if seeds else torch.full_like(distances[0], torch.inf)
    while len(seeds) < size:
        seeds.append(int(torch.minimum(distances, nearest).sum(1).argmin()))
        nearest = torch.minimum(nearest, distances[seeds[-1]])


def refine(gram: Tensor, labels: Tensor, size: int) -> tuple[Tensor, float]:
    """Lloyd's algorithm. Returns a one-hot (tokens, clusters) matrix and the squared error of its means."""
    for _ in range(ROUNDS):
        members = one_hot(labels, size).float()
        counts = members.sum(0)
        weights = members / counts.clamp_min(1)
        dots = gram @ weights
        distances = gram.diag()[:, None] - 2 * dots + (weights * dots).sum(0)
        squared_error = (distances * members).sum().clamp_min(0).item()
        previous, labels = labels, distances.masked_fill(counts == 0, torch.inf).argmin(1)
        if torch.equal(labels, previous):
            break
    return members, squared_error
