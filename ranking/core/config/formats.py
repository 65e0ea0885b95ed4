"""The formats of files that are read. A new one is a module in `data/formats/`, and a line here."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal


@dataclass(frozen=True)
class Format:
    module: str  # within `ranking.data.formats`; `FormatModule` there says what it must have
    is_text: bool = False  # delimited text: it has no signature, and its cells have no types
    has_names: bool = False  # its columns can have, so that its module has a `survey`
    has_lists: bool = False  # so that one named column may hold all the features of its kind
    has_schema: bool = False  # whether data.schema applies
    is_stream: bool = False  # of records, so that the whole file may be compressed


FORMATS = {
    "tsv": Format("text.detection", is_text=True, has_names=True, is_stream=True),
    "tfrecord": Format(
        "tfrecord.detection", has_names=True, has_lists=True, has_schema=True, is_stream=True
    ),
    "parquet": Format("columnar.parquet", has_names=True, has_lists=True),
    "npy": Format("columnar.npy"),
    "hugectr": Format("columnar.hugectr"),  # last, as it has no signature
}

if TYPE_CHECKING:
    TrainingFormat = str
    ScoringFormat = str
else:
    TrainingFormat = Literal["synthetic", *FORMATS, "auto"]
    ScoringFormat = Literal["auto", *FORMATS]
