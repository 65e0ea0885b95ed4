"""TFRecord files with one `tf.train.Example` a row."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from ranking.core.jit import kernel
from ranking.data.formats import framing
from ranking.data.formats.cells import INVALID, parse_id, parse_token
from ranking.data.formats.columns import Columns
from ranking.data.formats.examples import (
    BYTES,
    FLOAT,
    INT64,
    KIND_NAMES,
    Examples,
    decode_examples,
    keys_of,
)
from ranking.data.formats.records import (
    BAD_CHECKSUM,
    BAD_COUNT,
    BAD_ID,
    BAD_TYPE,
    GOOD,
    ID_BEYOND_TABLE,
    MALFORMED,
    MAX_LISTED_FAULTS,
    NO_LIMIT,
    TOO_LONG,
    Decoded,
    Fault,
    check_label,
    check_weight,
    describe_value_fault,
)
from ranking.data.formats.regular_records import decode_regular
from ranking.data.formats.schema import FeatureSpec, schema_fault, unfitting
from ranking.data.rows import MISSING, RawRows

MAX_BAG_SIZE = 65_536
ANY_COUNT = -1
RECORD_FAULTS = {
    BAD_CHECKSUM: "the record's checksum is wrong, so it is damaged",
    MALFORMED: "the record is not a tf.train.Example",
}

_LABEL, _WEIGHT, _DENSE, _BAG, _ONE_ID_EACH = range(5)
_AGAINST_SCHEMA = -1


@dataclass(frozen=True)
class TFRecordLayout:
    """One dense or sparse column may hold all the features of its kind, as one list."""

    columns: Columns
    num_dense: int
    bag_sizes: tuple[int, ...]  # one for each sparse feature, or ANY_COUNT
    encoded: bool
    id_limits: tuple[int, ...]
    specs: Mapping[str, FeatureSpec] = field(default_factory=dict)
    header_bytes: int = 0

    def place(self, record: int, offset: int) -> str:
        return f"record {record + 1} at byte {offset}"

    def whole_records(self, data: bytes) -> int:
        return framing.whole_records(data)

    def decode(self, data: np.ndarray, skip: int = 0, limit: int = NO_LIMIT) -> Decoded:
        data.flags.writeable = False  # one array type, so one compilation
        all_offsets, _ = framing.record_offsets(data)
        offsets = all_offsets[min(skip, len(all_offsets) - 1) :]
        wanted = offsets[: min(limit, len(offsets)) + 1]
        is_whole = len(wanted) > limit or offsets[-1] == len(data)
        if is_whole and len(wanted) > 1 and (rows := self._regular_rows(data, wanted)):
            return Decoded(self._with_missing(rows), wanted[:-1], skip + len(rows), 0, [])
        decoded = self._decode(data, wanted, skip, limit)
        if len(decoded.rows) < limit < len(offsets) - 1:  # later records make up for the bad ones
            return self._decode(data, offsets, skip, limit)
        return decoded

    def _regular_rows(self, data: np.ndarray, offsets: np.ndarray) -> RawRows | None:
        """None unless all the records are good, and shaped like the first."""
        names, plan = self._plan
        first = decode_examples(data, offsets[:2], names)
        kinds, counts, (roles, _, expected) = first.kinds[0], first.counts[0], plan.T
        fits = (counts == expected) | (expected == ANY_COUNT)
        fits &= (kinds == INT64) | (kinds == FLOAT) & (roles < _BAG)
        if not (fits & (counts > 0) & (counts <= MAX_BAG_SIZE)).all() or (
            self.specs and unfitting(first, [self.specs[name] for name in names]).any()
        ):
            return None
        bags = (
            np.ones(len(self.bag_sizes), np.int32) if _BAG not in roles else counts[roles == _BAG]
        )
        limits = np.repeat(self.id_limits, bags)
        found = decode_regular(data, offsets, keys_of(tuple(names)), kinds, counts, limits)
        if found is None:
            return None
        numbers, tokens = found
        label = numbers[:, 0] if _LABEL in roles else np.zeros(len(numbers))
        weight = numbers[:, int(_LABEL in roles)] if _WEIGHT in roles else np.ones(len(numbers))
        if not _are_good(label.copy(), weight.copy()):
            return None
        dense = numbers[:, numbers.shape[1] - self.num_dense :]
        columns = [column.astype(np.float32) for column in (label, weight, dense)]
        return RawRows(columns[0], columns[1], columns[2], tokens, np.tile(bags, (len(label), 1)))

    def _with_missing(self, rows: RawRows) -> RawRows:
        if self.encoded:
            rows.dense[rows.dense == -1] = np.nan  # Model Garden's mark for missing
        return rows

    def _decode(self, data: np.ndarray, offsets: np.ndarray, skip: int, limit: int) -> Decoded:
        names, plan = self._plan
        examples = decode_examples(data, offsets, names)
        if self.specs:
            unfit = unfitting(examples, [self.specs[name] for name in names])
            examples.codes[unfit.any(axis=1)] = _AGAINST_SCHEMA
        room = min(limit, len(examples.codes))
        # One that is left out of one-hot rows takes room too, as MISSING.
        tokens = _total(examples.counts.ravel()) + examples.counts.size
        rows = RawRows.empty(room, self.num_dense, len(self.bag_sizes), tokens)
        good = np.empty(room, np.int64)
        faults = np.empty((MAX_LISTED_FAULTS, 5), np.int64)
        count, tokens, records, bad_rows = _assemble(
            data,
            *vars(examples).values(),
            plan,
            self.encoded,
            np.array(self.id_limits, np.int64),
            *vars(rows).values(),
            good,
            faults,
        )
        rows = self._with_missing(rows.first(count, tokens))
        listed = [
            Fault(skip + record, int(offsets[record]), self._cause(data, examples, record, *rest))
            for record, *rest in faults[:bad_rows].tolist()
        ]
        if count < limit and offsets[-1] < len(data):
            listed.append(Fault(skip + records, int(offsets[-1]), "the record is cut short"))
            records, bad_rows = records + 1, bad_rows + 1
        return Decoded(rows, offsets[good[:count]], skip + records, bad_rows, listed)

    @functools.cached_property
    def _plan(self) -> tuple[list[str], np.ndarray]:
        """The features to decode, and for each (role, first slot, number of values)."""
        columns, num_sparse = self.columns, len(self.bag_sizes)
        plan = [(columns.label, _LABEL, 0, 1), (columns.weight, _WEIGHT, 0, 1)]
        dense_count = self.num_dense // max(1, len(columns.dense))
        plan += [(at, _DENSE, slot, dense_count) for slot, at in enumerate(columns.dense)]
        if len(columns.sparse) == num_sparse:
            plan += [(at, _BAG, f, self.bag_sizes[f]) for f, at in enumerate(columns.sparse)]
        else:
            plan.append((columns.sparse[0], _ONE_ID_EACH, 0, num_sparse))
        names = [columns.names[at] for at, *_ in plan if at is not None]
        return names, np.array([step for at, *step in plan if at is not None], np.int64)

    def _cause(
        self,
        data: np.ndarray,
        examples: Examples,
        record: int,
        code: int,
        feature: int,
        slot: int,
        value: int,
    ) -> str:
        if code in RECORD_FAULTS:
            return RECORD_FAULTS[code]
        names, plan = self._plan
        if code == _AGAINST_SCHEMA:
            return schema_fault(examples, record, [self.specs[name] for name in names])
        name, kind = names[feature], examples.kinds[record, feature]
        count = examples.counts[record, feature]
        if code == BAD_COUNT:
            hint = " (features.multi_hot_sizes)" if plan[feature, 0] == _BAG else ""
            return f"{name} has {count} values; expected {plan[feature, 2]}{hint}"
        if code == TOO_LONG:
            return f"{name} has {count} values, beyond the limit of {MAX_BAG_SIZE}"
        if code == BAD_TYPE:
            expected = "int64 or bytes" if plan[feature, 0] >= _BAG else "float or int64"
            return f"{name} is a {KIND_NAMES[kind]} list; expected {expected}"
        if kind == BYTES:
            start, size = divmod(value, 2**32)
            shown = repr(data[start : start + min(size, 40)].tobytes().decode(errors="replace"))
        else:
            shown = str(value) if kind == INT64 else f"{_as_number(kind, value):g}"
        table_size = self.id_limits[slot] if code == ID_BEYOND_TABLE else 0
        return describe_value_fault(code, name, shown, table_size)


@kernel()
def _are_good(label: np.ndarray, weight: np.ndarray) -> bool:
    for row in range(len(label)):
        if check_label(label[row]) != GOOD or check_weight(weight[row]) != GOOD:
            return False
    return True


@kernel(forceinline=True)
def _total(counts: np.ndarray) -> int:
    total = 0
    for index in range(len(counts)):
        total += counts[index]
    return total


@kernel(_nrt=False, forceinline=True)
def _copy_ids(
    values: np.ndarray, first: int, count: int, limit: int, tokens: np.ndarray, token: int
) -> bool:
    """Whether all were from 0 to below `limit`, and so are right as they are."""
    while count and np.uint64(values[np.uintp(first)]) < np.uint64(limit):
        tokens[np.uintp(token)] = values[np.uintp(first)]
        first, token, count = first + 1, token + 1, count - 1
    return not count


@kernel()
def _as_number(kind: int, value: int) -> float:
    return np.float64(np.uint32(value).view(np.float32)) if kind == FLOAT else np.float64(value)


@kernel(_nrt=False)
def _as_token(data: np.ndarray, kind: int, value: int, encoded: bool) -> int:
    if kind == BYTES:
        start = value >> 32
        stop = start + (value & 0xFFFFFFFF)
        return parse_id(data, start, stop) if encoded else parse_token(data, start, stop)
    if value >= MISSING:
        return value
    return INVALID if encoded else value & NO_LIMIT  # hashes are often stored signed


@kernel(_nrt=False)
def _assemble(
    data: np.ndarray,
    codes: np.ndarray,
    kinds: np.ndarray,
    counts: np.ndarray,
    values: np.ndarray,
    plan: np.ndarray,
    encoded: bool,
    id_limits: np.ndarray,
    label: np.ndarray,
    weight: np.ndarray,
    dense: np.ndarray,
    tokens: np.ndarray,
    lengths: np.ndarray,
    good: np.ndarray,
    faults: np.ndarray,
) -> tuple[int, int, int, int]:
    """Checks records and makes rows of them. Counts the rows, tokens, records and bad rows.

    A row of `faults` is (record, code, feature, slot, value).
    """
    row, record, bad_rows, next_value, next_token = 0, 0, 0, 0, 0
    while record < len(codes) and row < len(label):
        code, feature, slot, value = codes[record], 0, 0, 0
        first, token = next_value, next_token
        next_value += _total(counts[record])
        label[row], weight[row] = 0, 1
        while code == GOOD and feature < len(plan):
            role, slot, expected = plan[feature, 0], plan[feature, 1], plan[feature, 2]
            kind, count = kinds[record, feature], counts[record, feature]
            if role == _DENSE and kind == FLOAT and count == expected == 1:
                dense[row, slot] = _as_number(FLOAT, values[np.uintp(first)])
            elif (
                role == _BAG
                and kind == INT64
                and 0 < count <= MAX_BAG_SIZE
                and (count == expected or expected == ANY_COUNT)
                and _copy_ids(values, first, count, id_limits[slot], tokens, token)
            ):
                lengths[row, slot] = count
                token += count
            elif role == _DENSE and count == 0:
                for index in range(expected):
                    dense[row, slot + index] = np.nan
            elif role == _BAG and count == 0 and expected == 1:
                lengths[row, slot], tokens[token] = 1, MISSING
                token += 1
            elif count and kind == (FLOAT if role >= _BAG else BYTES):
                code = BAD_TYPE
            elif count > MAX_BAG_SIZE:
                code = TOO_LONG
            elif expected != ANY_COUNT and count != expected:
                code = BAD_COUNT
            elif role == _DENSE:
                for index in range(count):
                    dense[row, slot + index] = _as_number(kind, values[first + index])
            elif role == _LABEL or role == _WEIGHT:
                value = values[first]
                number = _as_number(kind, value)
                if role == _LABEL:
                    label[row], code = number, check_label(number)
                else:
                    weight[row], code = number, check_weight(number)
            else:
                lengths[row, slot] = count
                for index in range(count):
                    if role == _ONE_ID_EACH:
                        slot = index
                        lengths[row, slot] = 1
                    value = values[np.uintp(first + index)]
                    parsed = value
                    if kind == BYTES or value < MISSING:
                        parsed = _as_token(data, kind, value, encoded)
                    if encoded and (parsed == INVALID or parsed > id_limits[slot] - 1):
                        code = BAD_ID if parsed == INVALID else ID_BEYOND_TABLE
                        break
                    tokens[np.uintp(token)] = parsed
                    token += 1
            if code == GOOD:
                first += count
                feature += 1
        if code == GOOD:
            good[row], next_token = record, token
            row += 1
        else:
            if bad_rows < len(faults):
                for index, fact in enumerate((record, np.int64(code), feature, slot, value)):
                    faults[bad_rows, index] = fact
            bad_rows += 1
        record += 1
    return row, next_token, record, bad_rows
