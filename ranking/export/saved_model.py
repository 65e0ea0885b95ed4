"""TensorFlow's SavedModel, with a serving signature."""

from pathlib import Path

import tensorflow as tf

from ranking.core.network_contract import logits_in, takes_ids
from ranking.export.signature import OUTPUT, bag_of, inputs_of
from ranking.export.weights import load_weights
from ranking.keras_backend.embeddings.bags import zeros_for_no_ids
from ranking.scoring.run import TrainedRun


def write_saved_model(run: TrainedRun, folder: Path) -> None:
    features, is_mean = run.encoding.features, run.config.model.pooling == "mean"
    with tf.device("CPU:0"):  # TensorFlow would put the tables on any GPU that it sees
        learner, arrays = load_weights(run, "keras")
        # Variables lie outside the graph, whose size is limited to 2 GiB.
        tables = [tf.Variable(arrays.pop(0), trainable=False) for _ in range(len(arrays))]
    network, widest = learner.model.network, max(table.shape[1] for table in tables)

    @tf.function
    def serve(**inputs: tf.Tensor) -> dict[str, tf.Tensor]:
        ids, pooled = inputs["ids"], []
        for feature in range(features.num_sparse):
            table = tables[0 if features.is_shared else feature]
            bag = bag_of(ids, features, feature)
            present = (bag >= 0) & (bag < table.shape[0])
            weights = tf.cast(present, tf.float32)[:, :, None]
            vector = tf.reduce_sum(tf.gather(table, tf.where(present, bag, 0)) * weights, axis=1)
            if is_mean:
                vector /= tf.maximum(tf.reduce_sum(weights, axis=1), 1)
            pooled.append(tf.pad(vector, [(0, 0), (0, widest - table.shape[1])]))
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
