"""Generated click logs as a Ray data set, for trying a model without a download."""

from dataclasses import replace
from typing import Literal

from ray.data import Dataset

from ranking.core.config.settings import (
    DataConfig,
    DenseAs,
    DenseTransform,
    Expansion,
    SyntheticConfig,
)
from ranking.core.errors import ConfigError
from ranking.data.api.arguments import Sizes, checked, features_of, group_of
from ranking.data.api.model_rows import model_rows
from ranking.data.splits.synthetic import synthetic_splits

_DATA_KEYS = ("max_rows", "eval_rows", "cache_dir")


def read_synthetic(
    max_rows: int | None = None,
    *,
    split: Literal["train", "eval"] = "train",
    eval_rows: int | None = None,
    labels: Literal["hidden_model", "garden"] = "hidden_model",
    click_rate: float | None = None,
    missing_rate: float | None = None,
    seed: int = 0,
    num_dense: int | None = None,
    num_sparse: int | None = None,
    dense_transform: DenseTransform | Literal["auto"] = "auto",
    count_transform: DenseTransform = "log1p",
    dense_as: DenseAs = "numbers",
    vocab_sizes: Sizes | None = None,
    max_vocab_size: int | None = None,
    shared_table_rows: int | None = None,
    min_count: int | None = None,
    missing_as_unseen: bool = False,
    wrap_ids: bool = False,
    multi_hot_sizes: Sizes | None = None,
    multi_hot_expansion: Expansion = "hash",
    cache_dir: str | None = None,
) -> Dataset:
    """The rows of `data=synthetic`, in the columns of `read_tsv`.

    The arguments mean what the keys of `data`, `data.synthetic` and `features` do. With
    `split="eval"` and otherwise the same arguments, it gives other rows of the same hidden model
    and encoding. If Ray is not running, a private one is started.
    """
    arguments = dict(locals())
    if split not in ("train", "eval"):
        raise ConfigError(f"split is {split!r}; expected 'train' or 'eval'.")
    data = group_of(DataConfig, {key: arguments[key] for key in _DATA_KEYS})
    data = replace(data, synthetic=group_of(SyntheticConfig, arguments))
    train, held_out, _ = synthetic_splits(*checked(data, features_of(arguments)))
    assert held_out is not None
    return model_rows(train if split == "train" else held_out, data.cache_dir)
