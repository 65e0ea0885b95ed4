"""Which of a run's settings have an effect on it."""

from typing import Any

from ranking.core.config.optimizers import OPTIMIZERS, OptimizerSettings, kind_of
from ranking.core.config.settings import Config
from ranking.core.config.typed import flatten, plain


def applicable_settings(config: Config) -> dict[str, Any]:
    """By dotted key, without those that are null."""
    conditions = _conditions(config)
    settings = flatten(plain(config) | {"model": config.model.used_settings()})
    return {
        key: value
        for key, value in settings.items()
        if value is not None and conditions.get(key, True)
    }


def _conditions(config: Config) -> dict[str, bool]:
    """For each key that does not always apply, whether it does here."""
    data, features, cluster = config.data, config.features, config.cluster
    is_synthetic, is_torch = data.format == "synthetic", config.framework == "torch"
    has_our_tables = is_torch and config.trainer.embedding_kernels != "torchrec"
    has_hidden_model = is_synthetic and data.synthetic.labels == "hidden_model"
    return {
        "data.block_rows": data.shuffle and data.block_rows != "auto",
        "data.encoded": not is_synthetic,
        "data.on_bad_rows": not is_synthetic,
        "data.delimiter": data.delimiter != "auto",
        "data.header": data.header != "auto",
        "data.decimal_mark": data.decimal_mark != "auto",
        "data.eval_fraction": data.eval is None and data.eval_rows is None and data.split != "bars",
        "data.test_fraction": data.test is None and data.split != "bars",
        "data.test_from_eval": data.test_from_eval > 0,
        "data.split": not is_synthetic,
        "data.split_seed": data.split != "tail",
        "features.missing_as_unseen": features.min_count is not None,
        "data.synthetic.labels": is_synthetic,
        "data.synthetic.seed": is_synthetic,
        "data.synthetic.click_rate": has_hidden_model,
        "data.synthetic.missing_rate": has_hidden_model,
        "features.multi_hot_expansion": is_synthetic or features.multi_hot_sizes is not None,
        "model.embedding_init_scale": config.model.embedding_init not in ("by_rows", "by_width"),
        **_of_optimizer(config.optimizer.embedding, "optimizer.embedding"),
        **_of_optimizer(config.optimizer.dense, "optimizer.dense"),
        "trainer.cuda_graph": has_our_tables and cluster.use_gpu,
        "cluster.max_failures": cluster.num_workers > 0,
        "cluster.wait_seconds": cluster.num_workers > 0,
        "cluster.max_replicated_rows": has_our_tables and cluster.num_workers > 1,
    }


def _of_optimizer(optimizer: OptimizerSettings, prefix: str) -> dict[str, bool]:
    own = kind_of(optimizer).settings
    applies = {key: key in own for kind in OPTIMIZERS.values() for key in kind.settings}
    schedule = optimizer.schedule
    for key in ("shape", "decay_start", "decay_power", "final_factor"):
        applies[f"schedule.{key}"] = schedule.decay_steps != 0 or schedule.shape == "cosine"
    applies["schedule.decay_power"] &= schedule.shape == "polynomial"
    return {f"{prefix}.{key}": value for key, value in applies.items()}
