# One tf.train.Example a row, as in TF Model Garden's multi-hot layout.
format: tfrecord
