"""Encoded rows as a Ray data set: the columns that every reader of click logs gives."""

from functools import partial

import numpy as np
import pyarrow as pa
from ray.data import Dataset

from ranking.data.loading.arrow import BAG_SIZES, to_table
from ranking.data.loading.ray_tasks import read_blocks
from ranking.data.loading.split import Split
from ranking.data.scan.scan import cache_location
from ranking.ray_runtime.private_ray import ensure_ray

_BLOCK_ROWS = 65_536


def model_rows(split: Split, cache_dir: str | None) -> Dataset:
    split = Split(split.source, split.encoding.with_bag_tables(cache_location(cache_dir)))
    blocks = split.source.grain.cut(split.source.rows, _BLOCK_ROWS)
    ensure_ray()
    dataset = read_blocks(partial(_read_rows, split), [(block, len(block)) for block in blocks])
    # The tables say so too, but `map_batches` drops their metadata and keeps the context.
    dataset.context.set_config(BAG_SIZES, split.encoding.features.bag_sizes)
    return dataset


def _read_rows(split: Split, rows: range) -> pa.Table:
    batch = split.take(np.arange(rows.start, rows.stop))
    del batch["row"]
    return to_table(batch, split.encoding.features.bag_sizes)
