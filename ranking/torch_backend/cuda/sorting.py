"""A stable radix sort of as many pairs as a number on the device says.

`torch.sort` needs that number on the host. It would have to wait for it, or sort all the room
that there is, of which an owner's own ids fill a quarter.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

_DIGIT_BITS, _TILE = 5, 128
_MOST_PROGRAMS = 1024


def sort_pairs(keys: Tensor, values: Tensor, count: Tensor, limit: int) -> tuple[Tensor, Tensor]:
    """The first `count` pairs by rising key, which is below `limit`. It overwrites its input."""
    programs, digits = min(triton.cdiv(len(keys), _TILE), _MOST_PROGRAMS), 1 << _DIGIT_BITS
    given, spare = (keys, values), (torch.empty_like(keys), torch.empty_like(values))
    counts = keys.new_empty(digits * programs)
    for shift in range(0, (limit - 1).bit_length(), _DIGIT_BITS):
        count_digits[(programs,)](count, given[0], counts, shift, digits, _TILE)
        ends = counts.cumsum(0, dtype=counts.dtype)
        move_by_digit[(programs,)](count, *given, *spare, counts, ends, shift, digits, _TILE)
        given, spare = spare, given
    return given


@triton.jit
def _stretch(count: tl.tensor, tile: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """Where this program's pairs start and end."""
    total = tl.load(count).to(tl.int64)
    length = ((total + tl.num_programs(0) * tile - 1) // (tl.num_programs(0) * tile)) * tile
    return tl.program_id(0) * length, tl.minimum((tl.program_id(0) + 1) * length, total)


@triton.jit
def _one_hot(
    key: tl.tensor, is_real: tl.tensor, shift: tl.tensor, digits: tl.constexpr
) -> tl.tensor:
    digit = (key >> shift) & (digits - 1)
    return ((digit[:, None] == tl.arange(0, digits)[None, :]) & is_real[:, None]).to(tl.int32)


@triton.jit
def count_digits(
    count: tl.tensor,
    keys: tl.tensor,
    counts: tl.tensor,
    shift: tl.tensor,
    digits: tl.constexpr,
    tile: tl.constexpr,
) -> None:
    """`counts` is [digits, programs], so its running sum gives the sorted places."""
    start, stop = _stretch(count, tile)
    seen = tl.zeros((tile, digits), tl.int32)
    while start < stop:
        position = start + tl.arange(0, tile)
        seen += _one_hot(
            tl.load(keys + position, position < stop, 0), position < stop, shift, digits
        )
        start += tile
    tl.store(counts + tl.arange(0, digits) * tl.num_programs(0) + tl.program_id(0), tl.sum(seen, 0))


@triton.jit
def move_by_digit(
    count: tl.tensor,
    keys: tl.tensor,
    values: tl.tensor,
    moved_keys: tl.tensor,
    moved_values: tl.tensor,
    counts: tl.tensor,
    ends: tl.tensor,
    shift: tl.tensor,
    digits: tl.constexpr,
    tile: tl.constexpr,
) -> None:
    start, stop = _stretch(count, tile)
    own = tl.arange(0, digits) * tl.num_programs(0) + tl.program_id(0)
    free = tl.load(ends + own) - tl.load(counts + own)  # the next place for each digit
    while start < stop:
        position = start + tl.arange(0, tile)
        is_real = position < stop
        key = tl.load(keys + position, is_real, 0)
        hot = _one_hot(key, is_real, shift, digits)
        place = tl.sum(hot * (free[None, :] + tl.cumsum(hot, 0) - 1), 1)
        tl.store(moved_keys + place, key, is_real)
        tl.store(moved_values + place, tl.load(values + position, is_real, 0), is_real)
        free += tl.sum(hot, 0)
        start += tile
