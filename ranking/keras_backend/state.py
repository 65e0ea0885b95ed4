"""Keras variables as the checkpoint sees them."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from tf_keras import layers

from ranking.core.checkpoint import initializers
from ranking.core.checkpoint.initializers import Initializer
from ranking.core.checkpoint.state import USERS_PREFIX, State, StateTensor
from ranking.core.errors import RankingError
from ranking.keras_backend.averaging import MovingAverage
from ranking.keras_backend.optimizers import Optimizer


class _Named(NamedTuple):
    variable: tf.Variable
    name: str
    initializer: Initializer | None
    is_transposed: bool  # Keras keeps a kernel as [in, out], and checkpoints as [out, in]


def network_state(
    network: layers.Layer,
    optimizer: Optimizer,
    average: MovingAverage,
    strategy: tf.distribute.Strategy,
    is_users: bool,
) -> State:
    state: State = {}
    for variable, name, initializer, is_transposed in (_users if is_users else _ours)(network):
        if name in state:
            raise RankingError(f"two tensors are named {name}. Give each layer a name of its own.")
        state[name] = _whole(_local(variable, strategy), initializer, is_transposed)
        for slot, values in (optimizer.slots(variable) | average.slots(variable)).items():
            of_slot = initializers.slot(slot, optimizer.settings)
            state[f"{name}:{slot}"] = _whole(_local(values, strategy), of_slot, is_transposed)
    return state


def table_tensor(table: tf.Variable) -> StateTensor:
    """It copies only the rows that are asked for."""

    def write(start: int, rows: np.ndarray) -> None:
        numbers = tf.range(start, start + len(rows), dtype=tf.int64)
        table.scatter_update(tf.IndexedSlices(tf.constant(rows), numbers))

    def read(start: int, stop: int) -> np.ndarray:
        return np.asarray(table.sparse_read(tf.range(start, stop, dtype=tf.int64)))

    return StateTensor(tuple(table.shape), read, write)


def _ours(network: layers.Layer) -> Iterator[_Named]:
    declared = {}
    for layer in (network, *network.submodules):
        prefix = "" if layer is network else f"{layer.name}."
        for attribute, initializer in getattr(layer, "initializers", {}).items():
            variable, is_kernel = getattr(layer, attribute), attribute == "kernel"
            name = prefix + ("weight" if is_kernel else attribute)
            declared[id(variable)] = _Named(variable, name, initializer, is_kernel)
    for variable in network.variables:
        yield declared.get(id(variable)) or _Named(variable, variable.name, None, False)


def _users(network: layers.Layer) -> Iterator[_Named]:
    """By number, since Keras may have named the layers by a count of its own."""
    for number, variable in enumerate(network.variables):
        kind = variable.name.removesuffix(":0").rpartition("/")[2]
        yield _Named(variable, f"{USERS_PREFIX}{number}.{kind}", initializers.keep, True)


def _local(variable: tf.Variable, strategy: tf.distribute.Strategy) -> tf.Variable:
    """This worker's copy, which it can read and write without the others."""
    uncast = getattr(variable, "_variable", variable)  # of mixed precision's wrapper
    return strategy.experimental_local_results(uncast)[0]


def _whole(local: tf.Variable, initializer: Initializer | None, is_transposed: bool) -> StateTensor:
    def turned(values: np.ndarray) -> np.ndarray:
        return values.T if is_transposed else values

    def copy() -> np.ndarray:
        return np.array(turned(np.atleast_1d(local.numpy())), np.float32)

    def write(start: int, rows: np.ndarray) -> None:
        values = copy()
        values[start : start + len(rows)] = rows
        local.assign(turned(values).reshape(local.shape).astype(local.dtype.as_numpy_dtype))

    shape = tuple(local.shape) or (1,)
    return StateTensor(
        shape[::-1] if is_transposed else shape,
        lambda start, stop: copy()[start:stop],
        write,
        initializer=initializer,
    )
