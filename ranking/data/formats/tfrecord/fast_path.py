"""The fast path for records that all have the same kinds and counts, and whole numbers for ids.

Each value then has a known place in the rows, and goes straight there. Any doubt leaves all the
records to the decoder in `examples`, from which a fault can be put into words.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from ranking.core.features import offsets_of
from ranking.core.kernels.intrinsics import (
    SPAN_BYTES,
    WORD_BYTES,
    bytes_below,
    load_word,
    lowest_one,
)
from ranking.core.kernels.jit import kernel
from ranking.data.formats.arrow_cells import to_tokens
from ranking.data.formats.feature_spec import BYTES, FLOAT, INT64
from ranking.data.formats.row_check import RowCheck
from ranking.data.formats.table import TableLayout
from ranking.data.formats.tfrecord.examples import Examples
from ranking.data.formats.tfrecord.feature_keys import Keys, find_key, key_table, keys_of
from ranking.data.formats.tfrecord.framing import (
    FOOTER_BYTES,
    HEADER_BYTES,
    masked_crc,
    read_uint32,
)
from ranking.data.formats.tfrecord.wire import FAILED, FIRST_FIELD, SIZED, field_at, map_entry
from ranking.data.rows import RawRows

_SLACK = SPAN_BYTES + WORD_BYTES  # loaded past a record's end, at most
_KEY_WORDS = 3  # longer keys are looked up each time
_ONE, _ALL = np.uint64(1), np.uint64(2**64 - 1)
_TOP_BITS = np.uint64(0x8080808080808080)
_SEVENS, _FOURTEENS, _HALF = map(np.uint64, (0x007F007F007F007F, 0x00003FFF00003FFF, 0x0FFFFFFF))

# The columns of a feature's row of the plan. It is one array, which saves the loop registers.
_KIND, _COUNT, _PLACE, _STRIDE, _FOLLOWER, _SEEN_IN, _KEY_SIZE, _KEY = range(8)
_MASK = _KEY + _KEY_WORDS


def uniform_rows(
    first: Examples, offsets: np.ndarray, table: TableLayout, check: RowCheck
) -> RawRows | None:
    """A row for each record. None unless all are shaped like the `first`, and pass the check."""
    kinds, counts = first.kinds[0], first.counts[0]
    label, weight, dense, sparse = table.names_by_role
    scalars, numeric = len(label) + len(weight), len(counts) - len(sparse)
    bags = np.array(table.bag_sizes, np.int32) if table.has_one_sparse_list else counts[numeric:]
    if not (
        counts.all()
        and (kinds[:numeric] != BYTES).all()
        and (kinds[numeric:] == INT64).all()
        and (counts[:scalars] == 1).all()
        and (counts[scalars:numeric] * len(dense) == table.num_dense).all()
        and counts[numeric:].sum() == bags.sum()
    ):
        return None
    largest_ids = np.zeros(bags.sum(), np.int64)
    found = _decode(first.data, offsets, keys_of(tuple(first.names)), kinds, counts, largest_ids)
    if found is None:
        return None
    numbers, ids = found[0].astype(np.float32), found[1]
    rows = RawRows(
        label=numbers[:, 0].copy() if label else np.zeros(len(numbers), np.float32),
        weight=numbers[:, len(label)].copy() if weight else np.ones(len(numbers), np.float32),
        dense=numbers[:, scalars:].copy(),
        tokens=ids if table.encoded else to_tokens(pa.array(ids), False, table.rule),
        lengths=np.tile(bags, (len(numbers), 1)),
    )
    # One row with the largest id of each place stands for all the bags, which saves a pass.
    are_bags_good = check.passes(replace(rows.slice(0, 1), tokens=largest_ids))
    are_numbers_good = replace(check, encoded=False, bag_sizes=None).passes(rows)
    return rows if are_bags_good and are_numbers_good else None


def _decode(
    data: np.ndarray,
    offsets: np.ndarray,
    keys: Keys,
    kinds: np.ndarray,
    counts: np.ndarray,
    largest_ids: np.ndarray,
) -> tuple[np.ndarray, np.ndarray] | None:
    """The numbers, float64 [N, M], and the ids, flat. None unless every record fits.

    Each key has a kind, FLOAT or INT64, and a count. A record's last values are integers, the ids,
    and `largest_ids` is filled with the largest in each of their places.
    """
    records, places = len(offsets) - 1, offsets_of(counts)
    ids, numbers = len(largest_ids), int(places[-1]) - len(largest_ids)
    plan = np.zeros((len(kinds) + 1, _MASK + _KEY_WORDS), np.int64)
    is_id = places[:-1] >= numbers
    plan[:-1, _KIND], plan[:-1, _COUNT] = kinds, counts
    plan[:-1, _PLACE] = places[:-1] + np.where(is_id, -numbers, records * ids)
    plan[:-1, _STRIDE] = np.where(is_id, ids, numbers)
    _plan_keys(keys.text, keys.offsets, plan)
    values = np.empty(records * (ids + numbers), np.int64)

    # The last records are read from a copy, which has room for the loads that pass their end.
    inner = max(0, int(np.searchsorted(offsets, len(data) - _SLACK, "right")) - 1)
    rest = np.concatenate([data[offsets[inner] : offsets[-1]], np.zeros(_SLACK, np.uint8)])
    rest.flags.writeable = False  # one array type, so one compilation
    runs = (data, offsets[: inner + 1], 0), (rest, offsets[inner:] - offsets[inner], inner)
    if not all(_read_records(*run, *keys, plan, largest_ids, values) for run in runs):
        return None
    are_floats = np.repeat(kinds == FLOAT, counts)[:numbers]
    are_whole, found = _numbers(values[records * ids :].reshape(records, numbers), are_floats)
    return (found, values[: records * ids]) if are_whole else None


@kernel()
def _plan_keys(text: np.ndarray, offsets: np.ndarray, plan: np.ndarray) -> None:
    for feature in range(len(plan) - 1):
        size = offsets[feature + 1] - offsets[feature]
        plan[feature, _SEEN_IN] = FAILED
        plan[feature, _KEY_SIZE] = size if size <= _KEY_WORDS * WORD_BYTES else FAILED
        for index in range(plan[feature, _KEY_SIZE]):
            word, shift = index // WORD_BYTES, 8 * (index % WORD_BYTES)
            plan[feature, _KEY + word] |= np.int64(text[offsets[feature] + index]) << shift
            plan[feature, _MASK + word] |= 255 << shift


@kernel(_nrt=False, forceinline=True)
def _has_key(data: np.ndarray, start: int, stop: int, plan: np.ndarray, feature: int) -> bool:
    at = np.uintp(feature)
    difference = plan[at, _KEY_SIZE] ^ (stop - start)
    for word in range(_KEY_WORDS):
        found = np.int64(load_word(data, start + word * WORD_BYTES))
        difference |= (found ^ plan[at, _KEY + word]) & plan[at, _MASK + word]
    return not difference


@kernel(_nrt=False, forceinline=True)
def _packed_list(data: np.ndarray, start: int, stop: int, kind: int) -> int:
    """Where the items start, if the `Feature` is one packed list of this kind; else FAILED."""
    size = stop - start - 4
    short = kind << 3 | SIZED | size + 2 << 8 | FIRST_FIELD << 16 | size << 24
    if 0 <= size < 126 and np.int64(load_word(data, start)) & 0xFFFFFFFF == short:
        return start + 4
    tag, start, end = field_at(data, start, stop)
    if tag != kind << 3 | SIZED or end != stop:
        return FAILED
    tag, start, end = field_at(data, start, stop)
    return start if tag == FIRST_FIELD and end == stop else FAILED


@kernel(_nrt=False, forceinline=True)
def _place_words(
    data: np.ndarray, start: int, stop: int, values: np.ndarray, place: int, end: int
) -> bool:
    """Fills `values[place:end]` with the word at each varint. Says whether the count is right."""
    while start < stop:
        lasts = bytes_below(data, start, 128) & _ALL >> np.uint64(max(0, SPAN_BYTES - stop + start))
        if not lasts:
            return False
        after = start + 1
        while lasts and place < end:
            values[np.uintp(place)] = load_word(data, start)
            start, place, lasts = after + lowest_one(lasts), place + 1, lasts & lasts - _ONE
        if lasts:
            return False
    return place == end


@kernel(forceinline=True)
def _varint_in(word: np.uint64) -> np.int64:
    """FAILED if it is longer than the word. It has no branch, so that loops vectorize."""
    lasts = ~word & _TOP_BITS
    bits = word & (lasts ^ lasts - _ONE)
    bits = bits & _SEVENS | (bits >> np.uint64(8) & _SEVENS) << np.uint64(7)
    bits = bits & _FOURTEENS | (bits >> np.uint64(16) & _FOURTEENS) << np.uint64(14)
    bits = bits & _HALF | bits >> np.uint64(32) << np.uint64(28)
    return np.int64(bits) if lasts else np.int64(FAILED)


@kernel(_nrt=False)
def _finish_ids(ids: np.ndarray, largest: np.ndarray) -> bool:
    """Turns words into the varints that they start with. Says whether all had room in one."""
    signs: Any = 0
    for at in range(len(ids)):
        ids[at] = value = _varint_in(np.uint64(ids[at]))
        largest[at] = max(largest[at], value)
        signs |= value
    return bool(signs >= 0)


@kernel()
def _numbers(words: np.ndarray, are_floats: np.ndarray) -> tuple[bool, np.ndarray]:
    numbers, are_whole = np.empty(words.shape, np.float64), True
    for row in range(len(words)):
        for at in range(len(are_floats)):
            if are_floats[at]:
                numbers[row, at] = np.uint32(words[row, at]).view(np.float32)
            else:
                numbers[row, at] = value = _varint_in(np.uint64(words[row, at]))
                are_whole &= value != FAILED
    return are_whole, numbers


@kernel()
def _read_records(
    data: np.ndarray,
    offsets: np.ndarray,
    first_row: int,
    keys: np.ndarray,
    key_offsets: np.ndarray,
    tail: int,
    plan: np.ndarray,
    largest_ids: np.ndarray,
    values: np.ndarray,
) -> bool:
    table, ids = key_table(keys, key_offsets, tail), len(largest_ids)
    for record in range(len(offsets) - 1):
        start, stop = offsets[record] + HEADER_BYTES, offsets[record + 1] - FOOTER_BYTES
        row = first_row + record
        tag, entry, end = field_at(data, start, stop)
        if not (
            tag == FIRST_FIELD
            and end == stop
            and masked_crc(data, start, stop) == read_uint32(data, stop)
            and _read_entries(data, entry, stop, row, keys, key_offsets, tail, table, plan, values)
            and _finish_ids(values[row * ids : (row + 1) * ids], largest_ids)
        ):
            return False
    return True


@kernel(_nrt=False)
def _read_entries(
    data: np.ndarray,
    position: int,
    stop: int,
    row: int,
    keys: np.ndarray,
    key_offsets: np.ndarray,
    tail: int,
    table: np.ndarray,
    plan: np.ndarray,
    values: np.ndarray,
) -> bool:
    """Whether each feature was there once, and as planned."""
    left = previous = len(plan) - 1
    while position < stop:
        tag, entry, position = field_at(data, position, stop)
        key_start, key_stop, start, end = map_entry(data, entry, position)
        if tag != FIRST_FIELD or key_start == FAILED:
            return False
        # Writers mostly keep to one order, so this guess saves the hashing.
        feature = plan[np.uintp(previous), _FOLLOWER]
        if not _has_key(data, key_start, key_stop, plan, feature):
            feature = find_key(data, key_start, key_stop, keys, key_offsets, tail, table)
            if feature == FAILED:
                continue
            plan[previous, _FOLLOWER] = feature
        at = np.uintp(feature)
        kind, count = plan[at, _KIND], plan[at, _COUNT]
        place = plan[at, _PLACE] + row * plan[at, _STRIDE]
        start = _packed_list(data, start, end, kind)
        if start == FAILED or plan[at, _SEEN_IN] == row:
            return False
        if kind != FLOAT:
            if not _place_words(data, start, end, values, place, place + count):
                return False
        elif end - start != 4 * count:
            return False
        while kind == FLOAT and start < end:
            values[np.uintp(place)] = load_word(data, start)
            start, place = start + 4, place + 1
        plan[at, _SEEN_IN], previous, left = row, feature, left - 1
    return not left
