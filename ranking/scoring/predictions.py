"""A file of predictions, which appears whole or not at all."""

import csv
import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ranking.core.errors import ConfigError, RankingError
from ranking.core.system.storage import Location
from ranking.data.scan.column_values import Cells, as_text
from ranking.scoring.columns import Beside

COLUMN = "probability"

_SUFFIXES = (".csv", ".csv.gz", ".parquet")
_ROWS_PER_WRITE = 262_144
_HEAD_BYTES = 1 << 16
_FORMULA = "^[-=+@\t\r]"
_NEGATIVE_NUMBER = r"^-(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"


def check_suffix(target: Location) -> None:
    if not target.name.lower().endswith(_SUFFIXES):
        raise ConfigError(f"output is {target}; expected a name ending in {', '.join(_SUFFIXES)}.")


def holds_predictions(target: Location, own_names: Sequence[str]) -> bool:
    """By its columns, and by its first probabilities, which are float32 as we write them.

    One column before them may be any id. More must be this command's own, or they may be notes.
    """
    with suppress(pa.ArrowException, OSError, csv.Error, ValueError, IndexError):
        if _is_parquet(target):
            with target.open() as file:
                schema = pq.read_schema(file)
            names, are_ours = schema.names, schema.types[-1] == pa.float32()
        else:
            with target.filesystem.open_input_stream(target.path) as stream:
                head = stream.read(_HEAD_BYTES).decode(errors="replace").rpartition("\n")[0]
            names, *rows = csv.reader(io.StringIO(head, newline=""))
            cells = [row[-1] for row in rows[: max(1, len(rows) - 1)]]  # the last may be cut
            are_ours = pa.array(cells).cast(pa.float32()).cast(pa.string()).to_pylist() == cells
        return are_ours and names[-1] == COLUMN and (len(names) < 3 or names[:-1] == [*own_names])
    return False


@contextmanager
def writing_predictions(
    target: Location, names: Sequence[str], streams: Sequence[Iterator[Cells]]
) -> Iterator[Beside]:
    """Takes probabilities in input order, and puts each after its row's cells in the `streams`.

    `target` is replaced only if the block ends without an error.
    """
    try:
        draft = target.draft()
        compression = "gzip" if target.name.lower().endswith(".gz") else None
        stream = draft.filesystem.open_output_stream(draft.path, compression)
    except OSError as error:
        raise ConfigError(f"output: cannot write {target}: {error}.") from None
    sink = _ParquetSink(stream) if _is_parquet(target) else _CsvSink(stream)

    def write(probabilities: np.ndarray, cells: Cells) -> None:
        with _blaming(target):
            sink.write(pa.table([*cells, probabilities], [*names, COLUMN]))

    try:
        yield Beside(streams, write, _ROWS_PER_WRITE)
        with _blaming(target):
            sink.close()
            draft.move_to(target)
    finally:
        with suppress(OSError, pa.ArrowException):
            sink.close()
        draft.delete()
    with suppress(OSError):
        for file in target.parent.children():
            if file.drafted_name == target.name:
                file.delete()


@contextmanager
def _blaming(target: Location) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise RankingError(f"cannot write {target}: {error}.\nIt is as it was before.") from None


def _is_parquet(target: Location) -> bool:
    return target.name.lower().endswith(".parquet")


class _ParquetSink:
    def __init__(self, stream: pa.NativeFile) -> None:
        self._stream = stream
        self._writer: pq.ParquetWriter | None = None

    def write(self, table: pa.Table) -> None:
        if self._writer is None:
            self._writer = pq.ParquetWriter(self._stream, table.schema, use_dictionary=False)
        self._writer.write_table(table)

    def close(self) -> None:
        if self._writer:
            self._writer.close()
        self._stream.close()


class _CsvSink:
    """Arrow's own writer puts quotes around all text, or around none."""

    def __init__(self, stream: pa.NativeFile) -> None:
        self._stream, self._has_header = stream, False

    def write(self, table: pa.Table) -> None:
        if not self._has_header:
            self._write_lines([_cells(pa.array([name])) for name in table.column_names])
            self._has_header = True
        *kept, values = (column.combine_chunks() for column in table.columns)
        self._write_lines([*map(_cells, kept), values.cast(pa.string())])

    def close(self) -> None:
        self._stream.close()

    def _write_lines(self, columns: list[pa.Array]) -> None:
        lines = pc.binary_join_element_wise(*columns, ",")
        text = pc.binary_join(pa.ListArray.from_arrays([0, len(lines)], lines), "\n")[0]
        self._stream.write(text.as_buffer())
        self._stream.write(b"\n")


def _cells(values: pa.Array) -> pa.Array:
    """As CSV, with an apostrophe before what a spreadsheet would run as a formula."""
    text = as_text(values)
    is_formula = pc.and_not(
        pc.match_substring_regex(text, _FORMULA), pc.match_substring_regex(text, _NEGATIVE_NUMBER)
    )
    text = pc.if_else(is_formula, pc.binary_join_element_wise("'", text, ""), text)
    quoted = pc.binary_join_element_wise('"', pc.replace_substring(text, '"', '""'), '"', "")
    # Semicolons and tabs too, at which a spreadsheet may begin a new cell.
    return pc.if_else(pc.match_substring_regex(text, '[",;\t\r\n]'), quoted, text)
