"""A config with its `auto` values settled against the data: all that a worker needs."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar, cast

from ranking.core.checkpoint.files import Checkpoint, Checkpoints
from ranking.core.config.beyond_limits import check_row_values, refuse_beyond
from ranking.core.config.optimizers import OptimizerSettings, kind_of
from ranking.core.config.settings import (
    Config,
    DenseOptimizerConfig,
    DenseTransform,
    EmbeddingOptimizerConfig,
    TrainerConfig,
)
from ranking.core.config.typed import plain
from ranking.core.config.users_code import code_folders, import_model
from ranking.core.errors import ConfigError
from ranking.core.features import Features
from ranking.core.limits import MAX_LANES, MAX_STEPS
from ranking.core.schedule import Rates, learning_rate
from ranking.core.system.storage import Location
from ranking.data.encoding.encoding import Encoding
from ranking.data.loading.feeds import Feed, LocalFeed
from ranking.data.loading.order import InShares, Order, block_rows_for
from ranking.data.loading.preprocess import Preprocess, load_preprocess
from ranking.data.loading.split import Split
from ranking.data.loading.steps import Steps
from ranking.data.splits.splits import Splits
from ranking.training.parent import Parent, file_digests, fitting_weights

_Optimizer = TypeVar("_Optimizer", EmbeddingOptimizerConfig, DenseOptimizerConfig)

_MIN_EVAL_BATCH = 2048


@dataclass(frozen=True)
class Worker:
    rank: int = 0
    count: int = 1
    threads: int | None = None  # None: the framework's default
    make_feed: Callable[[Steps, Preprocess | None], Feed] = LocalFeed


@dataclass(frozen=True)
class Job:
    config: Config
    encoding: Encoding  # from raw rows; the splits' own differ where the data was prepared
    train: Split
    eval: Split | None
    order: Order
    total_steps: int  # with those of its parents. `order` counts only its own
    run_dir: Location
    data_identity: dict[str, Any]
    preprocess: Preprocess | None
    test: Split | None = None
    initial_weights: Checkpoint | None = None
    eval_rows: str | None = None  # tells them from any others, whose AUCs are not comparable
    files: tuple[Location, ...] = ()
    # For repeating the run: where its code was found, and what the data chose.
    repeating: dict[str, Any] = field(default_factory=dict)
    curve_every: int = 0  # steps between the evaluations that only give a short run its curve
    parent: Parent | None = None

    @property
    def first_step(self) -> int:
        return self.parent.step if self.parent else 0

    @property
    def own_steps(self) -> int:
        return self.total_steps - self.first_step

    def rows_before(self, step: int) -> int:
        return self.order.earlier_rows + self.order.rows_before(step - self.first_step)

    def rows_in(self, step: int) -> int:
        return self.order.rows_in(step - self.first_step)

    @property
    def features(self) -> Features:
        return self.encoding.features

    @property
    def checkpoints(self) -> Checkpoints:
        return Checkpoints(self.run_dir / "checkpoints")

    def rates(self, step: int, factor: float = 1.0) -> Rates:
        both = self.config.optimizer.embedding, self.config.optimizer.dense
        return Rates(*(learning_rate(one, step, self.order.batch_size, factor) for one in both))

    @property
    def save_every(self) -> int:
        """Steps between saves, or with `auto` between the chances of one."""
        trainer, twentieth = self.config.trainer, self.own_steps // 20
        if trainer.checkpoint_every != "auto":
            return trainer.checkpoint_every
        # An evaluation may ask for a save too, so one that is about to come is waited for.
        to_evaluation = -twentieth % int(trainer.eval_every or 1)
        return max(1000, twentieth + (to_evaluation if to_evaluation <= twentieth // 10 else 0))

    @property
    def eval_batch_size(self) -> int:
        return max(_MIN_EVAL_BATCH, self.order.batch_size)

    def steps_to_read(self, step: int) -> range:
        """Of `order`. With `trainer.cached_batch`, only the one that the loop is to repeat."""
        if self.config.trainer.cached_batch:
            return range(1)
        return range(max(0, step - self.first_step), self.own_steps)

    def train_feed(self, worker: Worker, step: int) -> Feed:
        return self._feed(worker, self.train, self.order, self.steps_to_read(step))

    def eval_feed(self, worker: Worker, split: Split) -> Feed:
        order = InShares(split.source.rows, self.eval_batch_size, self.order.lanes, seed=None)
        return self._feed(worker, split, order, range(order.steps_per_epoch))

    def _feed(self, worker: Worker, split: Split, order: Order, steps: range) -> Feed:
        lanes = order.lanes_of(worker.rank, worker.count)
        return worker.make_feed(Steps(split, order, steps, lanes), self.preprocess)

    def identity(self) -> dict[str, Any]:
        """What a checkpoint's weights and step mean. A resume must find all of it unchanged."""
        config = self.config
        return {
            "seed": config.seed,
            "model": plain(config.model),
            "encoding": self.encoding.description(),
            "optimizer": {
                "embedding": {"name": config.optimizer.embedding.name},
                "dense": {"name": config.optimizer.dense.name},
            },
            "trainer": {
                "global_batch_size": self.order.batch_size,
                "cached_batch": config.trainer.cached_batch,
            },
            "data": {
                "training_rows": self.order.rows,
                "shuffle": config.data.shuffle,
                "lanes": self.order.lanes,
                "block_rows": self.order.block_rows,
                "negative_sample_rate": config.data.negative_sample_rate,
                "class_weights": plain(config.data.class_weights),
                **self.data_identity,
            },
            "objective": objective_of(config),
        }


