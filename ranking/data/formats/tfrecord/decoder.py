"""TFRecord files with one `tf.train.Example` a row."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from ranking.core.features import offsets_of
from ranking.core.kernels.jit import kernel
from ranking.data.formats.arrow_cells import rounded_floats, to_tokens
from ranking.data.formats.cells import (
    IDS,
    TokenRule,
    parse_number,
    parse_sparse,
    reading_of,
)
from ranking.data.formats.columns.roles import Columns
from ranking.data.formats.feature_spec import BYTES, FLOAT, INT64, FeatureSpec
from ranking.data.formats.records import (
    BAD_CHECKSUM,
    BAD_COUNT,
    BAD_ID,
    BAD_NUMBER,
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
from ranking.data.formats.tfrecord import framing
from ranking.data.formats.tfrecord.examples import ABSENT, Examples, decode_examples, keys_of
from ranking.data.formats.tfrecord.regular_records import decode_regular
from ranking.data.formats.tfrecord.schema import schema_fault, unfitting
from ranking.data.rows import MISSING, RawRows

MAX_BAG_SIZE = 65_536
ANY_COUNT = -1
RECORD_FAULTS = {
    BAD_CHECKSUM: "the record's checksum is wrong, so it is damaged",
    MALFORMED: "the record is not a tf.train.Example",
}

_LABEL, _WEIGHT, _DENSE, _BAG, _ONE_ID_EACH = range(5)
_AGAINST_SCHEMA = -1
_POINT = ord(".")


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
    rule: TokenRule = "plain"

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
            return Decoded(rows, wanted[:-1], skip + len(rows), 0, [])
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
        if not self.encoded:
            tokens = to_tokens(pa.array(tokens), self.encoded, self.rule)
        dense = numbers[:, numbers.shape[1] - self.num_dense :]
        columns = [column.astype(np.float32) for column in (label, weight, dense)]
        return RawRows(columns[0], columns[1], columns[2], tokens, np.tile(bags, (len(label), 1)))

    def _with_tokens(self, examples: Examples) -> tuple[np.ndarray, np.ndarray]:
        """The values, with tokens or ids for the sparse features' numbers, as a table gives them.

        Also the record of each float that was rounded.
        """
        kinds = np.where(self._plan[1][:, 0] >= _BAG, examples.kinds, ABSENT)
        if self.encoded and not (kinds == FLOAT).any():
            return examples.values, np.empty(0, np.int64)
        kind_of_value = np.repeat(kinds.ravel(), examples.counts.ravel())
        values = examples.values[: len(kind_of_value)].copy()
        integers, floats = (np.flatnonzero(kind_of_value == kind) for kind in (INT64, FLOAT))
        float_cells = pa.array(values[floats].astype(np.uint32).view(np.float32))
        values[integers] = to_tokens(pa.array(values[integers]), self.encoded, self.rule)
        values[floats] = to_tokens(float_cells, self.encoded, self.rule)
        firsts = offsets_of(examples.counts.sum(axis=1))
        return values, np.searchsorted(firsts, floats[rounded_floats(float_cells)], "right") - 1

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
        values, rounded = self._with_tokens(examples)
        count, tokens, records, bad_rows = _assemble(
            data,
            examples.codes,
            examples.kinds,
            examples.counts,
            values,
            plan,
            reading_of(self.encoded, self.rule),
            np.array(self.id_limits, np.int64),
            *vars(rows).values(),
            good,
            faults,
        )
        rows = rows.first(count, tokens)
        listed = [
            Fault(skip + record, int(offsets[record]), self._cause(data, examples, record, *rest))
            for record, *rest in faults[:bad_rows].tolist()
        ]
        if count < limit and offsets[-1] < len(data):
            listed.append(Fault(skip + records, int(offsets[-1]), "the record is cut short"))
            records, bad_rows = records + 1, bad_rows + 1
        rounded = rounded[rounded < records]
        rewritten = len(rounded), skip + int(rounded.min(initial=records))
        return Decoded(rows, offsets[good[:count]], skip + records, bad_rows, listed, *rewritten)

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
        position: int,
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
        text = value_text(data, kind, int(examples.values[position]))
        shown = repr(text[:40]) if kind == BYTES else text
        table_size = self.id_limits[slot] if code == ID_BEYOND_TABLE else 0
        return describe_value_fault(code, name, shown, table_size)


def value_text(data: np.ndarray, kind: int, value: int) -> str:
    """One of `Examples.values`."""
    if kind == BYTES:
        start, size = divmod(value, 2**32)
        return data[start : start + size].tobytes().decode(errors="replace")
    return str(value) if kind == INT64 else f"{_as_number(kind, value):.9g}"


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
def _number_of(data: np.ndarray, kind: int, value: int) -> tuple[bool, float]:
    """As `parse_number`, for a value of any kind."""
    if kind == BYTES:
        start = value >> 32
        return parse_number(data, start, start + (value & 0xFFFFFFFF), np.int64(_POINT))
    return True, _as_number(kind, value)


@kernel(_nrt=False)
def _assemble(
    data: np.ndarray,
    codes: np.ndarray,
    kinds: np.ndarray,
    counts: np.ndarray,
    values: np.ndarray,
    plan: np.ndarray,
    reading: int,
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

    A row of `faults` is (record, code, feature, slot, position in `values`).
    """
    row, record, bad_rows, next_value, next_token = 0, 0, 0, 0, 0
    while record < len(codes) and row < len(label):
        code, feature, slot, position = codes[record], 0, 0, 0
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
            elif count > MAX_BAG_SIZE:
                code = TOO_LONG
            elif expected != ANY_COUNT and count != expected:
                code = BAD_COUNT
            elif role == _DENSE:
                for index in range(count):
                    is_number, number = _number_of(data, kind, values[first + index])
                    dense[row, slot + index] = number
                    if not is_number:
                        code, position = BAD_NUMBER, first + index
            elif role == _LABEL or role == _WEIGHT:
                position, number = first, _number_of(data, kind, values[first])[1]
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
                    position = first + index
                    parsed = values[np.uintp(position)]
                    if kind == BYTES:
                        start = parsed >> 32
                        parsed = parse_sparse(data, start, start + (parsed & 0xFFFFFFFF), reading)
                    if reading == IDS and (parsed < MISSING or parsed > id_limits[slot] - 1):
                        code = BAD_ID if parsed < MISSING else ID_BEYOND_TABLE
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
                for index, fact in enumerate((record, np.int64(code), feature, slot, position)):
                    faults[bad_rows, index] = fact
            bad_rows += 1
        record += 1
    return row, next_token, record, bad_rows
