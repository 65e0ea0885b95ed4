"""Fused embedding kernels for CUDA, with the layout that `core/kernels/embedding.py` describes.

No shape depends on the ids, so nothing waits for the host, and no sum is atomic, so results repeat.
An update drops the ids that lie outside the tables, as other shards' do, and sorts the rest by row.
Each run of one row is then summed and applied by its first entry.
A popular row's run is long, so the whole chunks within it are summed in parallel beforehand.
"""

import triton
import triton.language as tl

SGD, ADAGRAD, ROWWISE_ADAGRAD, LAZY_ADAM = (tl.constexpr(rule) for rule in range(4))


@triton.jit
def _bags(
    offsets: tl.tensor, batch_size: tl.tensor, features: tl.tensor, block: tl.constexpr
) -> tuple[tl.tensor, tl.tensor, tl.tensor, tl.tensor]:
    """This program's bags, all of one feature: which are real, their numbers, starts and ends."""
    row = tl.program_id(0) * block + tl.arange(0, block)
    is_real = row < batch_size
    bag = row.to(tl.int64) * features + tl.program_id(1)
    return is_real, bag, tl.load(offsets + bag, is_real, 0), tl.load(offsets + bag + 1, is_real, 0)


@triton.jit
def pool(
    table: tl.tensor,
    first_rows: tl.tensor,
    ids: tl.tensor,
    offsets: tl.tensor,
    pooled: tl.tensor,
    batch_size: tl.tensor,
    features: tl.tensor,
    is_mean: tl.constexpr,
    width: tl.constexpr,
    columns: tl.constexpr,
    block: tl.constexpr,
) -> None:
    is_real, bag, position, stop = _bags(offsets, batch_size, features, block)
    first = tl.load(first_rows + tl.program_id(1))
    size = tl.load(first_rows + tl.program_id(1) + 1) - first
    column = tl.arange(0, columns)[None, :]
    total, count = tl.zeros((block, columns), tl.float32), tl.zeros((block,), tl.float32)
    left, coming = tl.max(stop - position), tl.load(ids + position, position < stop, -1)
    while left > 0:
        value, position, left = coming, position + 1, left - 1
        coming = tl.load(ids + position, position < stop, -1)
        present = (value >= 0) & (value < size)
        vectors = table + (first + value)[:, None] * width + column
        total += tl.load(vectors, present[:, None] & (column < width), 0.0)
        count += present.to(tl.float32)
    if is_mean:
        total /= tl.maximum(count, 1.0)[:, None]
    tl.store(pooled + bag[:, None] * width + column, total, is_real[:, None] & (column < width))


@triton.jit
def count_ids(
    first_rows: tl.tensor,
    ids: tl.tensor,
    offsets: tl.tensor,
    counts: tl.tensor,
    shares: tl.tensor,
    batch_size: tl.tensor,
    features: tl.tensor,
    is_mean: tl.constexpr,
    block: tl.constexpr,
) -> None:
    """How many ids of each bag lie within its table, and the share of its gradient for each."""
    is_real, bag, position, stop = _bags(offsets, batch_size, features, block)
    size = tl.load(first_rows + tl.program_id(1) + 1) - tl.load(first_rows + tl.program_id(1))
    count, left = tl.zeros((block,), tl.int32), tl.max(stop - position)
    while left > 0:
        value = tl.load(ids + position, position < stop, -1)
        count += ((value >= 0) & (value < size)).to(tl.int32)
        position, left = position + 1, left - 1
    tl.store(counts + bag, count, is_real)
    if is_mean:
        tl.store(shares + bag, 1.0 / tl.maximum(count.to(tl.float32), 1.0), is_real)
    else:
        tl.store(shares + bag, 1.0, is_real)


@triton.jit
def locate(
    first_rows: tl.tensor,
    ids: tl.tensor,
    offsets: tl.tensor,
    counts: tl.tensor,
    ends: tl.tensor,
    rows: tl.tensor,
    bags: tl.tensor,
    batch_size: tl.tensor,
    features: tl.tensor,
    block: tl.constexpr,
) -> None:
    """The row and the bag of each id that was counted, with no gaps. `ends` sums `counts`."""
    is_real, bag, position, stop = _bags(offsets, batch_size, features, block)
    first = tl.load(first_rows + tl.program_id(1))
    size = tl.load(first_rows + tl.program_id(1) + 1) - first
    place = tl.load(ends + bag, is_real, 0).to(tl.int64) - tl.load(counts + bag, is_real, 0)
    left = tl.max(stop - position)
    while left > 0:
        value = tl.load(ids + position, position < stop, -1)
        present = (value >= 0) & (value < size)
        tl.store(rows + place, first + value, present)
        tl.store(bags + place, bag, present)
        position, left, place = position + 1, left - 1, place + present.to(tl.int64)


