"""The MLPerf Training log of a run, and how the run departs from the DLRM-DCNv2 benchmark."""

import importlib.util
import logging
import re
import time
from pathlib import Path
from typing import Any

from ranking.core.config.settings import Config
from ranking.core.config.typed import flatten, plain
from ranking.core.errors import ConfigError
from ranking.core.features import MLPERF_BAG_SIZES, MLPERF_VOCAB_SIZES
from ranking.data.splits.splits import Splits
from ranking.training.events import Evaluated, Evaluating, Finished, Started, StepEvent
from ranking.training.job import Job

_PUBLISHED_ROWS = (4_195_197_692, 89_137_319)
# What the rules fix. The batch size and the learning rate are free.
_FIXED: dict[str, Any] = {
    "data.split": "tail",
    "data.shuffle": False,
    "data.negative_sample_rate": 1,
    "data.class_weights": None,
    "data.collate_fn": None,
    "init_from": None,
    "continue_from": None,
    "features.dense_as": "numbers",
    "data.test_from_eval": 0,
    "model.name": "dcn_v2",
    "model.batch_norm": False,
    "model.dropout": 0,
    "model.embedding_dim": 128,
    "model.pooling": "sum",
    "model.bottom_mlp": [512, 256],
    "model.top_mlp": [1024, 1024, 512, 256],
    "model.cross_layers": 3,
    "model.cross_rank": 512,
    "model.structure": "stacked",
    "model.concat_dense": False,
    "optimizer.embedding.name": "adagrad",
    "optimizer.embedding.l2": 0,
    "optimizer.dense.name": "adagrad",
    "optimizer.dense.l2": 0,
    "optimizer.embedding.weight_decay": 0,
    "optimizer.dense.weight_decay": 0,
    "optimizer.clip_norm": None,
    "trainer.ema_decay": None,
    "trainer.target_auc": 0.80275,
    "trainer.label_smoothing": 0,
    "trainer.plateau_factor": 1,
    "trainer.cached_batch": False,
}


def check_mlperf_logging(config: Config) -> None:
    if config.trainer.mlperf_log and importlib.util.find_spec("mlperf_logging") is None:
        raise ConfigError(
            "trainer.mlperf_log=true needs a package of the mlperf extra.\n"
            "Run `pip install mlperf-logging`, or add trainer.mlperf_log=false."
        )


def deviations(job: Job, splits: Splits, first_step: int) -> list[str]:
    """The published files are known by their format and rows; their content is not checked."""
    found = []
    rows = (job.order.rows, job.eval.source.rows if job.eval else 0)
    format = splits.train_scan.detected.format if splits.train_scan else None
    is_published = format in ("npy", "hugectr") and rows == _PUBLISHED_ROWS
    if not is_published or job.encoding.expansion not in (None, "mlperf"):
        found.append("the data is not its published npy files")
    if (job.features.vocab_sizes, job.features.bag_sizes) != (MLPERF_VOCAB_SIZES, MLPERF_BAG_SIZES):
        found.append("the tables or bags have other sizes")
    settings = flatten(plain(job.config))
    if changed := [key for key, value in _FIXED.items() if settings[key] != value]:
        found.append(f"its rules give other values to {', '.join(changed)}")
    if first_step:
        found.append(f"it was resumed from step {first_step:,}")
    return found


class MlperfLog:
    """Of the last command that trained. Events bear the time at which they reach this process."""

    def __init__(self, job: Job, file: Path, deviations: list[str]) -> None:
        from mlperf_logging.mllog.mllog import MLLogger

        self._job, self._file, self._deviations = job, file, deviations
        self._logger = logging.Logger("mlperf")
        self._log = MLLogger(self._logger, root_dir=re.escape(str(Path(__file__).parents[2])))
        self._init_ms = self._eval_ms = _now_ms()
        self._has_started = self._is_over = False

    def record(self, event: StepEvent) -> None:
        rows = self._job.rows_before(event.step)
        progress = {"epoch_num": rows / self._job.order.rows, "samples_count": rows}
        if self._is_over:
            return
        if isinstance(event, Started) and not self._has_started:  # a restart keeps the clock going
            self._has_started = True
            self._is_over = event.is_final and self._file.exists()
            if not self._is_over:
                self._start(progress)
        elif isinstance(event, Evaluating):
            self._eval_ms = _now_ms()
        elif isinstance(event, Evaluated):
            auc = event.metrics["auc"]
            self._log.start("eval_start", metadata=progress, time_ms=self._eval_ms)
            if auc is not None:
                self._log.event("eval_accuracy", auc, progress)
            self._log.end("eval_stop", metadata=progress)
            target = self._job.config.trainer.target_auc
            if target and (auc or 0) >= target:  # before the checkpoint is saved
                self._stop("success", progress)
        elif isinstance(event, Finished):
            self._stop("aborted", progress)

    def close(self) -> None:
        self._is_over = True
        for handler in self._logger.handlers:
            handler.close()

    def _start(self, progress: dict[str, Any]) -> None:
        self._logger.addHandler(logging.FileHandler(self._file, "w"))
        self._log.event("cache_clear", False, time_ms=self._init_ms)
        self._log.start("init_start", time_ms=self._init_ms)
        for key, value in _description(self._job).items():
            self._log.event(key, value)
        self._log.event("conforming", not self._deviations, {"deviations": self._deviations})
        self._log.end("init_stop")
        self._log.start("run_start")
        self._log.start("block_start", metadata=progress)

    def _stop(self, status: str, progress: dict[str, Any]) -> None:
        self._log.end("block_stop", metadata=progress)
        self._log.end("run_stop", metadata={"status": status, **progress})
        self.close()


def _description(job: Job) -> dict[str, Any]:
    config, cluster = job.config, job.config.cluster
    device = "GPU" if cluster.use_gpu else "CPU"
    embedding, dense = (flatten(plain(config.optimizer)[part]) for part in ("embedding", "dense"))

    def of_optimizers(key: str) -> Any:
        """MLPerf has one optimizer, and we have two."""
        both = {"embedding": embedding.get(key, 0), "dense": dense.get(key, 0)}
        return both["dense"] if both["dense"] == both["embedding"] else both

    return {
        "submission_benchmark": "dlrm_dcnv2",
        "submission_division": "closed",  # whose rules the log is to be checked against
        "submission_org": "unofficial",
        "submission_platform": f"{max(1, cluster.num_workers)}x{device}",
        "submission_status": "research",
        "seed": config.seed,
        "train_samples": job.order.rows,
        "eval_samples": job.eval.source.rows if job.eval else 0,
        "global_batch_size": job.order.batch_size,
        "gradient_accumulation_steps": 1,
        "opt_name": of_optimizers("name"),
        "opt_base_learning_rate": of_optimizers("learning_rate"),
        "opt_adagrad_learning_rate_decay": 0,
        "opt_weight_decay": of_optimizers("l2"),
        "opt_adagrad_initial_accumulator_value": of_optimizers("initial_accumulator"),
        "opt_adagrad_epsilon": of_optimizers("epsilon"),
        "opt_learning_rate_warmup_steps": of_optimizers("schedule.warmup_steps"),
        "opt_learning_rate_decay_start_step": of_optimizers("schedule.decay_start"),
        "opt_learning_rate_decay_steps": of_optimizers("schedule.decay_steps"),
    }


def _now_ms() -> int:
    return int(time.time() * 1000)
