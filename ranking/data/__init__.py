"""Click logs through Ray Data, for people who bring their own model and Ray code."""

from ranking.core.lazy import lazy_exports

_EXPORTS = {
    "read_tsv": "ranking.data.api.read_tsv",
    "read_parquet": "ranking.data.api.read_parquet",
    "read_synthetic": "ranking.data.api.read_synthetic",
    "read_tfrecords": "ranking.data.api.read_tfrecords",
    "write_tfrecords": "ranking.data.api.write_tfrecords",
    "from_tf": "ranking.data.api.from_tf",
    "to_tf": "ranking.data.api.to_tf.dataset",
    "Collate": "ranking.data.loading.collate",
}
__all__ = list(_EXPORTS)
__getattr__, __dir__ = lazy_exports(__name__, _EXPORTS)
