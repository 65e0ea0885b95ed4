"""A factorization machine's interaction."""

from torch import Tensor


def sum_of_pairs(vectors: Tensor) -> Tensor:
    """Of the dot products of all pairs of vectors: [B, N, E] -> [B]."""
    return (vectors.sum(dim=1).square() - vectors.square().sum(dim=1)).sum(dim=1) / 2
