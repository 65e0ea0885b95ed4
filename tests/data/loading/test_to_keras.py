import numpy as np
import tensorflow as tf

from ranking.data.loading.to_keras import KerasBatch, keras_dataset


def test_every_epoch_gives_float32_targets_that_keras_does_not_shard():
    ids = np.arange(6, dtype=np.int32).reshape(3, 2)
    batches = [KerasBatch({"ids": ids[:n]}, np.ones(n, int), np.full(n, 0.5)) for n in (3, 1)]
    dataset = keras_dataset(lambda: iter(batches), batches[0], lambda arrays: 2 * arrays["ids"])
    for _ in range(2):
        for rows, (features, labels, weights) in zip((3, 1), dataset, strict=True):
            np.testing.assert_array_equal(features, 2 * ids[:rows], strict=True)
            np.testing.assert_array_equal(labels, np.ones((rows, 1), np.float32), strict=True)
            np.testing.assert_array_equal(weights, np.full(rows, 0.5, np.float32), strict=True)
    policy = dataset.options().experimental_distribute.auto_shard_policy
    assert policy == tf.data.experimental.AutoShardPolicy.OFF


def test_without_labels_the_features_come_alone():
    batch = KerasBatch({"word": np.array([b"a", b"bc"], object)})
    (features,) = keras_dataset(lambda: iter([batch]), batch)
    assert features["word"].numpy().tolist() == [b"a", b"bc"]
