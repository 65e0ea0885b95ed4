"""Whether a job goes on with the run that is in its folder."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from ranking.core.checkpoint.files import Checkpoint
from ranking.core.config.model import model_differences
from ranking.core.config.settings import Config
from ranking.core.config.typed import differences, flatten, plain
from ranking.core.errors import ConfigError, DataError
from ranking.data.encoding.differences import encoding_differences
from ranking.data.encoding.origin import Origin
from ranking.data.scan.findings import scan_report
from ranking.data.splits.splits import Splits
from ranking.data.splits.stored_run import encoding_description, scan_reports
from ranking.training.job import Job, objective_of
from ranking.training.stored_config import holds_run, read_config

_TAIL_KEYS = ("eval_fraction", "eval_rows", "max_eval_rows", "test_fraction")


def resumed(job: Job, splits: Splits) -> tuple[Job, Checkpoint | None]:
    """The job to run, and the checkpoint that it starts from. Refuses one that is another run."""
    checkpoint = job.checkpoints.latest()
    if checkpoint is None:
        return job, None
    if job.config.data.block_rows == "auto":
        job = replace(job, order=replace(job.order, block_rows=stored_block_rows(checkpoint)))
    _check_same_run(checkpoint, job)
    if checkpoint.step > job.total_steps:
        raise ConfigError(
            f"{job.run_dir} is at step {checkpoint.step}, past the {job.total_steps} "
            "steps asked for. Raise trainer.epochs or trainer.max_steps."
        )
    if checkpoint.manifest.get("eval_rows") is None and _evaluates_as_reported(job, splits):
        job = replace(job, eval_rows=None)  # as its earlier checkpoints say
    return job, checkpoint


def stored_block_rows(checkpoint: Checkpoint) -> int:
    """Before version 4, no order had blocks."""
    return int(checkpoint.manifest["run"]["data"].get("block_rows", 0))


def _check_same_run(checkpoint: Checkpoint, job: Job) -> None:
    before, now = dict(checkpoint.manifest["run"]), job.identity()
    before["data"] = before["data"] | {"block_rows": stored_block_rows(checkpoint)}
    if "objective" not in before:  # version 1 has it only in config.yaml
        stored_config = read_config(job.run_dir) if holds_run(job.run_dir) else job.config
        before["objective"] = objective_of(stored_config)
    # The content's digest shows that the features are the same, whatever they are called now.
    stored = encoding_description(checkpoint) | {"origin": Origin().description()}
    del before["encoding"]
    changes = encoding_differences(stored, now.pop("encoding"), "features.")
    changes += model_differences(before.pop("model"), job.config.model)
    del now["model"]
    before, now = flatten(before), flatten(now)
    changes += differences(_with_defaults(before, now), _with_defaults(now, before))
    if changes:
        lines = (f"  {k.removeprefix('objective.')}: was {a}, is now {b}\n" for k, a, b in changes)
        raise ConfigError(
            f"resume=true cannot continue {job.run_dir}, as these differ:\n{''.join(lines)}"
            "Repeat the settings in its config.yaml, or choose another run_dir."
        )


def _with_defaults(stored: dict[str, Any], keys: Iterable[str]) -> dict[str, Any]:
    """A setting that a run predates or leaves out has its default. Both are by dotted key."""
    defaults = flatten(plain(Config()))
    return {key: defaults.get(key.removeprefix("objective.")) for key in keys} | stored


def _evaluates_as_reported(job: Job, splits: Splits) -> bool:
    """For a run of version 1, whose checkpoints do not say which rows their AUC is of."""

    def facts(report: dict[str, Any] | None) -> object:
        return report and (
            report["rows"],
            report["clicks"],
            [f["max"] for f in report["dense"] or ()],
        )

    with suppress(DataError, OSError):
        data, reported = read_config(job.run_dir).data, scan_reports(job.run_dir).get("eval")
        is_cut_alike = all(getattr(data, k) == getattr(job.config.data, k) for k in _TAIL_KEYS)
        now = scan_report(splits.eval_scan) if splits.eval_scan else None
        return is_cut_alike and facts(reported) == facts(now)
    return False
