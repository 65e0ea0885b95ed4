"""Fused embedding kernels for the CPU.

`table` [R, E] holds every feature's rows, feature f from `first_rows[f]`. Bag b * F + f is
`ids[offsets[bag] : offsets[bag + 1]]`. An id outside its table, such as NO_ID, is passed over.
No result depends on the number of threads.
"""

import math

import numpy as np
from numba import prange

from ranking.core.kernels.jit import kernel
from ranking.core.kernels.simd import LANES, load, prefetch, splat, sqrt, store, sum_lanes

SGD, ADAGRAD, ROWWISE_ADAGRAD, LAZY_ADAM = range(4)
RULES = {"sgd": SGD, "adagrad": ADAGRAD, "rowwise_adagrad": ROWWISE_ADAGRAD, "lazy_adam": LAZY_ADAM}

_CACHE_LINE = 64
_BLOCK_ROWS = 32
_LINES_AHEAD = 48  # of cache lines that are asked for before they are needed
_DIGIT_BITS = 11  # of a radix sort, whose counts then fit the first cache


def empty_aligned(*shape: int) -> np.ndarray:
    """float32, from the start of a cache line. NumPy asks for huge pages, as no framework does."""
    size = 4 * math.prod(shape)
    room = np.empty(size + _CACHE_LINE, np.uint8)
    return room[-room.ctypes.data % _CACHE_LINE :][:size].view(np.float32).reshape(shape)