def objective_of(config: Config) -> dict[str, Any]:
    """What else decides the weights that given rows lead to, and which are scored."""
    return {
        "data.collate_fn": config.data.collate_fn,
        "trainer.label_smoothing": config.trainer.label_smoothing,
        "optimizer.embedding.l2": config.optimizer.embedding.l2,
        "optimizer.dense.l2": config.optimizer.dense.l2,
        "optimizer.embedding.weight_decay": config.optimizer.embedding.weight_decay,
        "optimizer.dense.weight_decay": config.optimizer.dense.weight_decay,
        "trainer.ema_decay": config.trainer.ema_decay,
    }


def plan_job(config: Config, splits: Splits, run_dir: Location) -> Job:
    trainer, rows = config.trainer, splits.train.source.rows
    batch_size = trainer.global_batch_size
    if batch_size == "auto":  # 128 for 20 thousand rows, 8,192 for Kaggle, 65,536 for Terabyte
        batch_size = 2 ** min(16, max(6, round(math.log2(rows) / 2)))
    lanes = min(config.data.lanes, batch_size)
    refuse_beyond(MAX_LANES, lanes, "data.lanes cuts a batch into {} lanes")
    if config.cluster.num_workers > lanes:
        raise ConfigError(
            f"cluster.num_workers is {config.cluster.num_workers}, but a batch has only {lanes} "
            "lanes to share out. Raise data.lanes and trainer.global_batch_size to that or more."
        )
    block_rows = _or(config.data.block_rows, block_rows_for(rows))
    parent = Parent.of(config, splits)
    first_step, first_row = (parent.step, parent.rows) if parent else (0, 0)
    seed = config.seed if config.data.shuffle else None
    order = Order(rows, batch_size, lanes, seed, block_rows, first_row)
    in_epochs = trainer.epochs and trainer.epochs * order.steps_per_epoch
    steps = min(filter(None, (in_epochs, trainer.max_steps)), default=order.steps_per_epoch)
    key = "max_steps" if steps == trainer.max_steps else "epochs"
    refuse_beyond(MAX_STEPS, first_step + steps, f"trainer.{key} makes {{}} steps")
    eval_every = min(max(100, -(-steps // 4)), max(10, order.steps_per_epoch))
    if trainer.evals_per_epoch:
        eval_every = -(-order.steps_per_epoch // trainer.evals_per_epoch)
    encoding, own = splits.encoding, range(first_step, first_step + steps)
    _check_model(config, encoding.features)
    _check_stopping(trainer, splits)
    # Synthetic ids are drawn from the sizes that were asked for, not from the vocabulary's.
    shapes_rows = splits.train_scan is None and encoding.vocabulary
    min_count = encoding.vocabulary.min_count if encoding.vocabulary else None
    if parent and config.features.min_count is None:  # it admits no tokens
        min_count = None
    settled = replace(
        config,
        run_dir=str(run_dir),
        features=replace(
            config.features,
            num_dense=encoding.num_dense,
            num_sparse=len(encoding.vocab_sizes),
            vocab_sizes=config.features.vocab_sizes if shapes_rows else encoding.vocab_sizes,
            dense_transform=cast(DenseTransform, encoding.dense_transform),
            dense_as=encoding.dense_as,
            shared_table_rows=encoding.shared_rows,
            min_count=min_count,
            missing_as_unseen=encoding.missing_as_unseen,
        ),
        optimizer=replace(
            config.optimizer,
            embedding=_settled(config.optimizer.embedding, own),
            dense=_settled(config.optimizer.dense, own),
        ),
        trainer=replace(
            trainer,
            global_batch_size=batch_size,
            eval_every=_or(trainer.eval_every, eval_every),
        ),
    )
    identity: dict[str, Any] = (
        {"content": splits.train_scan.digest}
        if splits.train_scan
        else {"synthetic": plain(config.data.synthetic)}
    )
    if config.data.split != "tail":
        identity |= {"split": config.data.split, "split_seed": config.data.split_seed}
    if parent:
        _check_rates_left(settled, first_step)
    return Job(
        settled,
        encoding,
        splits.train,
        splits.eval,
        order,
        own.stop,
        run_dir,
        identity,
        load_preprocess(config.data.collate_fn),
        splits.test,
        fitting_weights(config, splits),
        _eval_identity(splits),
        tuple(splits.files),
        _repeating(config) | {"train_files": file_digests(splits.train_scan)},
        _curve_every(trainer, steps, eval_every) if splits.eval else 0,
        parent,
    )


def _repeating(config: Config) -> dict[str, Any]:
    steps = {
        "trainer.eval_every": config.trainer.eval_every,
        "optimizer.embedding.schedule.decay_steps": _decay_steps(config.optimizer.embedding),
        "optimizer.dense.schedule.decay_steps": _decay_steps(config.optimizer.dense),
    }
    return {
        "code_folders": code_folders(config),
        "auto_sizes": config.features.vocab_sizes == "auto",
        "auto_steps": [key for key, value in steps.items() if value == "auto"],
    }


def _check_rates_left(config: Config, first_step: int) -> None:
    both = {name: getattr(config.optimizer, name) for name in ("embedding", "dense")}
    keys = [
        f"optimizer.{name}.schedule.decay_steps=auto"
        for name, one in both.items()
        if one.learning_rate and not learning_rate(one, first_step, batch_size=1)
    ]
    if keys:
        raise ConfigError(
            f"continue_from: the learning rate has decayed to 0 by step {first_step:,}.\n"
            f"To decay anew over the new rows, add {' '.join(keys)}"
        )


def _curve_every(trainer: TrainerConfig, steps: int, eval_every: int) -> int:
    """Only where `auto` gives fewer than three points, and no rule reads the scores."""
    has_target = trainer.target_auc or trainer.target_log_loss
    is_steered = has_target or trainer.patience or trainer.plateau_factor < 1
    is_free = trainer.eval_every == "auto" and not (trainer.evals_per_epoch or is_steered)
    return -(-steps // 4) if is_free and steps <= 2 * eval_every else 0


def _eval_identity(splits: Splits) -> str | None:
    if splits.eval is None:
        return None
    scan = splits.eval_scan
    return f"{splits.eval.source.rows} " + (scan.digest if scan else splits.drawn_by or "held out")


def _check_model(config: Config, features: Features) -> None:
    widths = config.model.embedding_dim
    if isinstance(widths, tuple) and len(widths) != features.num_sparse:
        raise ConfigError(
            f"model.embedding_dim has {len(widths)} widths for {features.num_sparse} tables. "
            "Give one for each, or one number for all."
        )
    if isinstance(widths, tuple) and features.is_shared and len(set(widths)) > 1:
        raise ConfigError(
            "model.embedding_dim has several widths, but features.shared_table_rows makes one "
            "table. Give one width."
        )
    check_row_values(config.model, features.num_sparse)
    config.model.stored_widths(features)  # which refuses a column that the rows lack
    if config.model._target_:
        import_model(config.model._target_, config.framework)  # before Ray starts


def _check_stopping(trainer: TrainerConfig, splits: Splits) -> None:
    is_set = {
        "target_auc": trainer.target_auc is not None,
        "target_log_loss": trainer.target_log_loss is not None,
        "patience": trainer.patience is not None,
        "plateau_factor": trainer.plateau_factor < 1,
    }
    if is_set["target_auc"] and is_set["target_log_loss"]:
        raise ConfigError(
            "trainer.target_auc and trainer.target_log_loss are both set. Set one of them to null."
        )
    name = next((name for name in is_set if is_set[name]), None)
    if name and splits.eval is None:
        raise ConfigError(
            f"trainer.{name} needs evaluation rows. Give data.eval or data.eval_fraction."
        )
    if name and trainer.eval_every == 0:
        raise ConfigError(
            f"trainer.{name} needs evaluations during the run. Set trainer.eval_every=auto, "
            f"or trainer.{name}={1 if name == 'plateau_factor' else 'null'}."
        )


def _decay_steps(optimizer: OptimizerSettings) -> int | str:
    schedule = optimizer.schedule
    return schedule.decay_steps or ("auto" if schedule.shape == "cosine" else 0)


def _settled(optimizer: _Optimizer, steps: range) -> _Optimizer:
    kind, schedule = kind_of(optimizer), optimizer.schedule
    is_dense = isinstance(optimizer, DenseOptimizerConfig)
    rate = kind.dense_rate if is_dense else kind.embedding_rate
    if _decay_steps(optimizer) == "auto":  # over this run's own steps
        start = max(schedule.decay_start, steps.start)
        schedule = replace(schedule, decay_start=start, decay_steps=max(1, steps.stop - start))
    return replace(
        optimizer,
        learning_rate=_or(optimizer.learning_rate, rate),
        epsilon=_or(optimizer.epsilon, kind.epsilon),
        schedule=schedule,
    )


def _or(value: Any, automatic: Any) -> Any:
    return automatic if value == "auto" else value
