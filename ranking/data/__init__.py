"""Click logs through Ray Data, for people who bring their own model and Ray code."""

from ranking.core.lazy import lazy_exports

_EXPORTS = {
    "read_tsv": "ranking.data.datasets",
    "read_tfrecords": "ranking.data.tfrecord_import",
    "write_tfrecords": "ranking.data.tfrecord_export",
    "from_tf": "ranking.data.tf_import",
    "to_tf": "ranking.data.tf_export",
    "Collate": "ranking.data.collate",
}
__all__ = list(_EXPORTS)
__getattr__, __dir__ = lazy_exports(__name__, _EXPORTS)
