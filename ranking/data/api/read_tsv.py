"""Click logs in delimited text as a Ray data set, for people who bring their own model."""

from os import PathLike
from typing import Literal

from ray.data import Dataset

from ranking.core.config.settings import DenseAs, DenseTransform, Expansion, Label
from ranking.data.api.arguments import Columns, Sizes
from ranking.data.api.read_files import read_files
from ranking.data.scan.paths import PathsLike


def read_tsv(
    paths: PathsLike,
    *,
    label_column: int | str | None = None,
    weight_column: int | str | None = None,
    id_column: int | str | None = None,
    dense_columns: Columns | None = None,
    sparse_columns: Columns | Literal["rest"] | None = None,
    positive_label: Label | None = None,
    bag_separator: str | None = None,
    delimiter: str = "auto",
    header: bool | Literal["auto"] = "auto",
    decimal_mark: Literal["auto", ".", ","] = "auto",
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
    """Model-ready rows, in file order: `label`, `weight`, `dense` [D] and `ids` [ids a row].

    The arguments mean what the config keys of the same names do, except that without
    `vocab_sizes` or `min_count` raw tokens are hashed into 100,000 rows for each feature, and
    encoded ids stay as they are. A missing token or id becomes 0.

    Each call builds its own vocabulary and settles `auto` from its own files. For evaluation
    files, give `encoding_from`: the data set of the training files, a run or a prepared folder.

    The files are checked before this returns. If Ray is not running, a private one is started.
    """
    return read_files("tsv", locals())
