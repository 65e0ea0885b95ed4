"""Builds a vocabulary from exact counts, in memory that the rare tokens do not fill.

Each block of rows spills its counts to disk by a hash of the token. Each partition of the hash is
then summed alone, and gives up only the tokens that are frequent enough.
"""

import hashlib
import uuid
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ranking.core.config.settings import FeaturesConfig
from ranking.core.errors import ConfigError, DataError
from ranking.core.features import feature_of_each, offsets_of, per_feature
from ranking.core.system.storage import Location
from ranking.core.system.threads import tasks_in_threads
from ranking.data.encoding.dense import BUCKETS, bucket_tokens, without_minus_ones
from ranking.data.encoding.encoding import Encoding, hex_as_numbers
from ranking.data.encoding.vocabulary import Vocabulary, first_id
from ranking.data.rows import MISSING, RawRows, Source
from ranking.data.scan.profile import positions_where
from ranking.data.scan.statistics import Statistics
from ranking.data.spill import read_spill, write_spill
from ranking.data.tasks import Cluster, RunTasks, cut, done

_BLOCK_TOKENS = 4_000_000
_PARTITION_TOKENS = 1_000_000
_CLUSTER_BLOCKS = 16  # fewer are counted here in about the time that joining a cluster takes
_SCHEMA = pa.schema({"feature": pa.int32(), "token": pa.int64(), "count": pa.int64()})


