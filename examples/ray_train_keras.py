"""A Keras model on two workers: python examples/ray_train_keras.py TRAIN.tsv EVAL.tsv"""

import sys
import tempfile

import ray.train
import tensorflow as tf
import tf_keras as keras
from ray.train.tensorflow import TensorflowTrainer

from ranking.data import read_tsv, to_tf

VOCAB_SIZE, BATCH_SIZE, EPOCHS = 10_000, 256, 2


class Rows(keras.metrics.Sum):
    """Counts the rows of all workers, without padding, whose weight is 0."""

    def update_state(self, labels: tf.Tensor, logits: tf.Tensor, sample_weight: tf.Tensor) -> None:
        super().update_state(tf.math.count_nonzero(sample_weight))


def build_model() -> keras.Model:
    """Logistic regression on the dense features and on one embedding for each sparse one."""
    dense, ids = keras.Input((13,)), keras.Input((26,), dtype="int32")
    vectors = keras.layers.Embedding(26 * VOCAB_SIZE, 4)(ids + VOCAB_SIZE * tf.range(26))
    features = keras.layers.concatenate([dense, keras.layers.Flatten()(vectors)])
    logits = keras.layers.Dense(1, kernel_initializer="zeros")(features)
    return keras.Model({"dense": dense, "ids": ids}, logits)


def train_and_evaluate() -> dict[str, float]:
    """Runs on each worker."""
    with tf.distribute.MultiWorkerMirroredStrategy().scope():
        model = build_model()
        model.compile(
            keras.optimizers.Adam(0.004),
            keras.losses.BinaryCrossentropy(from_logits=True),
            # Plain `metrics` see no weights, and would count padding.
            weighted_metrics=[
                Rows("rows", "float64"),
                keras.metrics.AUC(name="auc", from_logits=True),
            ],
        )

    def batches(name: str) -> tf.data.Dataset:
        return to_tf(ray.train.get_dataset_shard(name), batch_size=BATCH_SIZE, packed=True)

    history = model.fit(batches("train"), epochs=EPOCHS, verbose=0).history
    scores = model.evaluate(batches("eval"), return_dict=True, verbose=0)
    return {"trained": history["rows"][-1], "evaluated": scores["rows"], "auc": scores["auc"]}


def main(train_path: str, eval_path: str) -> None:
    datasets = {
        "train": read_tsv(train_path, vocab_sizes=VOCAB_SIZE),
        "eval": read_tsv(eval_path, vocab_sizes=VOCAB_SIZE),
    }
    with tempfile.TemporaryDirectory() as folder:
        trainer = TensorflowTrainer(
            train_and_evaluate,
            datasets=datasets,
            scaling_config=ray.train.ScalingConfig(num_workers=2),
            run_config=ray.train.RunConfig(storage_path=folder),
        )
        result = trainer.fit().return_value
    print(f"rows trained in an epoch: {result['trained']:.0f}")
    print(f"rows evaluated: {result['evaluated']:.0f}")
    print(f"AUC: {result['auc']:.4f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
