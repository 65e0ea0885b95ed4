"""The words before and after a run."""

from typing import Any

from ranking.console.terminal import Terminal
from ranking.console.wording import ending, figure, target_of
from ranking.data.scan.findings import describe_scan, scan_warnings
from ranking.data.splits.splits import Splits
from ranking.data.splits.warnings import split_warnings
from ranking.results.report import REPORT_FILE
from ranking.training.job import Job

_DATA_TITLES = {"train": "Data      ", "eval": "Eval data ", "test": "Test data "}


def introduce_data(splits: Splits, terminal: Terminal) -> list[str]:
    """Returns the warnings that it gives."""
    if splits.train_scan is None:
        terminal.say(f"Data       {splits.train.source.rows:,} synthetic rows")
    warnings = []

    def warn(texts: list[str]) -> None:
        for text in texts:
            terminal.warn(text)
            warnings.append(text)

    for name, scan in splits.scans.items():
        terminal.say(f"{_DATA_TITLES[name]} {describe_scan(scan)}")
        warn(scan_warnings(scan))
    warn(split_warnings(splits))
    return warnings


def describe_place(workers: int) -> str:
    return {0: "in this process", 1: "on 1 Ray worker"}.get(workers, f"on {workers} Ray workers")


def describe_job(job: Job) -> str:
    config, features = job.config, job.features
    place = describe_place(config.cluster.num_workers)
    ids = f"{sum(features.bag_sizes)} ids a row" if features.bag_sizes else "bags of any length"
    return (
        f"{config.model.title} in {config.framework} {place}, {ids}, "
        f"{sum(features.table_sizes):,} table rows, "
        f"dense transform {job.encoding.dense_transform}, "
        f"{job.own_steps:,} steps of {job.order.batch_size:,} rows"
    )


def describe_continuation(job: Job) -> str:
    assert job.parent and job.initial_weights
    shapes, sizes = job.initial_weights.manifest["shapes"], job.features.table_sizes
    gained = sum(rows - shapes[f"embeddings.{table}"][0] for table, rows in enumerate(sizes))
    return (
        f"Continuing {job.parent.run} from step {job.first_step:,}, with {gained:,} new table rows"
    )


def continuation_warnings(job: Job, splits: Splits) -> list[str]:
    if job.parent is None:
        return []
    warnings = [
        f"some of data.{name} was trained on by an earlier run"
        + ("." if name == "train" else ", so its AUC will flatter.")
        for name, scan in splits.scans.items()
        if job.parent.has_trained_on(scan)
    ]
    if (epochs := job.own_steps // job.order.steps_per_epoch) > 1:
        warnings.append(
            f"{epochs} epochs on the new rows alone may undo what the earlier ones taught. "
            "Try trainer.epochs=1, or train anew on all the rows."
        )
    first, last = (vars(job.rates(step)) for step in (job.first_step, job.total_steps - 1))
    warnings += [
        f"the {name} learning rate reaches 0 before the new rows end. To decay over them, add "
        f"optimizer.{name}.schedule.decay_steps=auto."
        for name in first
        if first[name] and not last[name]
    ]
    return warnings


def describe_scores(scores: dict[str, Any], attainable: dict[str, Any] | None = None) -> str:
    auc = figure(scores["auc"])
    if scores["auc"] is None:
        auc += " (the rows are of one class)"
    if attainable:
        auc += f" (best attainable {figure(attainable['best_auc'])}, "
        auc += f"from dense features alone {figure(attainable['dense_only_auc'])})"
    rows = f"{scores['rows']:,} rows"
    if scores["unknown_ids"]:
        rows += f", leaving out {scores['unknown_ids']:,} ids beyond their tables"
    return (
        f"Evaluated  {rows}\n"
        f"AUC        {auc}\n"
        f"Log loss   {figure(scores['log_loss'])} (normalized entropy "
        f"{figure(scores['normalized_entropy'])}, calibration {figure(scores['calibration'], 3)})"
    )


def closing_summary(metrics: dict[str, Any], job: Job) -> str:
    train, scores = metrics["train"], metrics["eval"]
    rows, steps = train["rows"] - job.order.earlier_rows, train["steps"] - job.first_step
    lines = [f"Trained    {rows:,} rows in {steps:,} steps"]
    if train["examples_per_second"]:
        lines[0] += f", {train['examples_per_second']:,.0f} rows/s"
        lines[0] += f", {train['input_wait_share']:.0%} of the time waiting for input"
    if scores:
        lines.append(describe_scores(scores, metrics.get("attainable")))
    if test := metrics["test"]:
        lines.append(
            f"Test       AUC {figure(test['auc'])}, log loss {figure(test['log_loss'])}, "
            f"on {test['rows']:,} rows"
        )
    if end := ending(metrics, target_of(vars(job.config.trainer))):
        lines.append(f"Outcome    {end}")
    return "\n".join(
        [*lines, f"Run folder {job.run_dir}", f"Report     {job.run_dir / REPORT_FILE}"]
    )