def build_vocabulary(
    source: Source,
    statistics: Statistics,
    features: FeaturesConfig,
    cache: Location,
    cluster: Cluster | None = None,
    reading: Encoding | None = None,
) -> Vocabulary:
    """Of `source`, the first rows of the scan behind `statistics`.

    Where more tokens qualify than a table has room for, the most frequent are kept. With `reading`,
    it is of the tokens that this encoding lacks, in the room that it leaves.
    """
    min_count, missing_as_unseen = features.min_count or 1, features.missing_as_unseen
    reserved = first_id(missing_as_unseen)
    sizes = features.max_vocab_size if features.vocab_sizes == "auto" else features.vocab_sizes
    room = np.array(per_feature(sizes, features.num_sparse)) - reserved
    if room.min() < 0:
        raise ConfigError(
            f"features.min_count needs tables of {reserved} rows or more, for missing and unseen "
            "tokens. Raise features.vocab_sizes."
        )
    identity = repr((statistics.digest, statistics.rows, source.rows, min_count, room.tolist()))
    marked = None
    if missing_as_unseen:
        room = np.append(room, np.full(features.num_dense, BUCKETS))
        has_marks = np.greater(statistics.dense_minus_ones, 0)
        marked = positions_where(has_marks & ~statistics.has_lower_than_minus_one)
        identity += repr(("buckets", np.ravel(statistics.dense_minus_ones).tolist()))
    known, reads_hex = (
        reading and reading.vocabulary,
        bool(reading and reading.reads_hex_as_numbers),
    )
    if reading and known:
        room = np.maximum(0, room - np.diff(known.offsets))
        marked = reading.minus_one_is_missing if missing_as_unseen else None
        identity += repr((known.identity, marked, reads_hex))
    entry = cache / f"vocabulary-{hashlib.sha256(identity.encode()).hexdigest()[:32]}.safetensors"
    with suppress(DataError, OSError):
        cached = Vocabulary.from_bytes(entry.read_bytes(), {"min_count": min_count})
        return replace(cached, missing_as_unseen=missing_as_unseen)

    block_rows = max(1, _BLOCK_TOKENS * statistics.rows // max(1, int(statistics.tokens.sum())))
    partitions = 1 + sum(statistics.cardinalities()) // _PARTITION_TOKENS
    blocks = source.grain.cut(source.rows, block_rows)
    folder = cache / f"counts-{uuid.uuid4().hex}"
    counter = _Counter(source, blocks, partitions, min_count, folder, marked, reads_hex)
    kept = _SCHEMA.empty_table()
    try:
        numbers = range(len(blocks))
        run: RunTasks = tasks_in_threads
        if cluster is None or len(blocks) < _CLUSTER_BLOCKS:
            spilled = run(counter.count_and_spill, numbers)
        elif cluster.shares_cache:
            run = cluster.run
            spilled = run(counter.count_and_spill, numbers)
        else:  # the nodes read and count, and this machine keeps their counts and sums them
            counted = enumerate(cluster.run(counter.count, numbers))
            spilled = tasks_in_threads(lambda each: counter.spill(*each), counted)
        for _ in spilled:
            pass
        for frequent in run(counter.sum_partition, range(partitions)):
            if known:
                columns = (frequent[name].to_numpy() for name in ("feature", "token"))
                frequent = frequent.filter(~known.has(*columns))
            kept = _most_frequent(pa.concat_tables([kept, frequent]), room)
        kept = kept.sort_by([("feature", "ascending"), ("token", "ascending")])
        offsets = offsets_of(np.bincount(kept["feature"].to_numpy(), minlength=len(room)))
        tokens = np.array(kept["token"].to_numpy())
        vocabulary = Vocabulary(min_count, tokens, offsets, missing_as_unseen)
        entry.write_bytes(vocabulary.to_bytes())
    except OSError as error:
        raise ConfigError(
            f"cannot count tokens in {cache}: {error}.\n"
            "Set data.cache_dir to a writable folder with room."
        ) from None
    finally:
        folder.delete()
    return vocabulary


@dataclass(frozen=True)
class _Counter:
    source: Source
    blocks: list[range]
    partitions: int
    min_count: int
    folder: Location
    minus_one_is_missing: tuple[int, ...] | None  # None: the dense features are not counted
    reads_hex_as_numbers: bool

    def count_and_spill(self, index: int) -> pa.Table:
        return self.spill(index, self.count(index))

    def count(self, index: int) -> pa.Table:
        counted = []
        for part in cut(self.blocks[index], 16_384):
            rows = self.source.read(part.start, part.stop)
            if self.reads_hex_as_numbers:
                rows = hex_as_numbers(rows)
            present = rows.tokens != MISSING
            columns = feature_of_each(rows.lengths)[present], rows.tokens[present]
            counted.append(
                _summed([pa.table([*columns, np.ones_like(columns[1])], schema=_SCHEMA)])
            )
            if self.minus_one_is_missing is not None:
                counted.append(_bucket_counts(rows, self.minus_one_is_missing))
        return _summed(counted)

    def spill(self, index: int, table: pa.Table) -> pa.Table:
        scattered = table["token"].to_numpy().astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
        partition = (scattered >> np.uint64(32)).astype(np.int64) % self.partitions
        write_spill(self.folder / str(index), table, partition, self.partitions)
        return done()

    def sum_partition(self, partition: int) -> pa.Table:
        tables, unsummed = [], 0
        for index in range(len(self.blocks)):
            tables.append(read_spill(self.folder / str(index), partition))
            unsummed += len(tables[-1])
            if unsummed > _PARTITION_TOKENS:
                tables, unsummed = [_summed(tables)], 0
        return _summed(tables).filter(pc.field("count") >= self.min_count)


def _bucket_counts(rows: RawRows, minus_one_is_missing: tuple[int, ...]) -> pa.Table:
    tokens = bucket_tokens(without_minus_ones(rows.dense, minus_one_is_missing))
    features = rows.lengths.shape[1] + np.arange(tokens.shape[1])
    places, counts = np.unique((features * BUCKETS + tokens)[tokens != MISSING], return_counts=True)
    return pa.table([*np.divmod(places, BUCKETS), counts], schema=_SCHEMA)


def _summed(tables: list[pa.Table]) -> pa.Table:
    groups = pa.concat_tables(tables).group_by(["feature", "token"], use_threads=False)
    sums = groups.aggregate([("count", "sum")])
    return pa.table([sums["feature"], sums["token"], sums["count_sum"]], schema=_SCHEMA)


def _most_frequent(table: pa.Table, room: np.ndarray) -> pa.Table:
    counts = np.bincount(table["feature"].to_numpy(), minlength=len(room))
    if (counts <= room).all():
        return table
    table = table.sort_by(
        [("feature", "ascending"), ("count", "descending"), ("token", "ascending")]
    )
    feature = table["feature"].to_numpy()
    return table.filter(np.arange(len(table)) - offsets_of(counts)[feature] < room[feature])
