"""An exported model's inputs and output, which are the same in every format."""

from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

from ranking.core.features import Features, offsets_of

OUTPUT = "probability"

Table = TypeVar("Table")


def inputs_of(features: Features) -> dict[str, dict[str, Any]]:
    """Each input's type and shape, in which a name stands for any size.

    Bags that vary are padded, so that every input has a row for each row and servers can batch.
    """
    bags = features.bag_sizes
    ids = ["batch", sum(bags)] if bags else ["batch", features.num_sparse, "longest_bag"]
    dense = {"dense": {"dtype": "float32", "shape": ["batch", features.num_dense]}}
    return (dense if features.num_dense else {}) | {"ids": {"dtype": "int32", "shape": ids}}


def bags_with_tables(
    ids: Any, features: Features, tables: Sequence[Table]
) -> Iterator[tuple[Any, Table]]:
    """Each feature's bag [B, places], from the input `ids` of either framework, and its table."""
    edges = offsets_of(features.bag_sizes or ()).tolist()
    for at in range(features.num_sparse):
        bag = ids[:, edges[at] : edges[at + 1]] if features.bag_sizes else ids[:, at]
        yield bag, tables[0 if features.is_shared else at]
