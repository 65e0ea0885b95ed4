"""Fits new rows to a run: the settings to read them with, from its own and the user's."""

from typing import Any

from ranking.core.config.scoring import InputConfig
from ranking.core.errors import ConfigError
from ranking.core.features import per_feature
from ranking.data.formats.columns.roles import ColumnChoice
from ranking.data.formats.columns.spelling import Spelling
from ranking.data.formats.reader import ReadSettings
from ranking.data.formats.tfrecord.schema import load_schema
from ranking.scoring.run import TrainedRun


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
        bag_sizes=None if sizes is None else per_feature(sizes, encoding.num_sparse),
        skip_bad_rows=data.on_bad_rows == "skip",
        needs_label=needs_label,
        schema=load_schema(data.schema, "data.schema") if data.schema else None,
    )


def _choice(run: TrainedRun, data: InputConfig, needs_label: bool) -> ColumnChoice:
    """New rows may lack the run's label, weight and id, but not a column that a key names."""
    encoding = run.encoding

    def key(name: str) -> Any:
        given = getattr(data, name)
        if given is None and encoding.origin.columns is None:
            return getattr(run.config.data, name)
        return given

    optional = ("weight", "id") if needs_label else ("label", "weight", "id")
    return ColumnChoice(
        encoding.num_dense,
        encoding.num_sparse,
        key("label_column"),
        key("weight_column"),
        key("id_column"),
        key("dense_columns"),
        None if key("sparse_columns") == "rest" else key("sparse_columns"),
        may_lack=tuple(role for role in optional if getattr(data, f"{role}_column") is None),
        spelling=Spelling.of(data),
    )
