"""TensorFlow's SavedModel, with a serving signature."""

from pathlib import Path

import tensorflow as tf

from ranking.core.network_contract import logits_in, takes_ids
from ranking.export.precision import StoredTable
from ranking.export.signature import OUTPUT, bags_with_tables, inputs_of
from ranking.export.weights import load_weights
from ranking.keras_backend.embeddings.bags import zeros_for_no_ids
from ranking.scoring.run import TrainedRun


class _Table(tf.Module):
    """Rows become fp32 only after they are gathered, so no optimizer can fold the table back."""

    def __init__(self, table: StoredTable) -> None:
        super().__init__()
        (self.rows, self.width), self._block_rows = table.values.shape, table.block_rows
        # Variables lie outside the graph, whose size is limited to 2 GiB.
        self.values = tf.Variable(table.values, trainable=False)
        self.scales = None if table.scales is None else tf.Variable(table.scales, trainable=False)

    def __call__(self, ids: tf.Tensor) -> tf.Tensor:
        vectors = tf.cast(tf.gather(self.values, ids), tf.float32)
        if self.scales is None:
            return vectors
        return vectors * tf.gather(self.scales, ids // self._block_rows)


def write_saved_model(run: TrainedRun, folder: Path, precision: str) -> None:
    features, is_mean = run.encoding.features, run.config.model.pooling == "mean"
    with tf.device("CPU:0"):  # TensorFlow would put the tables on any GPU that it sees
        learner, stored = load_weights(run, "keras", precision)
        tables = [_Table(stored.pop(0)) for _ in range(len(stored))]
    network, widest = learner.model.network, max(table.width for table in tables)

    @tf.function
    def serve(**inputs: tf.Tensor) -> dict[str, tf.Tensor]:
        ids, pooled = inputs["ids"], []
        for bag, table in bags_with_tables(ids, features, tables):
            present = (bag >= 0) & (bag < table.rows)
            weights = tf.cast(present, tf.float32)[:, :, None]
            vector = tf.reduce_sum(table(tf.where(present, bag, 0)) * weights, axis=1)
            if is_mean:
                vector /= tf.maximum(tf.reduce_sum(weights, axis=1), 1)
            pooled.append(tf.pad(vector, [(0, 0), (0, widest - table.width)]))
        dense = inputs["dense"] if features.num_dense else tf.zeros((tf.shape(ids)[0], 0))
        further = {}
        if takes_ids(network.call, "training"):
            further["ids"] = zeros_for_no_ids(ids) if features.bag_sizes else ids
        outputs = network(dense, tf.stack(pooled, axis=1), training=False, **further)
        return {OUTPUT: tf.sigmoid(tf.reshape(logits_in(outputs, None), (-1,)))}

    specs = {
        name: tf.TensorSpec(
            [None if isinstance(size, str) else size for size in spec["shape"]], spec["dtype"], name
        )
        for name, spec in inputs_of(features).items()
    }
    root = tf.Module()
    # The variables alone: with the layers, Keras would store a second model of its own.
    root.tables, root.weights = tables, list(network.variables)
    tf.saved_model.save(
        root, str(folder), {"serving_default": serve.get_concrete_function(**specs)}
    )
