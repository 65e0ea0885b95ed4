"""Refuses settings beyond the stated limits, as far as that can be told without the data.

The types do not hold these bounds, so that a run which was stored before a limit still opens.
"""

from ranking.core import limits
from ranking.core.config.model import ModelConfig
from ranking.core.config.scoring import ScoringConfig
from ranking.core.config.settings import Config, DataConfig, FeaturesConfig
from ranking.core.errors import ConfigError
from ranking.core.features import per_feature


def refuse_beyond(limit: int, count: int, finding: str, remedy: str = "Lower it.") -> None:
    """`finding` names the keys, and has `{}` where the count goes."""
    if count > limit:
        raise ConfigError(f"{finding.format(f'{count:,}')}; the limit is {limit:,}. {remedy}")


def check_input_limits(data: DataConfig, features: FeaturesConfig) -> None:
    dense, sparse = _fewest_columns(data, features)
    refuse_beyond(
        limits.MAX_COLUMNS,
        dense + sparse,
        "features.num_dense and features.num_sparse make {} feature columns",
        "Use fewer, or join sparse columns into a bag.",
    )
    refuse_beyond(
        limits.MAX_EXPANDED_IDS,
        _fewest_ids(data, features),
        "features.multi_hot_sizes makes at least {} ids a row",
    )
    refuse_beyond(limits.MAX_MIN_COUNT, features.min_count or 0, "features.min_count is {}")
    if data.format != "synthetic":
        return
    for key, rows in (("max_rows", data.max_rows), ("eval_rows", data.eval_rows)):
        finding = f"data.{key} asks for {{}} synthetic rows"
        refuse_beyond(limits.MAX_SYNTHETIC_ROWS, rows or 0, finding)
    if features.min_count or data.negative_sample_rate < 1:
        key = "features.min_count" if features.min_count else "data.negative_sample_rate"
        refuse_beyond(
            limits.MAX_COUNTED_SYNTHETIC_ROWS,
            data.max_rows or 0,
            f"data.max_rows asks for {{}} synthetic rows, which {key} must all count",
            f"Lower it, or leave {key} out.",
        )


def check_training_limits(config: Config) -> None:
    batch_size, data, features = config.trainer.global_batch_size, config.data, config.features
    refuse_beyond(limits.MAX_LANES, config.cluster.num_workers, "cluster.num_workers is {}")
    if batch_size != "auto":
        refuse_beyond(limits.MAX_BATCH_ROWS, batch_size, "trainer.global_batch_size is {}")
        check_batch_ids(batch_size, _fewest_ids(data, features), "trainer.global_batch_size")
    for key, layers in layer_counts(config.model).items():
        refuse_beyond(limits.MAX_LAYERS, layers, f"model.{key} makes {{}} layers", "Use fewer.")
    check_row_values(config.model, _fewest_columns(data, features)[1])


def check_scoring_limits(config: ScoringConfig) -> None:
    refuse_beyond(limits.MAX_BATCH_ROWS, config.batch_size, "batch_size is {}")
    if config.cluster.num_workers != "auto":
        refuse_beyond(limits.MAX_LANES, config.cluster.num_workers, "cluster.num_workers is {}")


def check_batch_ids(rows: int, ids_per_row: int, key: str | None) -> None:
    """`key` sets the rows, if any does."""
    remedy = f"Lower {key}, or use" if key else "Use"
    refuse_beyond(
        limits.MAX_BATCH_IDS,
        rows * ids_per_row,
        f"{rows:,} rows of {ids_per_row:,} ids make {{}} ids in a batch",
        f"{remedy} smaller bags, by features.multi_hot_sizes or in the files.",
    )


def check_row_values(model: ModelConfig, tables: int) -> None:
    refuse_beyond(
        limits.MAX_ROW_VALUES,
        tables * model.width,
        f"model.embedding_dim makes {{}} values a row, for {tables:,} tables",
    )


def hidden_widths(model: ModelConfig) -> dict[str, list[int]]:
    """By key, of each MLP that the model uses."""
    used = model.used_settings().items()
    return {key: value for key, value in used if key.endswith("_mlp") and isinstance(value, list)}


def layer_counts(model: ModelConfig) -> dict[str, int]:
    """By key. A model's own settings count too, if they are named as the shared ones are."""
    used = model.used_settings().items()
    stacks = {key: n for key, n in used if key.endswith("_layers") and isinstance(n, int)}
    return stacks | {key: len(widths) for key, widths in hidden_widths(model).items()}


def _fewest_columns(data: DataConfig, features: FeaturesConfig) -> tuple[int, int]:
    """Dense and sparse. Files may put other counts in place of the defaults."""
    are_known = data.format == "synthetic"
    return (
        features.num_dense if are_known or features.is_set("num_dense") else 0,
        features.num_sparse if are_known or features.is_set("num_sparse") else 1,
    )


def _fewest_ids(data: DataConfig, features: FeaturesConfig) -> int:
    if features.multi_hot_sizes is None:
        return 0  # the data's own bags may be empty
    return sum(per_feature(features.multi_hot_sizes, _fewest_columns(data, features)[1]))
