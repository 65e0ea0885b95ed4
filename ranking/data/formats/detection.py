"""Opens a file as the format that its content shows, whatever its extension."""

from collections.abc import Callable

from ranking.core.errors import DataError
from ranking.core.system.storage import Location
from ranking.data.formats.columnar.npy import open_npy
from ranking.data.formats.columnar.parquet import open_parquet
from ranking.data.formats.columns.roles import LayoutError, listed
from ranking.data.formats.compression.content import Content
from ranking.data.formats.compression.packing import read_head
from ranking.data.formats.reader import EmptyFileError, Reader, ReadSettings
from ranking.data.formats.record_file import open_text
from ranking.data.formats.signatures import format_of
from ranking.data.formats.tfrecord.detection import open_tfrecord
from ranking.data.formats.tfrecord.framing import starts_with_record

_READ_BY_RANGE = ("parquet", "npy")


def open_reader(file: Location, settings: ReadSettings, sidecar: Location) -> Reader:
    """`sidecar` is a name in the cache that the reader may write to."""
    openers: dict[str, Callable[[Content, bytes, ReadSettings], Reader]] = {
        "tsv": open_text,
        "tfrecord": open_tfrecord,
        "parquet": open_parquet,
        "npy": open_npy,
    }
    head, packing = read_head(file, starts_with_record)
    if not head.lstrip(b"\xef\xbb\xbf").strip():
        raise EmptyFileError(file)
    try:
        found = format_of(head, settings.format)
        if settings.format not in (None, found):
            raise LayoutError(f"it is {found} data, not {settings.format}. Use data={found}")
        if settings.schema and found != "tfrecord":
            raise LayoutError(f"it is {found} data, and data.schema is for TFRecord. Leave it out")
        if packing.compression and found in _READ_BY_RANGE:
            raise LayoutError(
                f"it is {found} data inside {packing.compression}, which cannot be read by range. "
                "Unpack it first"
            )
        reader = openers[found](Content(file, packing, sidecar), head, settings)
        columns = reader.detected.columns
        if settings.needs_label and columns.label is None:
            raise LayoutError(
                f"no label was found among its {len(columns.names)} columns. If one of them is "
                f"the label, name it in data.label_column. It has: {listed(columns.names)}"
            )
    except LayoutError as error:
        raise DataError(f"{file}: {error}.") from None
    return reader
