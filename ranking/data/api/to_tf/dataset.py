"""`to_tf`: reads the batches, and puts each element together."""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any, Literal

import pyarrow as pa
import tensorflow as tf
from ray.data import Dataset

from ranking.core.errors import ConfigError
from ranking.data.api.column_paths import nested, paths_of
from ranking.data.api.to_tf import garden
from ranking.data.api.to_tf.column_roles import ColumnRoles, like
from ranking.data.api.to_tf.tensors import Bags, as_bags, feature_tensors
from ranking.data.api.to_tf.type_specs import ElementSpecs, Specs
from ranking.data.loading.arrow import BAG_SIZES, Flat, bag_sizes_of
from ranking.data.loading.to_keras import KerasBatch, keras_dataset, padding_rows, replica_count
from ranking.ray_runtime.private_ray import ensure_ray
from ranking.ray_runtime.shards import unpadded_tables


def to_tf(
    dataset: Any,
    *,
    batch_size: int = 256,
    drop_remainder: bool = False,
    bags: Bags | None = None,
    packed: bool = False,
    garden_layout: bool = False,
    multi_hot_sizes: Sequence[int] | None = None,
    feature_columns: Sequence[str] | None = None,
    label_column: str | Literal[False] | None = None,
    weight_column: str | Literal[False] | None = None,
    feature_type_spec: Specs = None,
    label_type_spec: Specs = None,
    additional_type_spec: Specs = None,
) -> tf.data.Dataset:
    """A Ray data set or shard as `(features, labels [B, 1], sample_weights [B])`, for `model.fit`.

    The label and the weight are the columns `label` and `weight` unless others are named, or False
    says that there is none. Without a weight it is 1. Without a label the features come alone.

    The rows of `read_tsv` come in Model Garden's layout, `{"dense_features": [B, D],
    "sparse_features": {"0": [B, h], ...}}`, or with `packed` as the columns `dense` and `ids`.
    `multi_hot_sizes` says how to cut `ids` into bags, where `read_tsv` did not.
    `garden_layout` gives that layout to the columns of Model Garden's TFRecords.
    For other data the features are `feature_columns`, by default all the rest, nested as
    `from_tf` found them.

    Columns of one size are dense tensors and lists are ragged, unless `bags` says otherwise.
    Nulls and padding are -1 for integers and "" for strings; a null float is NaN.
    The type specs ask for other types and shapes of the features, the labels and the weights.

    `drop_remainder` leaves out a short last batch, so that B is a static dimension.
    On several workers, each trains on all the rows that it is given, and `batch_size` is the rows
    of a step over all of them. A batch too short to cut among them is padded with zero weight.
    """
    if bags not in (None, "dense", "ragged", "sparse"):
        raise ConfigError(f"bags is {bags!r}; expected 'dense', 'ragged' or 'sparse'.")
    if batch_size < 1:
        raise ConfigError(f"batch_size is {batch_size}; expected 1 or more.")
    if packed and garden_layout:
        raise ConfigError("packed and garden_layout ask for different layouts. Keep one.")
    if isinstance(feature_columns, str):
        feature_columns = [feature_columns]
    ensure_ray()

    started = unpadded_tables(dataset, batch_size)
    first = _first_batch(started, batch_size if drop_remainder else 1)
    specs = ElementSpecs(feature_type_spec, label_type_spec, additional_type_spec)
    roles = specs.with_types(ColumnRoles.of(first, feature_columns, label_column, weight_column))
    example, paths = roles.arrays(first), paths_of(first)
    are_model_rows = not feature_columns and not paths and garden.are_model_rows(example)
    sizes = multi_hot_sizes or bag_sizes_of(first) or _noted_bag_sizes(dataset)
    if are_model_rows and not packed:
        _check_bag_sizes(sizes, example["ids"])
    if garden_layout and not are_model_rows:
        garden.check_record_names(roles.features)
    if roles.weight and example[roles.weight].values.shape[1] != 1:
        raise ConfigError(f"weight_column: '{roles.weight}' has more than one value a row.")
    # A shard can be read only once an epoch, so the look at its types has started the first one.
    # A whole data set starts again, so that it holds none of Ray's resources until it is used.
    unread = [] if isinstance(dataset, Dataset) else [chain([first], started)]
    replicas = replica_count() if roles.label else 1  # only a weight can mark padding

    def epoch() -> Iterator[KerasBatch]:
        for table in unread.pop() if unread else unpadded_tables(dataset, batch_size):
            rows = len(table)
            if drop_remainder and rows < batch_size:
                continue  # the shards of a split start an epoch only once all have ended the last
            if padding := padding_rows(rows, replicas):
                table = pa.concat_tables([table, *[table.slice(0, 1)] * padding])
            yield roles.batch(like(example, roles.arrays(table)), rows)

    def arrange(columns: dict[str, Flat]) -> Any:
        tensors = feature_tensors(roles, columns)
        if are_model_rows:
            return garden.of_model_rows(tensors, sizes, bags, packed)
        if garden_layout:
            return garden.of_records(tensors, bags)
        features = {name: as_bags(tensor, bags) for name, tensor in tensors.items()}
        if feature_columns:
            return features
        inputs = nested(features, paths)
        is_rest_of_pair = roles.label and isinstance(inputs, tuple) and len(inputs) == 1
        return inputs[0] if is_rest_of_pair else inputs

    batches = keras_dataset(epoch, roles.batch(example, len(first)), arrange)
    full_rows = batch_size + padding_rows(batch_size, replicas) if drop_remainder else None
    has_flat_ids = are_model_rows and packed and bool(example["ids"].lengths)
    return specs.fitted(batches, roles, full_rows, has_flat_ids)


def _first_batch(tables: Iterator[pa.Table], least_rows: int) -> pa.Table:
    first = next(tables, None)
    if first is None:
        raise ConfigError(
            "the data set has no rows, so its tensors' types are unknown. "
            "On several workers, each one's shard needs a row."
        )
    if len(first) < least_rows:
        raise ConfigError(
            f"drop_remainder would leave no batch, as there are only {len(first)} rows. "
            "Lower batch_size."
        )
    return first


def _noted_bag_sizes(dataset: Any) -> Sequence[int] | None:
    context = dataset.context if isinstance(dataset, Dataset) else dataset.get_context()
    sizes: Sequence[int] | None = context.get_config(BAG_SIZES)
    return sizes


def _check_bag_sizes(sizes: Sequence[int] | None, ids: Flat) -> None:
    if sizes and not ids.lengths and ids.values.shape[1] != sum(sizes):
        raise ConfigError(
            f"the bags hold {sum(sizes)} ids, but a row has {ids.values.shape[1]}. "
            "Give multi_hot_sizes that sum to that."
        )
