"""Refuses settings that contradict each other."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, TypeVar

from ranking.core.config.beyond_limits import check_input_limits, check_training_limits
from ranking.core.config.formats import FORMATS
from ranking.core.config.model import checked_model
from ranking.core.config.optimizers import kind_of
from ranking.core.config.settings import (
    Config,
    DataConfig,
    FeaturesConfig,
    InspectConfig,
    PrepareConfig,
)
from ranking.core.config.torchrec import check_for_torchrec
from ranking.core.config.typed import build
from ranking.core.errors import ConfigError

_WithInput = TypeVar("_WithInput", InspectConfig, PrepareConfig)


def checked_config(values: Config | Mapping[str, Any]) -> Config:
    config = build(Config, values)
    config = replace(config, features=_checked_input(config.data, config.features, "data.train"))
    config = replace(config, model=checked_model(config.model))
    check_training_limits(config)
    kind_of(config.optimizer.embedding)  # which refuses what it has no formula for
    if config.trainer.embedding_kernels == "torchrec":
        check_for_torchrec(config)
    if config.resume and config.run_dir is None:
        raise ConfigError("resume=true needs run_dir, the folder of the run to continue.")
    if config.init_from and config.continue_from:
        raise ConfigError("init_from and continue_from both name a run to start from. Keep one.")
    if config.cluster.address is not None and config.cluster.num_workers == 0:
        raise ConfigError(
            "cluster.address is set, but cluster.num_workers=0 trains without Ray. "
            "Remove one of them."
        )
    return config


def checked_with_input(cls: type[_WithInput], values: Any) -> _WithInput:
    """For the commands that take `input`, which then stands in `data.train`."""
    config = build(cls, values)
    if config.data.train is not None:
        raise ConfigError("data.train is for training. Give the files as input=PATH.")
    if config.data.test_from_eval:
        raise ConfigError("data.test_from_eval is for training. Give it to train.")
    # Drawn test rows must be known before a vocabulary is counted.
    if config.data.test is not None or (config.data.test_fraction and config.data.split == "tail"):
        raise ConfigError("data.test and data.test_fraction are for training. Give them to train.")
    if config.features.dense_as != "numbers":
        raise ConfigError(
            "features.dense_as is for training. To keep the counts that it needs, prepare with "
            "features.dense_transform=none."
        )
    data = replace(config.data, train=config.input)
    return replace(config, data=data, features=_checked_input(data, config.features, "input"))


def _checked_input(data: DataConfig, features: FeaturesConfig, key: str) -> FeaturesConfig:
    if data.format == "synthetic":
        _check_synthetic(data, features, key)
    elif not data.train:
        raise ConfigError(f"data={data.format} needs {key}: a file, folder, glob or list.")
    if data.eval is not None and data.eval_rows is not None:
        raise ConfigError("data.eval and data.eval_rows both choose the evaluation rows. Keep one.")
    if data.test_from_eval and (data.test or data.test_fraction or data.split == "bars"):
        raise ConfigError(
            "data.test_from_eval takes the test rows from the evaluation rows, and data.test, "
            "data.test_fraction or data.split=bars gives others. Set data.test_from_eval=0."
        )
    _check_split(data, is_training=key == "data.train")
    if data.class_weights is not None and (
        len(data.class_weights) != 2 or not any(data.class_weights)
    ):
        raise ConfigError(
            f"data.class_weights is {list(data.class_weights)}; expected two weights, "
            "[non-click, click], not both 0."
        )
    features = _with_column_counts(features, data)
    check_input_limits(data, features)
    if features.is_set("num_sparse") or not _is_left_to_files(features, data, "sparse"):
        check_features(features)
    return features


def _check_split(data: DataConfig, is_training: bool) -> None:
    if data.split == "tail" and data.split_seed != DataConfig.split_seed:
        raise ConfigError(
            "data.split_seed is set, but data.split=tail draws nothing. "
            "Add data.split=random, or leave the seed out."
        )
    if data.split != "bars":
        return
    # The defaults, and the tenths that it holds out.
    allowed: dict[str, tuple[Any, ...]] = {
        "eval": (None,),
        "test": (None,),
        "eval_rows": (None,),
        "eval_fraction": (0.1,) if is_training else (0, 0.1),
        "test_fraction": (0, 0.1),
    }
    for name, values in allowed.items():
        if (value := getattr(data, name)) not in values:
            other = "tail" if name in ("eval", "test") or not value else "random"
            raise ConfigError(
                f"data.{name} is set, but data.split=bars draws a tenth of the rows to evaluate on "
                f"and a tenth to test on. Leave the key out, or use data.split={other}."
            )


def _check_synthetic(data: DataConfig, features: FeaturesConfig, key: str) -> None:
    about_files = {
        key: data.train,
        "data.eval": data.eval,
        "data.test": data.test,
        "data.label_column": data.label_column,
        "data.weight_column": data.weight_column,
        "data.schema": data.schema,
        "data.split": None if data.split == "tail" else data.split,
        "data.positive_label": data.positive_label,
        "data.bag_separator": data.bag_separator,
        "data.sparse_columns": "rest" if data.sparse_columns == "rest" else None,
    }
    for name, value in about_files.items():
        if value is not None:
            first, *others, last = FORMATS
            raise ConfigError(
                f"{name} is set, but data=synthetic reads no files. "
                f"Add data={first}, or {', '.join(others)} or {last}."
            )
    if data.synthetic.labels == "garden" and features.num_dense == 0:
        raise ConfigError("data.synthetic.labels=garden needs features.num_dense of 1 or more.")


def _with_column_counts(features: FeaturesConfig, data: DataConfig) -> FeaturesConfig:
    """Named columns set the number of features, unless that is set too."""
    for kind in ("dense", "sparse"):
        columns, key = getattr(data, f"{kind}_columns"), f"num_{kind}"
        if columns in (None, "rest") or _is_left_to_files(features, data, kind):
            continue
        count = getattr(features, key)
        if not features.is_set(key):
            features = build(FeaturesConfig, vars(features) | {key: len(columns)}, "features.")
        elif len(columns) != count:
            raise ConfigError(
                f"data.{kind}_columns names {len(columns)} columns, but features.{key} is {count}."
            )
    return features


def _is_left_to_files(features: FeaturesConfig, data: DataConfig, kind: str) -> bool:
    """Whether only the files can say how many features the named columns are."""
    columns, is_set = getattr(data, f"{kind}_columns"), features.is_set(f"num_{kind}")
    if columns == "rest":
        return not is_set
    has_lists = data.format == "auto" or (data.format in FORMATS and FORMATS[data.format].has_lists)
    if not (columns and has_lists):
        return False
    if kind == "dense":  # any of them may be a vector
        return not is_set or len(columns) < features.num_dense
    return len(columns) == 1  # it may be a list of them all


def check_features(features: FeaturesConfig) -> None:
    for name in ("vocab_sizes", "multi_hot_sizes"):
        sizes = getattr(features, name)
        if isinstance(sizes, tuple) and len(sizes) != features.num_sparse:
            raise ConfigError(
                f"features.{name} has {len(sizes)} sizes for {features.num_sparse} sparse "
                "features. Give one size for each, or one number for all, or set "
                "features.num_sparse."
            )
    if features.wrap_ids and (features.vocab_sizes == "auto" or features.min_count):
        raise ConfigError(
            "features.wrap_ids needs features.vocab_sizes, and no features.min_count."
        )
