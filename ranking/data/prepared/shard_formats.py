"""Writes batches as a shard in one of the layouts that the readers know."""

from collections.abc import Iterator
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from ranking.core.batch import NO_ID, Batch
from ranking.core.features import Features, feature_of_each, offsets_of
from ranking.core.system.storage import Location
from ranking.data.formats.columnar.prepared_mark import marked
from ranking.data.formats.tfrecord.example_writer import encode_examples
from ranking.data.prepared.manifest import Manifest

# What shuffled training reads at a time; Parquet decodes whole row groups.
_ROW_GROUP_ROWS = 4096


def write_shard(
    file: Location, manifest: Manifest, batches: Iterator[Batch], features: Features
) -> None:
    """The file appears whole or not at all."""
    format = manifest.format
    tables = (_columns(batch, features, format, manifest.is_weighted) for batch in batches)
    draft = file.draft()
    try:
        with draft.filesystem.open_output_stream(draft.path, compression=None) as stream:
            if format == "parquet":
                _write_parquet(stream, tables, manifest)
            elif format == "tfrecord":
                for table in tables:
                    stream.write(encode_examples(table))
            else:
                options = pyarrow.csv.WriteOptions(include_header=False, delimiter="\t")
                for table in tables:
                    pyarrow.csv.write_csv(table, stream, options)
        draft.move_to(file)
    finally:
        draft.delete()


def _write_parquet(stream: pa.NativeFile, tables: Iterator[pa.Table], manifest: Manifest) -> None:
    first = next(tables)
    with pq.ParquetWriter(
        stream, marked(first.schema, manifest.mark), compression="zstd", write_page_checksum=True
    ) as writer:
        for table in chain([first], tables):
            writer.write_table(table, _ROW_GROUP_ROWS)


def _columns(batch: Batch, features: Features, format: str, is_weighted: bool) -> pa.Table:
    """Model Garden's names in TFRecord, and the usual I1, C1 in Parquet."""
    is_garden = format == "tfrecord"
    columns = {"label": pa.array(batch["label"].astype(np.int32))}
    for number, values in enumerate(batch["dense"].T, 1):
        # A missing value is null, but NaN in a record, whose parsers expect every feature.
        cells = pa.array(values, from_pandas=not is_garden)
        columns[f"dense-feature-{number}" if is_garden else f"I{number}"] = cells
    for number, bags in enumerate(_bags(batch, features), 1):
        name = f"sparse-feature-{features.num_dense + number}" if is_garden else f"C{number}"
        columns[name] = bags
    if is_weighted:
        columns["weight"] = pa.array(batch["weight"])
    return pa.table(columns)


def _bags(batch: Batch, features: Features) -> Iterator[pa.Array]:
    def stored(ids: np.ndarray, feature: int) -> pa.Array:
        # An id beyond its table stays one; -1 would read back as missing.
        return pa.array(
            np.where(ids == NO_ID, np.int32(features.vocab_sizes[feature]), ids).ravel()
        )

    if features.bag_sizes is None:
        lengths = batch["lengths"]
        feature_of_id = feature_of_each(lengths)
        for feature in range(features.num_sparse):
            ids = stored(batch["ids"][feature_of_id == feature], feature)
            yield pa.ListArray.from_arrays(offsets_of(lengths[:, feature]).astype(np.int32), ids)
        return
    for feature, bag in enumerate(np.split(batch["ids"], offsets_of(features.bag_sizes)[1:-1], 1)):
        ids, size = stored(bag, feature), bag.shape[1]
        yield ids if size == 1 else pa.FixedSizeListArray.from_arrays(ids, size)
