"""Click logs in Parquet as a Ray data set, for people who bring their own model."""

from os import PathLike
from typing import Literal

from ray.data import Dataset

from ranking.core.config.settings import DenseAs, DenseTransform, Expansion, Label
from ranking.data.api.arguments import Columns, Sizes
from ranking.data.api.read_files import read_files
from ranking.data.scan.paths import PathsLike


def read_parquet(
    paths: PathsLike,
    *,
    label_column: int | str | None = None,
    weight_column: int | str | None = None,
    id_column: int | str | None = None,
    dense_columns: Columns | None = None,
    sparse_columns: Columns | Literal["rest"] | None = None,
    positive_label: Label | None = None,
    bag_separator: str | None = None,
    encoded: bool | Literal["auto"] = "auto",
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
    encoding_from: Dataset | str | PathLike[str] | None = None,
    on_bad_rows: Literal["fail", "skip"] = "fail",
    max_rows: int | None = None,
    cache_dir: str | None = None,
) -> Dataset:
    """As `read_tsv`, with the same columns and arguments, for Parquet files."""
    return read_files("parquet", locals())