@kernel(parallel=True)
def pool(
    table: np.ndarray,
    first_rows: np.ndarray,
    ids: np.ndarray,
    offsets: np.ndarray,
    mean: bool,
    pooled: np.ndarray,
) -> None:
    """Looks up and pools each bag into `pooled` [B, F, E]."""
    for block in prange(-(-len(pooled) // _BLOCK_ROWS)):
        _pool_block(table, first_rows, ids, offsets, mean, pooled, np.int64(block) * _BLOCK_ROWS)


@kernel()
def _pool_block(
    table: np.ndarray,
    first_rows: np.ndarray,
    ids: np.ndarray,
    offsets: np.ndarray,
    mean: bool,
    pooled: np.ndarray,
    first_row: int,
) -> None:
    _, features, width = pooled.shape
    first_bag = first_row * features
    bags = min(_BLOCK_ROWS, len(pooled) - first_row) * features
    ahead = 1 + _LINES_AHEAD * LANES // width
    # Where each present id's row starts, so that later rows can be fetched while one is added.
    starts = np.zeros(offsets[first_bag + bags] - offsets[first_bag] + ahead + 1, np.int64)
    ends, count, feature = np.empty(bags, np.uintp), np.uintp(0), 0
    for bag in range(bags):
        first, size = first_rows[feature], first_rows[feature + 1] - first_rows[feature]
        for at in range(np.uintp(offsets[first_bag + bag]), np.uintp(offsets[first_bag + bag + 1])):
            starts[count] = (first + ids[at]) * width
            count += np.uintp(np.uintp(np.int64(ids[at])) < np.uintp(size))
        ends[bag], feature = count, feature + 1 if feature + 1 < features else 0

    source, target, begin = table.reshape(-1), pooled.reshape(-1), np.uintp(0)
    later = starts[ahead:]
    for bag in range(bags):
        end = ends[bag]
        share = splat(1 / np.float32(end - begin) if mean and end > begin else 1)
        for column in range(0, width, LANES):
            total = splat(0)
            for at in range(begin, end):
                prefetch(source, later[at] + column)
                total += load(source, starts[at] + column, width - column)
            store(target, (first_bag + bag) * width + column, width - column, total * share)
        begin = end


@kernel(parallel=True)
def update(
    table: np.ndarray,
    squares: np.ndarray,
    means: np.ndarray,
    first_rows: np.ndarray,
    ids: np.ndarray,
    offsets: np.ndarray,
    mean: bool,
    grads: np.ndarray,
    rule: int,
    rate: float,
    terms: tuple[float, float, float],
    threads: int,
) -> None:
    """Updates the rows in the batch from the pooled gradients [B, F, E].

    `squares`, `means`, `rate` and `terms` are as `core/config/optimizers.py` gives them to kernels.
    Each feature's ids are sorted, so that equal ones form a run. All threads then share the runs.
    """
    rooms, owners = _plan(offsets, grads.shape[1], threads)
    entries, runs = np.empty(rooms[-1], np.uint64), np.empty(rooms[-1], np.uint32)
    run_counts = np.empty(grads.shape[1], np.int64)
    shares = np.empty((grads.shape[1], grads.shape[0]), np.float32)
    settings = np.array((rate, *terms), np.float32)
    for thread in prange(threads):
        for feature in range(grads.shape[1]):
            if owners[feature] == thread:
                room = slice(rooms[feature], rooms[feature + 1])
                run_counts[feature] = _sort_into_runs(
                    first_rows, ids, offsets, feature, mean, entries[room], runs[room], shares
                )
    for thread in prange(threads):
        for feature in range(grads.shape[1]):
            start = rooms[feature] + run_counts[feature] * np.int64(thread) // threads
            stop = rooms[feature] + run_counts[feature] * (np.int64(thread) + 1) // threads
            _apply(
                table[first_rows[feature] :],
                squares[first_rows[feature] :],
                means[first_rows[feature] :],
                entries[rooms[feature] :],
                runs[start : stop + 1],
                grads,
                feature,
                shares[feature],
                rule,
                settings,
            )


@kernel()
def _plan(offsets: np.ndarray, features: int, threads: int) -> tuple[np.ndarray, np.ndarray]:
    """Where each feature's entries start, with one to spare, and the thread that sorts them."""
    rooms = np.zeros(features + 1, np.int64)
    for feature in range(features):
        rooms[feature + 1] = rooms[feature] + 1
        for bag in range(feature, len(offsets) - 1, features):
            rooms[feature + 1] += offsets[bag + 1] - offsets[bag]
    owners = np.empty(features, np.int64)
    for feature in range(features):
        owners[feature] = (rooms[feature] + rooms[feature + 1]) * threads // (2 * rooms[-1])
    return rooms, owners


@kernel()
def _sort_into_runs(
    first_rows: np.ndarray,
    ids: np.ndarray,
    offsets: np.ndarray,
    feature: int,
    mean: bool,
    entries: np.ndarray,
    runs: np.ndarray,
    shares: np.ndarray,
) -> np.int64:
    """Fills `entries` with id << 32 | batch row, and `runs` with where each id's begin and end.

    `shares` [F, B] gets the part of each bag's gradient that goes to one id.
    """
    features, batch_size = shares.shape
    size, bits = first_rows[feature + 1] - first_rows[feature], 1
    while size > 1 << bits:
        bits += 1
    passes = -(-bits // _DIGIT_BITS)
    digit_bits = -(-bits // passes)
    spare = np.empty(len(entries), np.uint64)
    source, target = (spare, entries) if passes % 2 else (entries, spare)
    count, high, one = np.uintp(0), np.uint64(32), np.uintp(1)
    for row in range(batch_size):
        bag, before = row * features + feature, count
        for at in range(np.uintp(offsets[bag]), np.uintp(offsets[bag + 1])):
            value = np.uint64(np.int64(ids[at]))
            source[count] = value << high | np.uint64(row)
            count += np.uintp(value < np.uint64(size))
        shares[feature, row] = 1 / np.float32(count - before) if mean and count > before else 1

    mask = np.uint64((1 << digit_bits) - 1)
    for number in range(passes):
        shift, places = np.uint64(32 + number * digit_bits), np.zeros(1 << digit_bits, np.uint32)
        for at in range(count):
            places[source[at] >> shift & mask] += 1
        total = 0
        for digit in range(len(places)):
            places[digit], total = total, total + places[digit]
        for at in range(count):
            digit_value = source[at] >> shift & mask
            target[places[digit_value]] = source[at]
            places[digit_value] += 1
        source, target = target, source

    found, previous = np.uintp(0), ~np.uint64(0)
    for at in range(count):
        runs[found] = at
        found += one if entries[at] >> high != previous else np.uintp(0)
        previous = entries[at] >> high
    runs[found] = count
    return np.int64(found)


@kernel()
def _apply(
    table: np.ndarray,
    squares: np.ndarray,
    means: np.ndarray,
    entries: np.ndarray,
    runs: np.ndarray,
    grads: np.ndarray,
    feature: int,
    shares: np.ndarray,
    rule: int,
    settings: np.ndarray,
) -> None:
    rate, epsilon, mean_share, variance_share = settings
    _, features, width = grads.shape
    values, source = table.reshape(-1), grads.reshape(-1)
    squares, means = squares.reshape(-1), means.reshape(-1)
    sums, ahead = np.empty(width, np.float32), 1 + _LINES_AHEAD * LANES // (2 * width)
    high, low = np.uint64(32), np.uint64(0xFFFFFFFF)
    for run in range(len(runs) - 1):
        begin, end = np.uintp(runs[run]), np.uintp(runs[run + 1])
        row = np.int64(entries[begin] >> high)
        later = np.int64(entries[runs[min(run + ahead, len(runs) - 2)]] >> high)
        energy = splat(0)
        for column in range(0, width, LANES):
            place, left, grad = row * width + column, width - column, splat(0)
            prefetch(values, later * width + column)
            for at in range(begin, end):
                batch_row = entries[at] & low
                start = (np.int64(batch_row) * features + feature) * width + column
                grad += load(source, start, left) * splat(shares[batch_row])
            if rule == ROWWISE_ADAGRAD:
                store(sums, column, left, grad)
                energy += grad * grad
                continue
            if rule == ADAGRAD:
                prefetch(squares, later * width + column)
                total = load(squares, place, left) + grad * grad
                store(squares, place, left, total)
                grad = grad / (sqrt(total) + splat(epsilon))
            if rule == LAZY_ADAM:
                prefetch(squares, later * width + column)
                prefetch(means, later * width + column)
                first, second = load(means, place, left), load(squares, place, left)
                first += (grad - first) * splat(mean_share)
                second += (grad * grad - second) * splat(variance_share)
                store(means, place, left, first)
                store(squares, place, left, second)
                grad = first / (sqrt(second) + splat(epsilon))
            store(values, place, left, load(values, place, left) - splat(rate) * grad)
        if rule == ROWWISE_ADAGRAD:
            prefetch(squares, later)
            squares[row] += sum_lanes(energy) / np.float32(width)
            step = splat(rate / (np.sqrt(squares[row]) + epsilon))
            for column in range(0, width, LANES):
                place, left = row * width + column, width - column
                moved = load(values, place, left) - step * load(sums, column, left)
                store(values, place, left, moved)