@triton.jit
def sum_chunks(
    count: tl.tensor,
    rows: tl.tensor,
    bags: tl.tensor,
    shares: tl.tensor,
    grads: tl.tensor,
    sums: tl.tensor,
    width: tl.constexpr,
    columns: tl.constexpr,
    chunk: tl.constexpr,
) -> None:
    """Sums the gradients of each chunk of sorted entries that is all of one row."""
    number, chunks = tl.program_id(0).to(tl.int64), tl.load(count) // chunk
    column = tl.arange(0, columns)
    while number < chunks:
        if tl.load(rows + number * chunk) == tl.load(rows + number * chunk + chunk - 1):
            bag = tl.load(bags + number * chunk + tl.arange(0, chunk)).to(tl.int64)
            parts = tl.load(grads + bag[:, None] * width + column, column[None, :] < width, 0.0)
            total = tl.sum(parts.to(tl.float32) * tl.load(shares + bag)[:, None], axis=0)
            tl.store(sums + number * width + column, total, column < width)
        number += tl.num_programs(0)


@triton.jit
def update(
    table: tl.tensor,
    squares: tl.tensor,
    means: tl.tensor,
    count: tl.tensor,
    rows: tl.tensor,
    bags: tl.tensor,
    shares: tl.tensor,
    grads: tl.tensor,
    sums: tl.tensor,
    rate: tl.tensor,
    epsilon: tl.tensor,
    mean_share: tl.tensor,
    variance_share: tl.tensor,
    rule: tl.constexpr,
    width: tl.constexpr,
    columns: tl.constexpr,
    chunk: tl.constexpr,
    block: tl.constexpr,
) -> None:
    start, entries = tl.program_id(0).to(tl.int64) * block, tl.load(count)
    column = tl.arange(0, columns)[None, :]
    while start < entries:
        position = start + tl.arange(0, block)
        row = tl.load(rows + position, position < entries, -1)
        before = tl.load(rows + position - 1, (position > 0) & (position < entries), -1)
        is_first = (row >= 0) & (row != before)
        total, goes_on = tl.zeros((block, columns), tl.float32), is_first
        while tl.max(goes_on.to(tl.int32)) > 0:
            is_aligned = goes_on & (position % chunk == 0) & (position + chunk <= entries)
            leaps = is_aligned & (tl.load(rows + position + chunk - 1, is_aligned, -1) == row)
            steps = goes_on & ~leaps
            bag = tl.load(bags + position, steps, 0).to(tl.int64)
            part = tl.load(
                grads + bag[:, None] * width + column, steps[:, None] & (column < width), 0.0
            )
            total += part.to(tl.float32) * tl.load(shares + bag, steps, 0.0)[:, None]
            summed = sums + (position // chunk)[:, None] * width + column
            total += tl.load(summed, leaps[:, None] & (column < width), 0.0)
            position += tl.where(leaps, chunk, 1)
            goes_on &= tl.load(rows + position, goes_on & (position < entries), -1) == row

        place = row.to(tl.int64)[:, None] * width + column
        is_kept = is_first[:, None] & (column < width)
        if rule == ADAGRAD:
            second = tl.load(squares + place, is_kept, 0.0) + total * total
            tl.store(squares + place, second, is_kept)
            total /= tl.sqrt(second) + epsilon
        if rule == ROWWISE_ADAGRAD:
            of_row = tl.load(squares + row, is_first, 0.0) + tl.sum(total * total, 1) / width
            tl.debug_barrier()  # other threads of this program read the value to be replaced
            tl.store(squares + row, of_row, is_first)
            total /= tl.sqrt(of_row)[:, None] + epsilon
        if rule == LAZY_ADAM:
            first = tl.load(means + place, is_kept, 0.0)
            second = tl.load(squares + place, is_kept, 0.0)
            first += (total - first) * mean_share
            second += (total * total - second) * variance_share
            tl.store(means + place, first, is_kept)
            tl.store(squares + place, second, is_kept)
            total = first / (tl.sqrt(second) + epsilon)
        values = tl.load(table + place, is_kept, 0.0)
        tl.store(table + place, values - tl.load(rate) * total, is_kept)
        start += tl.num_programs(0) * block
