"""Makes tensors fit the `tf.TypeSpec`s that a user gives, as Ray Data's own `to_tf` does."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import tensorflow as tf
from numpy.typing import DTypeLike

from ranking.core.errors import ConfigError
from ranking.data.api.to_tf.column_roles import ColumnRoles
from ranking.data.api.to_tf.tensors import as_bags, padded, padding_of, with_rows

Specs: TypeAlias = tf.TypeSpec | Mapping[str, Any] | tuple[Any, ...] | None

_KINDS = (tf.TensorSpec, tf.RaggedTensorSpec, tf.SparseTensorSpec)


@dataclass(frozen=True)
class ElementSpecs:
    features: Specs
    label: Specs
    weight: Specs

    def with_types(self, roles: ColumnRoles) -> ColumnRoles:
        """So that a label or weight loses no digits in float32 on its way to another type."""
        if not roles.label and (self.label is not None or self.weight is not None):
            raise ConfigError(
                "label_type_spec and additional_type_spec need a label. Name it in label_column."
            )
        return replace(
            roles, label_type=_number_type(self.label), weight_type=_number_type(self.weight)
        )

    def fitted(
        self, batches: tf.data.Dataset, roles: ColumnRoles, rows: int | None, has_flat_ids: bool
    ) -> tf.data.Dataset:
        """`rows` are those of every batch, if all are full. Flat `ids` have no such dimension."""
        if rows is None and all(specs is None for specs in vars(self).values()):
            return batches

        def sized(tensors: Any) -> Any:
            return (
                tf.nest.map_structure(partial(with_rows, rows=rows), tensors) if rows else tensors
            )

        def features(*inputs: Any) -> Any:
            # `map` hands a tuple over item by item.
            is_tuple = not roles.label and isinstance(batches.element_spec, tuple)
            fitter = _Fitter("feature_type_spec", rows)
            tensors = fitter.fit(inputs if is_tuple else inputs[0], self.features, "features")
            if has_flat_ids:
                return tensors | sized({k: v for k, v in tensors.items() if k != "ids"})
            return sized(tensors)

        def target(key: str, name: str, tensor: tf.Tensor, specs: Specs) -> Any:
            tensors = {name: tensor} if isinstance(specs, Mapping) else tensor
            return sized(_Fitter(key, rows).fit(tensors, specs, name))

        def element(inputs: Any, labels: tf.Tensor, weights: tf.Tensor) -> Any:
            return (
                features(inputs),
                target("label_type_spec", roles.label or "label", labels, self.label),
                target("additional_type_spec", roles.weight or "weight", weights, self.weight),
            )

        # Autograph would wrap a ConfigError in its own.
        convert = tf.autograph.experimental.do_not_convert(element if roles.label else features)
        return batches.map(convert)


def _number_type(specs: Specs) -> DTypeLike:
    spec: Any = next(iter(tf.nest.flatten(specs)), None)
    is_number = isinstance(spec, _KINDS) and spec.dtype != tf.string
    return np.dtype(spec.dtype.as_numpy_dtype if is_number else np.float32)


@dataclass(frozen=True)
class _Fitter:
    key: str  # the argument that gave the specs
    rows: int | None

    def fit(self, tensors: Any, specs: Specs, name: str) -> Any:
        """`specs` are nested as `tensors` are. What they leave out stays as it is."""
        if specs is None:
            return tensors
        if isinstance(tensors, Mapping):
            return self._fit_dict(tensors, specs, name)
        if isinstance(tensors, tuple):
            if not isinstance(specs, tuple) or len(specs) != len(tensors):
                raise ConfigError(f"{self.key} must give {name} a tuple of {len(tensors)} specs.")
            pairs = enumerate(zip(tensors, specs, strict=True))
            return tuple(self.fit(tensor, spec, f"item_{at}") for at, (tensor, spec) in pairs)
        if not isinstance(specs, _KINDS):
            raise ConfigError(
                f"{self.key} gives '{name}' {specs!r}; expected a tf.TensorSpec, "
                "tf.RaggedTensorSpec or tf.SparseTensorSpec."
            )
        return self._fit_tensor(tensors, specs, name)

    def _fit_dict(self, tensors: Mapping[str, Any], specs: Specs, name: str) -> Any:
        if not isinstance(specs, Mapping):
            if len(tensors) != 1:
                raise ConfigError(
                    f"{self.key} is one spec for all of {list(tensors)}. Give a dict of specs."
                )
            ((name, tensor),) = tensors.items()
            return self.fit(tensor, specs, name)
        if unknown := [key for key in specs if key not in tensors]:
            raise ConfigError(f"{self.key} has '{unknown[0]}'; expected some of {list(tensors)}.")
        return {key: self.fit(tensor, specs.get(key), key) for key, tensor in tensors.items()}

    def _fit_tensor(self, tensor: Any, spec: Any, name: str) -> Any:
        if spec.shape.rank and spec.shape[0] not in (None, self.rows):
            raise ConfigError(
                f"{self.key} gives '{name}' batches of {spec.shape[0]} rows. Give None there, or "
                f"batch_size={spec.shape[0]} and drop_remainder=True."
            )
        is_same_sort = (tensor.dtype == tf.string) == (spec.dtype == tf.string)
        fitted = _converted(name, tensor, spec) if is_same_sort else tensor
        if not spec.is_compatible_with(fitted):
            raise ConfigError(
                f"{self.key} gives '{name}' {spec}, but it is {tensor.dtype.name} "
                f"{tensor.shape.as_list()}. Change the spec, or convert the column."
            )
        return fitted


def _converted(name: str, tensor: Any, spec: Any) -> Any:
    """As near to the spec as its values allow."""
    if spec.shape.rank is not None and not spec.is_compatible_with(tensor):
        tensor = _reshaped(name, as_bags(tensor, "ragged"), spec)
    return tensor if tensor.dtype == spec.dtype else tf.cast(tensor, spec.dtype)


def _reshaped(name: str, tensor: Any, spec: Any) -> Any:
    row, is_dense = spec.shape[1:], isinstance(spec, tf.TensorSpec)
    if isinstance(tensor, tf.RaggedTensor) and is_dense:
        sizes = row.as_list() or [1]  # a list of one value stands for a scalar
        if len(sizes) != tensor.shape.rank - 1:
            return tensor
        tensor = padded(name, tensor, sizes, padding_of(tensor))
    if isinstance(tensor, tf.Tensor):
        if row.is_fully_defined() and row.num_elements() == tensor.shape[1:].num_elements():
            tensor = tf.reshape(tensor, [-1, *row])
        elif tensor.shape.rank == 1 and row.rank == 1:
            tensor = tensor[:, None]
        if is_dense or not 1 < tensor.shape.rank == spec.shape.rank:
            return tensor
        tensor = tf.RaggedTensor.from_tensor(tensor, ragged_rank=getattr(spec, "ragged_rank", 1))
    if isinstance(spec, tf.SparseTensorSpec):
        return tensor.to_sparse()
    return tensor.with_row_splits_dtype(spec.row_splits_dtype)
