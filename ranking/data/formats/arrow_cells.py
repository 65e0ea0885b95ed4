"""Arrow arrays as numbers and tokens, with the meaning that the same cells have in text."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ranking.core.kernels.intrinsics import WORD_BYTES, load_word
from ranking.core.kernels.jit import kernel
from ranking.data.formats.cells import (
    IDS,
    INVALID,
    LIST_MARKS,
    NO_MARK,
    TokenRule,
    parse_label,
    parse_number,
    parse_sparse,
    reading_of,
)
from ranking.data.formats.digits import NOT_DIGITS, decimal_value, hex_value
from ranking.data.formats.records import NO_LIMIT
from ranking.data.rows import MISSING

TEXT_TYPES = (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())

_SAME_BYTES = ((pa.string(), pa.binary()), (pa.large_string(), pa.large_binary()))
_POINT = ord(".")
_SHOWN_BYTES = 40
_MAX_HEX_DIGITS = 15


def is_list(kind: pa.DataType) -> bool:
    lists = (pa.ListType, pa.LargeListType, pa.FixedSizeListType)
    return isinstance(kind, (*lists, pa.ListViewType, pa.LargeListViewType))


def is_text(kind: pa.DataType) -> bool:
    """Of a plain type."""
    return bool(kind == pa.binary() or kind == pa.large_binary())


def plain_type(kind: pa.DataType, in_list: bool = False) -> pa.DataType | None:
    """Numbers, bytes, or a list of either, however they are dressed. None for anything else.

    A date or a time is its text.
    """
    if isinstance(kind, pa.BaseExtensionType):
        return plain_type(kind.storage_type, in_list)
    if pa.types.is_dictionary(kind):
        return plain_type(kind.value_type, in_list)
    if is_list(kind):
        item = None if in_list else plain_type(kind.value_type, in_list=True)
        if item is None:
            return None
        is_fixed = pa.types.is_fixed_size_list(kind)
        return pa.list_(item, kind.list_size) if is_fixed else pa.large_list(item)
    is_exact = pa.types.is_integer(kind) or pa.types.is_decimal(kind)
    if is_exact or kind in (pa.float32(), pa.float64()):
        return kind
    if pa.types.is_boolean(kind) or pa.types.is_null(kind):
        return pa.int8()
    if pa.types.is_floating(kind):
        return pa.float64()
    if kind in (pa.string(), pa.binary()) or pa.types.is_fixed_size_binary(kind):
        return pa.binary()
    wide = (pa.large_string(), pa.large_binary(), pa.string_view(), pa.binary_view())
    return pa.large_binary() if kind in wide or is_date_or_time(kind) else None


def is_date_or_time(kind: pa.DataType) -> bool:
    return bool(pa.types.is_date(kind) or pa.types.is_timestamp(kind) or pa.types.is_time(kind))


def _cast(chunk: pa.Array, plain: pa.DataType) -> pa.Array:
    if (chunk.type, plain) in _SAME_BYTES:
        return chunk.view(plain)
    if pa.types.is_dictionary(chunk.type) and is_date_or_time(chunk.type.value_type):
        chunk = chunk.dictionary_decode()
    if is_date_or_time(chunk.type):
        chunk = chunk.cast(pa.large_string())
    elif is_list(chunk.type) and is_date_or_time(chunk.type.value_type):
        chunk = chunk.cast(pa.large_list(pa.large_string()))
    return chunk.cast(plain)


def plain_batch(table: pa.Table, schema: pa.Schema) -> pa.RecordBatch:
    """The columns of `schema`, each in one piece and cast to its plain type."""
    columns = []
    for field in schema:
        chunks = table[field.name].chunks
        plain = [
            chunk if chunk.type == field.type else _cast(chunk, field.type) for chunk in chunks
        ]
        columns.append(plain[0] if len(plain) == 1 else pa.concat_arrays(plain))
    return pa.RecordBatch.from_arrays(columns, schema=schema)


def unwrapped(array: pa.Array) -> pa.Array:
    """The same values without Arrow's special encodings."""
    if isinstance(array, pa.ExtensionArray):
        array = array.storage
        # Ray's tensors of varying shape, which is what its NumPy batches make of ragged rows.
        if pa.types.is_struct(array.type) and array.type.names == ["data", "shape"]:
            array = array.flatten()[0]
    if pa.types.is_dictionary(array.type):
        array = array.dictionary_decode()
    is_rare = isinstance(array, pa.StringViewArray | pa.BinaryViewArray)
    is_rare |= pa.types.is_fixed_size_binary(array.type)
    return array.cast(pa.large_binary()) if is_rare else array


def flattened(column: pa.Array) -> tuple[pa.Array, np.ndarray]:
    """The values, and int32 [N]: how many each row has. A null list has none."""
    if not is_list(column.type):
        return column, np.ones(len(column), np.int32)
    counts, present = _values(column.value_lengths())
    return column.flatten(), np.where(present, counts, 0).astype(np.int32)


