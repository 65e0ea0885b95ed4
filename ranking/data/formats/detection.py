"""Opens a file as the format that its content shows, whatever its extension."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Protocol, cast

from ranking.core.config.formats import FORMATS
from ranking.core.errors import DataError
from ranking.core.system.storage import Location
from ranking.data.formats.columns.roles import LayoutError, listed
from ranking.data.formats.columns.survey import Survey
from ranking.data.formats.compression.content import Content
from ranking.data.formats.compression.packing import read_head
from ranking.data.formats.other_formats import CONVERT, refuse_other_format
from ranking.data.formats.reader import EmptyFileError, Reader, ReadSettings


class FormatModule(Protocol):
    """What the module of each of `FORMATS` has. `head` is the file's first MiB, unpacked."""

    WRONG_START: str  # for a file that was said to be of this format, and is of none. Not of text

    def recognizes(self, head: bytes) -> bool: ...

    def open_file(self, content: Content, head: bytes, settings: ReadSettings) -> Reader:
        """Raises LayoutError or EmptyFileError."""

    def survey(self, content: Content, head: bytes, settings: ReadSettings) -> Survey:
        """Likewise. Only of a format that `has_names`."""


_MODULES = {
    name: cast(FormatModule, import_module(f"ranking.data.formats.{format.module}"))
    for name, format in FORMATS.items()
}
_BINARY = [name for name, format in FORMATS.items() if not format.is_text]


def open_reader(file: Location, settings: ReadSettings, sidecar: Location) -> Reader:
    """`sidecar` is a name in the cache that the reader may write to."""
    with _opened(file, settings, sidecar) as (format, content, head):
        reader = _MODULES[format].open_file(content, head, settings)
        columns = reader.detected.columns
        if settings.needs_label and columns.label is None:
            raise LayoutError(
                f"no label was found among its {len(columns.names)} columns. If one of them is "
                f"the label, name it in data.label_column. It has: {listed(columns.names)}"
            )
    return reader


def survey_of(file: Location, settings: ReadSettings) -> Survey | None:
    """None for a format whose columns have no names. It writes nothing."""
    with _opened(file, settings, sidecar=Location("")) as (format, content, head):
        has_names = FORMATS[format].has_names
        return _MODULES[format].survey(content, head, settings) if has_names else None


@contextmanager
def _opened(
    file: Location, settings: ReadSettings, sidecar: Location
) -> Iterator[tuple[str, Content, bytes]]:
    """The format, the content and the head. A LayoutError within gets the file's name."""
    head, packing = read_head(file, _is_binary)
    if not head.lstrip(b"\xef\xbb\xbf").strip():
        raise EmptyFileError(file)
    try:
        found = _format_of(head, settings.format)
        if settings.format not in (None, found):
            raise LayoutError(f"it is {found} data, not {settings.format}. Use data={found}")
        if settings.schema and not FORMATS[found].has_schema:
            raise LayoutError(f"it is {found} data, and data.schema is for TFRecord. Leave it out")
        if packing.compression and not FORMATS[found].is_stream:
            raise LayoutError(
                f"it is {found} data inside {packing.compression}, which cannot be read by range. "
                "Unpack it first"
            )
        yield found, Content(file, packing, sidecar), head
    except LayoutError as error:
        raise DataError(f"{file}: {error}.") from None


def _is_binary(head: bytes) -> bool:
    return any(_MODULES[name].recognizes(head) for name in _BINARY)


def _format_of(head: bytes, expected: str | None) -> str:
    """Text comes last, having no signature. `expected` only chooses the words of a refusal."""
    for name in _BINARY:
        if _MODULES[name].recognizes(head):
            return name
    refuse_other_format(head)
    for name, format in FORMATS.items():
        if format.is_text and _MODULES[name].recognizes(head):
            return name
    if expected in _BINARY:
        raise LayoutError(f"byte 0: {_MODULES[expected].WRONG_START}")
    raise LayoutError(
        f"it is not in a format that is read here: {', '.join(FORMATS)}. "
        f"Byte {head.index(0)} is a NUL, which text never has.\n{CONVERT}"
    )
