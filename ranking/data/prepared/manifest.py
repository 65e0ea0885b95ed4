"""The manifest of a prepared folder.

manifest.json
train/part-00000.parquet, eval/part-00000.parquet, test/part-00000.parquet
_scan/train/part-00000.parquet.npz    written after its shard, so it marks that as finished
_vocabulary.safetensors
"""

import json
from dataclasses import dataclass, replace
from typing import Any

from ranking.core.config.formats import FORMATS
from ranking.core.config.typed import plain
from ranking.core.errors import DataError
from ranking.core.system.storage import Location
from ranking.data.encoding.differences import Change, encoding_differences
from ranking.data.encoding.encoding import Encoding, completed
from ranking.data.encoding.vocabulary import VOCABULARY_FILE
from ranking.data.formats.columns.roles import ColumnChoice
from ranking.data.formats.reader import ReadSettings

FORMAT_VERSION = 4
_NAME = "manifest.json"
_KIND = "criteo-ranking prepared data"


@dataclass(frozen=True)
class Manifest:
    root: Location
    format: str
    encoding: dict[str, Any]  # from raw rows to model input
    is_expanded: bool  # else any multi-hot expansion is left to the reader
    is_weighted: bool
    origin: dict[str, Any]  # the input and the settings that choose and order its rows
    shards: dict[str, list[int]]  # the rows of each, by split
    shard_bytes: dict[str, list[int]] | None = None  # once all are written

    @staticmethod
    def find(root: Location) -> "Manifest | None":
        if not (root.is_folder() and (root / _NAME).exists()):
            return None
        try:
            fields = json.loads((root / _NAME).read_bytes())
            kind, version = fields.pop("kind"), fields.pop("format_version")
            if kind == _KIND and version > FORMAT_VERSION:
                raise DataError(
                    f"{root} has prepared-data format {version}, and this release reads up to "
                    f"{FORMAT_VERSION}. Upgrade criteo-ranking."
                )
            if kind != _KIND:
                return None
            if fields["format"] not in FORMATS:
                raise ValueError("unknown format")
            if version == 1:
                is_zero = fields["encoding"]["dense_transform"] == "none"
                fields["encoding"] = completed(fields["encoding"]) | {"missing_is_zero": is_zero}
            return Manifest(root, **fields)
        except (ValueError, KeyError, TypeError, AttributeError):
            if (root / "_scan").exists():
                raise DataError(f"{root / _NAME} is damaged.\nPrepare the data again.") from None
            return None  # some other tool's

    def fields(self) -> dict[str, Any]:
        return dict(plain({name: value for name, value in vars(self).items() if name != "root"}))

    def write(self) -> None:
        fields = {"kind": _KIND, "format_version": FORMAT_VERSION, **self.fields()}
        (self.root / _NAME).write_bytes(json.dumps(fields, indent=1).encode())

    def read_encoding(self) -> Encoding:
        try:
            return Encoding.from_description(self.encoding, lambda n: (self.root / n).read_bytes())
        except (OSError, DataError):
            raise DataError(
                f"{self.root / VOCABULARY_FILE} is missing or damaged.\n"
                "Restore it, or repeat the prepare command."
            ) from None

    @property
    def mark(self) -> dict[str, Any]:
        """What a shard must say of itself to be read without the folder."""
        return {"encoding": self.encoding, "is_expanded": self.is_expanded}

    @staticmethod
    def of_mark(mark: dict[str, Any]) -> "Manifest":
        return Manifest(Location(""), "parquet", is_weighted=False, origin={}, shards={}, **mark)

    def shard(self, split: str, number: int) -> Location:
        return self.root / split / f"part-{number:05d}.{self.format}"

    def scan_of(self, split: str, number: int) -> Location:
        return self.root / "_scan" / split / f"{self.shard(split, number).name}.npz"

    def read_settings(self) -> ReadSettings:
        dense, sparse = self.encoding["num_dense"], len(self.encoding["vocab_sizes"])
        if FORMATS[self.format].is_text:  # which has no header
            weight = 1 + dense + sparse if self.is_weighted else None
            columns = ColumnChoice(dense, sparse, label=0, weight=weight)
        else:
            columns = ColumnChoice(dense, sparse, weight="weight" if self.is_weighted else None)
        return ReadSettings(columns, self.format, encoded=True)

    def differences_from(self, encoding: Encoding) -> list[Change]:
        """Apart from what is done as shards are read: buckets, sharing, perhaps the expansion."""
        stored = encoding if self.encoding["expansion"] else encoding.unexpanded()
        own = self.encoding | {"dense_as": encoding.dense_as, "shared_rows": encoding.shared_rows}
        return encoding_differences(stored.description(), own)

    def reading(self, encoding: Encoding) -> Encoding:
        """What is left of `encoding` to do on the shards' rows."""
        return replace(
            encoding,
            dense_transform="none",
            encoded=True,
            expansion=None if self.is_expanded else encoding.expansion,
            wrap_ids=False,
            vocabulary=None,
            minus_one_is_missing=(),
            bag_features=None,
        )
