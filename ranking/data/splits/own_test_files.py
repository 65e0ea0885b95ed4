"""The test files that come with the training files. BARS's have labels, and Kaggle's has none."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

from ranking.core.errors import DataError
from ranking.core.system.storage import Location
from ranking.data.encoding.as_trained import settings_as_trained
from ranking.data.encoding.encoding import Encoding
from ranking.data.formats.detection import open_reader
from ranking.data.formats.reader import EmptyFileError, ReadSettings


def has_labels(files: list[Location], encoding: Encoding, asked: ReadSettings) -> bool:
    """By the first of them that has rows."""
    choice = replace(asked.columns.without_keys(), may_lack=("label", "weight", "id"))
    asked = replace(asked, columns=choice, format=None, needs_label=False)
    for file in files:
        with suppress(EmptyFileError):
            # Nothing is written before a reader is asked for rows, so it needs no sidecar.
            reader = open_reader(file, settings_as_trained(encoding, asked), Location(""))
            return reader.detected.columns.label is not None
    return False


@contextmanager
def explaining_name(files: list[Location]) -> Iterator[None]:
    """For a fault in files that no key has named."""
    try:
        yield
    except DataError as error:
        raise DataError(
            f"{error}\nBy its name, {files[0].name} was taken for test rows. To do without it, "
            "give data.train the training files alone, and data.eval any to evaluate on."
        ) from None
