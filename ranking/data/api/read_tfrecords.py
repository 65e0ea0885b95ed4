"""TFRecord files of any features as a Ray data set."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import ray
from ray.data import Dataset

from ranking.core.errors import DataError, RankingError
from ranking.core.system.storage import Location
from ranking.data.formats.feature_spec import FeatureSpec
from ranking.data.formats.tfrecord.example_file import ExampleFile, Span, infer_specs, open_examples
from ranking.data.formats.tfrecord.example_table import examples_table
from ranking.data.formats.tfrecord.examples import decode_examples
from ranking.data.formats.tfrecord.schema import load_schema
from ranking.data.loading.ray_tasks import read_blocks
from ranking.data.scan.paths import PathsLike, find_files
from ranking.data.scan.scan import cache_location
from ranking.ray_runtime.private_ray import ensure_ray
from ranking.ray_runtime.task_errors import original

_TASK_BYTES = 64 << 20  # less is checked here sooner than a Ray worker starts


def read_tfrecords(
    paths: PathsLike, tf_schema: Any = None, *, cache_dir: str | None = None
) -> Dataset:
    """One row for each `tf.train.Example`, in file order. A feature that a record lacks is null.

    `tf_schema`, a tensorflow-metadata `Schema` or the path of its text, gives the columns and
    their types, without its deprecated features. Each is a list unless its shape is a scalar's.
    Without it the columns are all the features of all the records, and those that always have one
    value are scalars.

    Every record is checked before this returns. `cache_dir` holds what it takes to read a
    compressed file in parts. If Ray is not running, a private one is started.
    """
    specs = None if tf_schema is None else load_schema(tf_schema)
    locations = find_files(paths, "paths", cache_dir)
    files = _open_all(locations, specs, cache_location(cache_dir))
    specs = specs or infer_specs(files)
    if not specs:
        others = f" and {len(files) - 1} more" if len(files) > 1 else ""
        raise DataError(f"{locations[0]}{others}: there is no record with a feature.")
    spans = [
        ((number, span), span.records) for number, file in enumerate(files) for span in file.spans
    ]
    ensure_ray()
    if not spans:
        nothing = np.zeros(0, np.uint8)
        examples = decode_examples(nothing, np.zeros(1, np.int64), [spec.name for spec in specs])
        return ray.data.from_arrow(examples_table(examples, specs))
    files = [replace(file, spans=(), features={}) for file in files]  # every task loads them
    return read_blocks(partial(_read_span, files, specs), spans)


def _open_all(
    files: Sequence[Location], specs: Sequence[FeatureSpec] | None, cache: Location
) -> list[ExampleFile]:
    if len(files) == 1 or sum(file.info().size for file in files) < _TASK_BYTES:
        return [open_examples(file, specs, cache) for file in files]
    ensure_ray()
    task = ray.remote(open_examples)
    pending = [task.remote(file, specs, cache) for file in files]
    try:
        return [ray.get(result) for result in pending]  # in order, for the first fault
    except RankingError as error:
        for result in pending:
            ray.cancel(result)
        raise original(error) from None


def _read_span(
    files: Sequence[ExampleFile], specs: Sequence[FeatureSpec], block: tuple[int, Span]
) -> pa.Table:
    number, span = block
    return files[number].read(span, specs)
