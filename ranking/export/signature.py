"""An exported model's inputs and output, which are the same in every format."""

from typing import Any

from ranking.core.features import Features, offsets_of

OUTPUT = "probability"


def inputs_of(features: Features) -> dict[str, dict[str, Any]]:
    """Each input's type and shape, in which a name stands for any size.

    Bags that vary are padded, so that every input has a row for each row and servers can batch.
    """
    bags = features.bag_sizes
    ids = ["batch", sum(bags)] if bags else ["batch", features.num_sparse, "longest_bag"]
    dense = {"dense": {"dtype": "float32", "shape": ["batch", features.num_dense]}}
    return (dense if features.num_dense else {}) | {"ids": {"dtype": "int32", "shape": ids}}


def bag_of(ids: Any, features: Features, feature: int) -> Any:
    """[B, places], from the input `ids` of either framework."""
    if features.bag_sizes is None:
        return ids[:, feature]
    start, stop = offsets_of(features.bag_sizes)[feature : feature + 2].tolist()
    return ids[:, start:stop]