def by_dictionary(
    cells: pa.DictionaryArray, convert: Callable[[pa.Array], np.ndarray]
) -> np.ndarray:
    """What `convert` gives for the cells, though it sees each distinct value only once."""
    values = convert(pa.concat_arrays([cells.dictionary, pa.nulls(1, cells.dictionary.type)]))
    return np.asarray(_look_up(values, *_values(cells.indices)))


def to_numbers(cells: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """float64 with NaN where missing, and the positions of text that is no number."""
    if is_text(cells.type):
        numbers, are_numbers = _parse_numbers(*text_buffers(cells), _present(cells))
        return numbers, np.flatnonzero(~are_numbers)
    values, present = _values(cells)
    numbers = values.astype(np.float64)
    if cells.null_count:
        _blank_absent(numbers, present)
    return numbers, np.empty(0, np.int64)


def to_labels(cells: pa.Array) -> np.ndarray:
    """float64, as `parse_label` gives them."""
    if is_text(cells.type):
        return _parse_labels(*text_buffers(cells), _present(cells))
    return to_numbers(cells)[0]


def split_bags(cells: pa.Array, separator: str) -> tuple[pa.Array, np.ndarray]:
    """The pieces of text between separators, and int64 [N]: how many each cell has.

    Empty pieces are left out, and a cell that is missing as a whole has none. A cell such as
    `['a', 'b']`, which is how pandas writes a list, loses its brackets and quotes.
    """
    if not is_text(cells.type):
        return cells, np.ones(len(cells), np.int64)
    are_lists = pc.and_(pc.starts_with(cells, "["), pc.ends_with(cells, "]"))
    if pc.any(are_lists).as_py():
        cells = pc.if_else(are_lists, pc.replace_substring_regex(cells, LIST_MARKS, ""), cells)
    pieces, counts = flattened(pc.split_pattern(cells, separator))
    cell_of_piece = np.repeat(np.arange(len(cells)), counts)
    keep = np.diff(text_buffers(pieces)[1]) > 0
    keep &= (to_tokens(cells, encoded=False) != MISSING)[cell_of_piece]
    return pieces.filter(keep), np.bincount(cell_of_piece[keep], minlength=len(cells))


def to_tokens(cells: pa.Array, encoded: bool, rule: TokenRule = "plain") -> np.ndarray:
    """int64: tokens or ids, MISSING, or where `encoded` anything lower for what is no id."""
    is_spelled = not encoded and rule in ("plain", "v1_text")
    if is_text(cells.type):
        return _parse_tokens(*text_buffers(cells), _present(cells), reading_of(encoded, rule))
    if pa.types.is_decimal(cells.type) and (is_spelled or rule == "plain"):
        return to_tokens(_as_text(cells), encoded)
    values, present = _values(cells)
    if encoded and values.dtype.kind == "i" and not cells.null_count:
        return values.astype(np.int64)
    are_whole = values < 2**63
    if values.dtype.kind == "f":  # as pandas stores integers beside missing values
        present = present & ~np.isnan(values)
        are_whole = (values == np.floor(values)) & (np.abs(values) < 2.0**63)
    tokens = np.where(present, np.where(are_whole, values, 0).astype(np.int64), MISSING)
    others = present & ~are_whole
    if encoded:
        tokens[others] = INVALID
    elif is_spelled:
        others |= (tokens < MISSING) | (tokens >= 10**_MAX_HEX_DIGITS)
        tokens = _digits_as_hex(tokens)
        if others.any():
            tokens[others] = to_tokens(_as_text(cells.filter(others)), encoded)
    else:
        wide = np.float64 if values.dtype.kind == "f" else np.uint64
        tokens[others] = values[others].astype(wide).view(np.int64)
        tokens[tokens < MISSING] &= NO_LIMIT  # hashes are often stored signed
    return tokens


def rounded_floats(cells: pa.Array) -> np.ndarray:
    """The positions of floats too large to tell a whole number from the next."""
    if not pa.types.is_floating(cells.type):
        return np.empty(0, np.int64)
    values, present = _values(cells)
    return np.flatnonzero(present & (np.abs(values) >= 2 / np.finfo(values.dtype).eps))


def _as_text(numbers: pa.Array) -> pa.Array:
    """A float gets the fewest digits that tell it from others of its width, as in a CSV file."""
    return numbers.cast(pa.large_string()).cast(pa.large_binary())


def spelled(cells: pa.Array) -> list[str]:
    """Those of a plain type that are not null, as text."""
    return list(map(spelling_of, cells.drop_null().to_pylist()))


def spelling_of(value: object) -> str:
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return str(int(value)) if isinstance(value, float) and value.is_integer() else str(value)


def shown(cell: pa.Scalar) -> str:
    """A cell, for a message."""
    value = cell.as_py()
    if isinstance(value, bytes):
        return repr(value[:_SHOWN_BYTES].decode(errors="replace"))
    if isinstance(value, float):
        return f"{value:.15g}" if cell.type == pa.float64() else f"{value:.8g}"
    return "missing" if value is None else str(value)


def _present(cells: pa.Array) -> np.ndarray:
    if not cells.null_count:
        return np.ones(len(cells), np.bool_)
    bits = np.frombuffer(cells.buffers()[0], np.uint8)[cells.offset // 8 :]
    first = cells.offset % 8
    return np.unpackbits(bits, count=first + len(cells), bitorder="little")[first:].view(np.bool_)


def _view(buffer: pa.Buffer | None, dtype: str, first: int = 0, count: int = -1) -> np.ndarray:
    view = np.frombuffer(buffer or b"", dtype, count, first * np.dtype(dtype).itemsize)
    view.flags.writeable = False  # one array type, so one compilation
    return view


def _values(cells: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """Arrow's own conversion would turn integers beside a null into floats, and round them."""
    if pa.types.is_decimal(cells.type):
        cells = cells.cast(pa.float64())
    kind = cells.type
    if pa.types.is_floating(kind):
        letter = "f"
    else:
        letter = "u" if pa.types.is_unsigned_integer(kind) else "i"
    first = cells.offset if len(cells) else 0
    values = _view(cells.buffers()[1], f"{letter}{kind.byte_width}", first, len(cells))
    return values, _present(cells)


def text_buffers(cells: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """The bytes of plain text, and int64 [N + 1]: where each cell lies in them."""
    _, offsets, data = cells.buffers()
    dtype = "i4" if cells.type == pa.binary() else "i8"
    edges = _view(offsets, dtype, cells.offset, len(cells) + 1) if len(cells) else np.zeros(1)
    return _view(data, "u1"), edges.astype(np.int64)


@kernel()
def _parse_tokens(
    data: np.ndarray, edges: np.ndarray, present: np.ndarray, reading: int
) -> np.ndarray:
    """Up to eight plain digits are read without a branch, and then what is left one by one."""
    tokens = np.empty(len(present), np.int64)
    whole_words = np.searchsorted(edges[:-1], len(data) - WORD_BYTES, "right")
    for cell in range(whole_words):
        tokens[cell] = load_word(data, edges[cell])
    tokens[whole_words:] = NOT_DIGITS  # whose bytes are no digits either
    signs, stops = 0, edges[1:]
    for cell in range(len(present)):
        word, size = np.uint64(tokens[cell]), stops[cell] - edges[cell]
        value = decimal_value(word, size) if reading == IDS else hex_value(word, size)
        is_there = present[cell] & (size > 0)
        tokens[cell] = value if is_there else MISSING
        signs |= value if is_there else 0
    for cell in range(len(present) if signs < 0 else 0):
        if tokens[cell] == NOT_DIGITS:
            tokens[cell] = parse_sparse(data, edges[cell], stops[cell], reading)
    return tokens


@kernel()
def _look_up(values: np.ndarray, places: np.ndarray, present: np.ndarray) -> np.ndarray:
    """The last value stands for an absent one."""
    found, last = np.empty(len(places), values.dtype), np.uint64(len(values) - 1)
    for cell in range(len(places)):
        absent = np.uint64(present[cell]) - np.uint64(1)  # all ones, or none
        found[cell] = values[min(np.uint64(places[cell]) | absent, last)]
    return found


@kernel()
def _blank_absent(numbers: np.ndarray, present: np.ndarray) -> None:
    for cell in range(len(numbers)):
        numbers[cell] = numbers[cell] if present[cell] else np.nan


@kernel()
def _digits_as_hex(numbers: np.ndarray) -> np.ndarray:
    """The tokens of their text, without making it: 17 gives 0x17. Others stay as they are."""
    tokens = numbers.copy()
    for at in range(len(numbers)):
        if 0 <= numbers[at] < 10**_MAX_HEX_DIGITS:
            rest, token, shift = numbers[at], 0, 0
            while rest:
                rest, token, shift = rest // 10, token | rest % 10 << shift, shift + 4
            tokens[at] = token
    return tokens


@kernel()
def _parse_numbers(
    data: np.ndarray, edges: np.ndarray, present: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    numbers, are_numbers = np.full(len(present), np.nan), np.ones(len(present), np.bool_)
    point, group = np.int64(_POINT), np.int64(NO_MARK)
    for cell in range(len(present)):
        if present[cell]:
            start, stop = edges[cell], edges[cell + 1]
            are_numbers[cell], numbers[cell] = parse_number(data, start, stop, point, group)
    return numbers, are_numbers


@kernel()
def _parse_labels(data: np.ndarray, edges: np.ndarray, present: np.ndarray) -> np.ndarray:
    labels = np.full(len(present), np.nan)
    for cell in range(len(present)):
        if present[cell]:
            labels[cell] = parse_label(data, edges[cell], edges[cell + 1], np.int64(_POINT))
    return labels
