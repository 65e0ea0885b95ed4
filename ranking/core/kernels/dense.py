"""CPU kernels for the dense layers and for Adam, each one pass where a framework takes many.

Matrices are [B, W]. No result depends on the number of threads.
"""

import numpy as np
from numba import prange

from ranking.core.kernels.hashing import draw
from ranking.core.kernels.jit import kernel

_BLOCK_ROWS = 128
_BLOCK_VALUES = 16_384


@kernel(parallel=True)
def moments(x: np.ndarray, counted: np.ndarray) -> np.ndarray:
    """Each column's sum and sum of squares, over the counted rows: float64 [2, W]."""
    parts = np.zeros((-(-len(x) // _BLOCK_ROWS), 2, x.shape[1]))
    for block in prange(len(parts)):
        sums, squares = parts[block, 0], parts[block, 1]
        for row in range(block * _BLOCK_ROWS, min(len(x), (block + 1) * _BLOCK_ROWS)):
            if counted[row]:
                values = x[row]
                for at in range(len(values)):
                    value = np.float64(values[at])
                    sums[at] += value
                    squares[at] += value * value
    return _in_order(parts)


@kernel(parallel=True)
def activate(
    x: np.ndarray, factor: np.ndarray, shift: np.ndarray, rate: float, key: int, y: np.ndarray
) -> None:
    """y = dropout(ReLU(x × factor + shift))."""
    least, gain, zero = _least_kept(rate), np.float32(1 / (1 - rate)), np.float32(0)
    for row in prange(len(x)):
        values, results, start = x[row], y[row], np.uint32(draw(key, row))
        for at in range(len(values)):
            value = (values[at] * factor[at] + shift[at]) * gain
            is_off = (value < zero) | (_bits(start, at) < least)  # and a NaN stays
            results[at] = zero if is_off else value


@kernel(parallel=True)
def activation_sums(
    grads: np.ndarray, x: np.ndarray, y: np.ndarray, mean: np.ndarray
) -> np.ndarray:
    """Each column's Σg and Σg(x - mean), where `activate` gave more than 0: float64 [2, W]."""
    parts = np.zeros((-(-len(x) // _BLOCK_ROWS), 2, x.shape[1]), np.float32)
    for block in prange(len(parts)):
        sums, products = parts[block, 0], parts[block, 1]
        for row in range(block * _BLOCK_ROWS, min(len(x), (block + 1) * _BLOCK_ROWS)):
            of_row, values, results = grads[row], x[row], y[row]
            for at in range(len(values)):
                grad = of_row[at] * np.float32(results[at] > 0)
                sums[at] += grad
                products[at] += grad * (values[at] - mean[at])
    return _in_order(parts)


@kernel(parallel=True)
def activation_gradient(
    grads: np.ndarray, x: np.ndarray, y: np.ndarray, counted: np.ndarray, terms: np.ndarray
) -> None:
    """x becomes g × factor where y > 0, less offset + slope × (x - mean) in the counted rows."""
    factor, offset, slope, mean = terms[0], terms[1], terms[2], terms[3]
    for row in prange(len(x)):
        of_row, values, results, share = grads[row], x[row], y[row], counted[row]
        for at in range(len(values)):
            direct = of_row[at] * np.float32(results[at] > 0) * factor[at]
            values[at] = direct - share * (offset[at] + slope[at] * (values[at] - mean[at]))


@kernel(parallel=True)
def dropout(x: np.ndarray, rate: float, key: int, y: np.ndarray) -> None:
    """With the same key, it is its own gradient."""
    least, gain, zero = _least_kept(rate), np.float32(1 / (1 - rate)), np.float32(0)
    for row in prange(len(x)):
        values, results, start = x[row], y[row], np.uint32(draw(key, row))
        for at in range(len(values)):
            results[at] = values[at] * (zero if _bits(start, at) < least else gain)


@kernel(parallel=True)
def squared_norm(values: np.ndarray, grads: np.ndarray, l2: float) -> float:
    """Of grads + l2 × values, which are flat."""
    parts = np.zeros((-(-len(values) // _BLOCK_VALUES), 1, 1))
    for block in prange(len(parts)):
        part = slice(block * _BLOCK_VALUES, (block + 1) * _BLOCK_VALUES)
        parts[block, 0, 0] = _squares(values[part], grads[part], np.float32(l2))
    return float(_in_order(parts)[0, 0])


@kernel(parallel=True)
def adam(
    values: np.ndarray, grads: np.ndarray, mean: np.ndarray, variance: np.ndarray, terms: np.ndarray
) -> None:
    """All are flat. `terms`, float32, are as they are unpacked here."""
    l2, clip, kept, mean_share, variance_share, step_size, root_weight, epsilon = terms
    for block in prange(-(-len(values) // _BLOCK_VALUES)):
        part = slice(block * _BLOCK_VALUES, (block + 1) * _BLOCK_VALUES)
        weights, of_part, means, variances = values[part], grads[part], mean[part], variance[part]
        for at in range(len(weights)):
            weight = weights[at]
            grad = (of_part[at] + l2 * weight) * clip
            first = means[at] + (grad - means[at]) * mean_share
            second = variances[at] + (grad * grad - variances[at]) * variance_share
            means[at], variances[at] = first, second
            scale = np.sqrt(second) / root_weight + epsilon
            weights[at] = weight * kept - step_size * first / scale


@kernel(fastmath={"reassoc"})
def _squares(values: np.ndarray, grads: np.ndarray, l2: np.float32) -> float:
    total = 0.0
    for at in range(len(values)):
        grad = np.float64(grads[at] + l2 * values[at])
        total += grad * grad
    return total


@kernel()
def _in_order(parts: np.ndarray) -> np.ndarray:
    total = np.zeros(parts.shape[1:])
    for part in parts:
        total += part
    return total


@kernel()
def _least_kept(rate: float) -> np.uint32:
    return np.uint32(rate * 2.0**32)


@kernel()
def _bits(start: np.uint32, at: int) -> np.uint32:
    """MurmurHash3's last step. Unlike `draw` it has 32 bits, so a register takes 8 or 16."""
    bits = np.uint32(start + np.uint32(at) * np.uint32(0x9E3779B9))
    bits = np.uint32((bits ^ (bits >> np.uint32(16))) * np.uint32(0x85EBCA6B))
    bits = np.uint32((bits ^ (bits >> np.uint32(13))) * np.uint32(0xC2B2AE35))
    return np.uint32(bits ^ (bits >> np.uint32(16)))
