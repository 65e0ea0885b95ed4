"""A `tf.data.Dataset` as a Ray data set."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import ray
import tensorflow as tf
from ray.data import Dataset

from ranking.core.errors import ConfigError
from ranking.data.api.column_paths import SPARSE_PARTS, Path, column_name, with_paths
from ranking.ray_runtime.private_ray import ensure_ray
from ranking.ray_runtime.splitting import keeping_every_row

_BLOCK_BYTES = 16 << 20
_BLOCK_BATCHES = 1024  # small batches take more memory than their values do
_GATHERED_VALUES, _GATHERED_ROWS = 1 << 20, 512
_UNKNOWN_SIZE = 128  # a guess at a dimension that varies


def from_tf(dataset: tf.data.Dataset, *, batched: bool | None = None) -> Dataset:
    """One row for each example, and one column for each tensor. Nothing is padded.

    A dict's tensors are named by their keys, a tuple's `item_0`, `item_1`, ..., a lone tensor
    `item`, and nested ones by their path, such as `item_0/age`. A ragged tensor gives lists. So
    does a sparse one, of its values, beside the columns `<name>_indices` and `<name>_dense_shape`.

    `batched` says whether an element holds many examples; by default the pipeline's steps show it.
    The data set is read once, here, into Ray's object store, which spills to disk.
    """
    if not isinstance(dataset, tf.data.Dataset):
        raise ConfigError(f"dataset is a {type(dataset).__name__}; expected a tf.data.Dataset.")
    specs = dict(_leaves(dataset.element_spec))
    names = _column_names(specs)
    if batched is None:
        batched = _looks_batched(dataset, list(specs.values()))
    elif batched and not all(map(_has_rows, specs.values())):
        raise ConfigError(f"batched is true, but these are not batches: {dataset.element_spec}.")

    def flatten(element: Any) -> tuple[Any, ...]:
        parts = (_parts(tensor, batched) for _, tensor in _leaves(element))
        return tuple(part for some in parts for part in some)

    # The zip keeps `map` from spreading a tuple over its function's arguments.
    flat = tf.data.Dataset.zip((dataset,)).map(flatten)
    first_row_axis = 1 if batched else 0
    shapes = [spec.shape.as_list()[first_row_axis:] for spec in flat.element_spec]
    if not batched:
        values = sum(math.prod(size or _UNKNOWN_SIZE for size in shape) for shape in shapes)
        flat = flat.ragged_batch(min(_GATHERED_ROWS, 1 + _GATHERED_VALUES // values))
    paths = {column_name(path): path for path in specs}
    ensure_ray()
    blocks: list[Any] = [
        ray.put(with_paths(block, paths)) for block in _blocks(flat, names, shapes)
    ]
    if not blocks:
        raise ConfigError("the tf.data.Dataset has no elements.")
    rows = ray.data.from_arrow_refs(blocks)
    rows.context.execution_options.preserve_order = True
    return keeping_every_row(rows)


def _leaves(value: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    if hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, Mapping):
        for key, inner in value.items():
            yield from _leaves(inner, (*path, str(key)))
    elif isinstance(value, tuple | list):
        for index, inner in enumerate(value):
            yield from _leaves(inner, (*path, index))
    else:
        yield path, value


def _column_names(specs: Mapping[Path, Any]) -> list[str]:
    names = []
    for path, spec in specs.items():
        name = column_name(path)
        is_tensor = isinstance(spec, tf.TensorSpec | tf.RaggedTensorSpec | tf.SparseTensorSpec)
        if not is_tensor or not (
            spec.dtype.is_integer or spec.dtype.is_floating or spec.dtype in (tf.bool, tf.string)
        ):
            raise ConfigError(f"'{name}' is {spec}; expected a tensor of real numbers or strings.")
        if spec.shape.rank is None:
            raise ConfigError(f"the rank of '{name}' is unknown. Set it with tf.ensure_shape.")
        names.append(name)
        if isinstance(spec, tf.SparseTensorSpec):
            names += [name + suffix for suffix in SPARSE_PARTS]
    for name in names:
        if names.count(name) > 1:
            raise ConfigError(f"two tensors would be the column '{name}'. Rename one.")
    return names


def _has_rows(spec: Any) -> bool:
    if isinstance(spec, tf.RaggedTensorSpec):
        return bool(spec.ragged_rank > 0)
    least_rank = 2 if isinstance(spec, tf.SparseTensorSpec) else 1
    return bool(spec.shape.rank >= least_rank)


def _looks_batched(dataset: tf.data.Dataset, specs: Sequence[Any]) -> bool:
    if not all(map(_has_rows, specs)) or len({spec.shape[0] for spec in specs} - {None}) > 1:
        return False
    steps = [dataset]
    while steps:  # from the last step back
        step = steps.pop()
        kind = type(step).__name__
        if "Unbatch" in kind or "Slice" in kind:
            return False
        if "Batch" in kind or "Rebatch" in kind:
            return True
        inputs = step._inputs()
        # A step such as `interleave` makes its elements in a function, from other data sets.
        if made := _made_by(step):
            return "Batch" in made and "Unbatch" not in made
        steps += inputs
    is_open = all(spec.shape[0] is None for spec in specs)
    return is_open and len(specs) > 1 and max(spec.shape.rank for spec in specs) > 1


def _made_by(step: tf.data.Dataset) -> str:
    """The kinds of data set that a step's functions build, but for a generator's."""
    graphs = (function.function.graph for function in step._functions())
    kinds = (operation.type for graph in graphs for operation in graph.get_operations())
    return " ".join(kind for kind in kinds if "Dataset" in kind and kind != "GeneratorDataset")


def _parts(tensor: Any, batched: bool) -> list[Any]:
    """Dense or ragged tensors, of types that Arrow has."""
    if tensor.dtype == tf.bfloat16:
        tensor = tf.cast(tensor, tf.float32)
    if not isinstance(tensor, tf.SparseTensor):
        return [tensor]
    rank = tensor.shape.rank
    shape = tf.ensure_shape(tensor.dense_shape, [rank])
    if not batched:
        values, indices = tf.reshape(tensor.values, [-1]), tf.reshape(tensor.indices, [-1])
        return [_any_length(values), _any_length(indices), shape]
    tensor = tf.sparse.reorder(tensor)
    values = tf.RaggedTensor.from_value_rowids(tensor.values, tensor.indices[:, 0], shape[0])
    splits = values.row_splits * (rank - 1)
    indices = tf.RaggedTensor.from_row_splits(tf.reshape(tensor.indices[:, 1:], [-1]), splits)
    return [values, indices, tf.ensure_shape(tf.tile([shape[1:]], [shape[0], 1]), [None, rank - 1])]


def _any_length(vector: tf.Tensor) -> tf.Tensor:
    """So that it becomes a list, even where every example has the same number of values."""
    return tf.compat.v1.placeholder_with_default(vector, [None])


def _blocks(
    batches: tf.data.Dataset, names: Sequence[str], shapes: Sequence[Sequence[int | None]]
) -> Iterator[pa.Table]:
    tables: list[pa.Table] = []
    size = 0
    for batch in batches:
        columns = list(map(_column, batch, shapes))
        if len(counts := set(map(len, columns))) > 1:
            raise ConfigError(
                f"one element's tensors have {sorted(counts)} rows, so it is not a batch. "
                "Give batched=False."
            )
        tables.append(pa.table(columns, names=names))
        size += tables[-1].nbytes
        if size >= _BLOCK_BYTES or len(tables) == _BLOCK_BATCHES:
            yield pa.concat_tables(tables).combine_chunks()
            tables, size = [], 0
    if tables:
        yield pa.concat_tables(tables).combine_chunks()


def _column(tensor: Any, shape: Sequence[int | None]) -> pa.Array:
    """`shape` is a row's, from the spec: a known size gives fixed-size lists, None gives lists."""
    is_ragged = isinstance(tensor, tf.RaggedTensor)
    levels = [splits.numpy() for splits in tensor.nested_row_splits] if is_ragged else []
    values = (tensor.flat_values if is_ragged else tensor).numpy()
    if shape and all(shape) and values.dtype.kind in "iuf":  # Arrow has no other tensors
        # Ray Data hands out tensors as one array, and lists as an array of arrays.
        storage = pa.FixedSizeListArray.from_arrays(values.ravel(), math.prod(filter(None, shape)))
        tensor_type = pa.fixed_shape_tensor(storage.type.value_type, shape)
        return pa.ExtensionArray.from_storage(tensor_type, storage)
    for axis in range(1, values.ndim):
        levels.append(np.arange(math.prod(values.shape[:axis]) + 1) * values.shape[axis])
    column = pa.array(values.ravel(), pa.large_binary() if values.dtype == object else None)
    for offsets, size in zip(reversed(levels), reversed(shape), strict=True):
        if size:
            column = pa.FixedSizeListArray.from_arrays(column, size)
        else:
            column = pa.LargeListArray.from_arrays(offsets.astype(np.int64), column)
    return column
