"""DLRM's interaction in one pass each way. A framework would run thousands of tiny products."""

import numpy as np
from numba import prange

from ranking.core.kernels.jit import kernel
from ranking.core.kernels.simd import LANES, load, splat, store, sum_lanes

_BLOCK_ROWS = 32


@kernel(parallel=True)
def interact(first: np.ndarray, others: np.ndarray, result: np.ndarray) -> None:
    """[B, E], [B, N - 1, E] -> [B, E + N(N-1)/2]: `first`, and the products of pairs i > j."""
    for block in prange(-(-len(first) // _BLOCK_ROWS)):
        rows = slice(block * _BLOCK_ROWS, (block + 1) * _BLOCK_ROWS)
        _multiply(first[rows], others[rows], result[rows])


@kernel(parallel=True)
def interaction_gradients(
    first: np.ndarray,
    others: np.ndarray,
    grads: np.ndarray,
    first_grads: np.ndarray,
    others_grads: np.ndarray,
) -> None:
    for block in prange(-(-len(first) // _BLOCK_ROWS)):
        rows = slice(block * _BLOCK_ROWS, (block + 1) * _BLOCK_ROWS)
        _spread(first[rows], others[rows], grads[rows], first_grads[rows], others_grads[rows])


@kernel()
def _multiply(first: np.ndarray, others: np.ndarray, result: np.ndarray) -> None:
    rows, count, width = others.shape
    lead, rest, target = first.reshape(-1), others.reshape(-1), result.reshape(-1)
    place = np.uintp(0)
    for row in range(rows):
        for column in range(width):
            target[place + np.uintp(column)] = first[row, column]
        place += np.uintp(width)
        start = row * count * width
        for one in range(start, start + count * width, width):
            target[place] = _dot(lead, row * width, rest, one, width)
            for other in range(start, one, width):
                place += np.uintp(1)
                target[place] = _dot(rest, other, rest, one, width)
            place += np.uintp(1)


@kernel(_nrt=False, forceinline=True)
def _dot(left: np.ndarray, one: int, right: np.ndarray, other: int, width: int) -> float:
    total = load(left, one, width) * load(right, other, width)
    for column in range(LANES, width, LANES):
        rest = width - column
        total += load(left, one + column, rest) * load(right, other + column, rest)
    return sum_lanes(total)


@kernel()
def _spread(
    first: np.ndarray,
    others: np.ndarray,
    grads: np.ndarray,
    first_grads: np.ndarray,
    others_grads: np.ndarray,
) -> None:
    """Each vector's gradient is the sum of the others, each times its product's gradient."""
    rows, count, width = others.shape
    lead, rest = first.reshape(-1), others.reshape(-1)
    lead_target, target = first_grads.reshape(-1), others_grads.reshape(-1)
    # Four vectors are summed at a time, so that no sum waits for its own last addition.
    factors = np.zeros((count + 1, count + 4), np.float32)
    for row in range(rows):
        place = width
        for one in range(1, count + 1):
            for other in range(one):
                factors[one, other] = factors[other, one] = grads[row, place]
                place += 1
        for column in range(0, width, LANES):
            start, left = row * count * width + column, width - column
            for one in range(0, count + 1, 4):
                vector = load(lead, row * width + column, left)
                a, b = vector * splat(factors[0, one]), vector * splat(factors[0, one + 1])
                c, d = vector * splat(factors[0, one + 2]), vector * splat(factors[0, one + 3])
                for other in range(1, count + 1):
                    vector = load(rest, start + (other - 1) * width, left)
                    a += vector * splat(factors[other, one])
                    b += vector * splat(factors[other, one + 1])
                    c += vector * splat(factors[other, one + 2])
                    d += vector * splat(factors[other, one + 3])
                if one:
                    store(target, start + (one - 1) * width, left, a)
                else:
                    direct = load(grads.reshape(-1), row * grads.shape[1] + column, left)
                    store(lead_target, row * width + column, left, a + direct)
                if one < count:
                    store(target, start + one * width, left, b)
                if one + 1 < count:
                    store(target, start + (one + 1) * width, left, c)
                if one + 2 < count:
                    store(target, start + (one + 2) * width, left, d)
