"""Fits new rows to a run: the settings to read them with, from its own and the user's."""

from ranking.core.config.scoring import InputConfig
from ranking.core.errors import ConfigError
from ranking.core.features import per_feature
from ranking.data.formats.columns.roles import ColumnChoice
from ranking.data.formats.reader import ReadSettings
from ranking.data.formats.tfrecord.schema import load_schema
from ranking.scoring.run import TrainedRun

_ROLES = ("label", "weight", "id")


def asked_settings(run: TrainedRun, data: InputConfig, *, needs_label: bool) -> ReadSettings:
    """No id limits: ids beyond their tables are left out and counted, and are not bad rows."""
    encoding = run.encoding
    if data.encoded not in (None, encoding.encoded):
        takes = "encoded ids" if encoding.encoded else "raw tokens"
        raise ConfigError(f"data.encoded contradicts {run.folder}, which takes {takes}. Remove it.")
    sizes = run.config.features.multi_hot_sizes
    if sizes is None and encoding.expansion:
        sizes = encoding.bag_sizes
    return ReadSettings(
        _choice(run, data, needs_label),
        format=None if data.format == "auto" else data.format,
        encoded=data.encoded,
        bag_sizes=None if sizes is None else per_feature(sizes, len(encoding.vocab_sizes)),
        skip_bad_rows=data.on_bad_rows == "skip",
        needs_label=needs_label,
        schema=load_schema(data.schema, "data.schema") if data.schema else None,
    )


def _choice(run: TrainedRun, data: InputConfig, needs_label: bool) -> ColumnChoice:
    """New rows may lack the run's label, weight and id, but not a column that a key names."""
    encoding = run.encoding
    names = [f"{role}_column" for role in _ROLES] + ["dense_columns", "sparse_columns"]
    keys = [getattr(data, name) for name in names]
    may_lack = [role for role, key in zip(_ROLES, keys, strict=False) if key is None]
    if needs_label and "label" in may_lack:
        may_lack.remove("label")
    if encoding.origin.columns is None:
        stored = (getattr(run.config.data, name) for name in names)
        keys = [own if key is None else key for key, own in zip(keys, stored, strict=True)]
    label, weight, row_id, dense, sparse = keys
    counts = encoding.num_dense, len(encoding.vocab_sizes)
    return ColumnChoice(*counts, label, weight, row_id, dense, sparse, tuple(may_lack))
