"""A Ray data set as a `tf.data.Dataset`."""
