"""Says what a run would hold, exchange and need of its machines, and allocates none of it."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from ranking.cluster.host_needs import RECORD_ROWS_PER_SECOND, HostNeeds, bytes_sent, host_needs
from ranking.cluster.job_size import check_job_fit, check_job_limits, count_dense_parameters
from ranking.cluster.reading_cost import measure_reading
from ranking.cluster.resources import workers_here
from ranking.console.terminal import Terminal, open_terminal
from ranking.core.config.checks import checked_config
from ranking.core.config.settings import PlanConfig
from ranking.core.errors import ConfigError
from ranking.core.system.outputs import Output, json_with
from ranking.core.system.storage import Location
from ranking.data.splits.splits import open_splits
from ranking.training.job import Job, plan_job
from ranking.training.memory import GIB, TableBudget, memory_for_a_worker
from ranking.training.step_memory import dense_need, ids_per_row
from ranking.training.summary import describe_job
from ranking.training.table_cost import whole_table_warning
from ranking.training.table_fit import ways_out

_IS_PLAN = json_with(("embedding_parameters", "dense_parameters", "fits", "tables", "workers"))


def plan(settings: PlanConfig) -> dict[str, Any]:
    config = checked_config(
        {key: value for key, value in vars(settings).items() if key != "output"}
    )
    with open_terminal() as terminal:
        splits = open_splits(config, terminal.status)
        target = None
        if settings.output:
            target = Output.file("output", settings.output, _IS_PLAN, splits.files)
        job = plan_job(config, splits, Location.of(config.run_dir or "runs"))
        dense, refusal = count_dense_parameters(job), None
        check_job_limits(job, splits, dense)
        try:
            check_job_fit(job, splits, dense, workers_here(config))
        except ConfigError as error:
            refusal = f"train would refuse this: {error}"
        terminal.status("Timing the reading of some rows")
        ids = ids_per_row(job.train, splits.train_scan)
        needs = host_needs(job, dense, ids, measure_reading(job, splits))
        facts = _facts(job, dense, fits=refusal is None) | {"needs": asdict(needs)}
        _show(facts, job, terminal)
        terminal.say(_describe_needs(needs))
        if slow := whole_table_warning(job.config, job.features, dense):
            terminal.warn(slow)
        if refusal:
            terminal.warn(refusal)
    if target:
        target.write_json(facts)
    return facts


def _facts(job: Job, dense: int, fits: bool) -> dict[str, Any]:
    config, sizes, order = job.config, job.features.table_sizes, job.order
    budget = TableBudget(config, job.features)
    available = memory_for_a_worker(config, workers_here(config))
    dense_bytes = dense_need(config, dense).size
    sent: Sequence[int | None] = bytes_sent(job, dense) or [None] * budget.workers
    tables: list[dict[str, Any]] = []
    for feature, size in enumerate(sizes):
        shards = [
            {"worker": rank, "start": shard.start, "stop": shard.stop}
            for rank, own in enumerate(budget.placement.shards)
            for shard in own
            if shard.feature == feature
        ]
        kind = {0: "replicated", 1: "whole"}.get(len(shards), "split")
        tables.append({"feature": feature, "rows": size, "placement": kind, "shards": shards})
    in_tables = config.model.embedding_parameters(job.features)
    ways = ways_out(config, job.features, available) if available and not fits else ()
    return {
        "parameters": in_tables + dense,
        "embedding_parameters": in_tables,
        "dense_parameters": dense,
        "steps": job.own_steps,
        "global_batch_size": order.batch_size,
        "worker_memory_bytes": available,
        "fits": None if available is None else fits,
        "ways_out": [asdict(way) for way in ways],
        "tables": tables,
        "workers": [
            {
                "table_rows": rows,
                "memory_bytes": table_bytes + dense_bytes,
                "lookups_per_row": lookups,
                "bytes_sent_per_step": own_sent,
            }
            for rows, table_bytes, lookups, own_sent in zip(
                budget.rows(), budget.table_bytes(), budget.lookups(), sent, strict=True
            )
        ],
    }


def _show(facts: dict[str, Any], job: Job, terminal: Terminal) -> None:
    terminal.say(describe_job(job))
    terminal.say(
        f"{facts['parameters']:,} parameters: {facts['embedding_parameters']:,} in embeddings, "
        f"{facts['dense_parameters']:,} dense"
    )

    def place(table: dict[str, Any]) -> str:
        workers = [str(shard["worker"]) for shard in table["shards"]]
        where = " ".join(workers) if len(workers) <= 8 else f"{len(workers)} workers"
        return f"{table['placement']} on {where}" if workers else str(table["placement"])

    terminal.table(
        ("table", "rows", "placement"),
        ((str(table["feature"]), f"{table['rows']:,}", place(table)) for table in facts["tables"]),
    )
    terminal.table(
        ("worker", "table rows", "GiB with optimizer state", "lookups a row", "MB sent a step"),
        (
            (
                str(rank),
                f"{worker['table_rows']:,}",
                f"{worker['memory_bytes'] / GIB:,.2f}",
                f"{worker['lookups_per_row']:.1f}",
                "" if (sent := worker["bytes_sent_per_step"]) is None else f"{sent / 1e6:,.1f}",
            )
            for rank, worker in enumerate(facts["workers"])
        ),
    )


def _describe_needs(needs: HostNeeds) -> str:
    if needs.read_cpu_seconds_per_row is None:
        cores = "unknown, as the rows are too few to time"
    else:
        cores = (
            f"{needs.cpu_cores:,} cores: one a worker, and "
            f"{needs.read_cpu_seconds_per_row * 1e6:,.2f} µs to read a row, by a sample here"
        )
    if needs.read_bytes_per_second is None:
        storage = "unknown, as data.max_rows ends within the first file"
    elif not needs.read_bytes_per_second:
        storage = "none for these synthetic rows. Give data.train to size a run on files"
    else:
        storage = (
            f"{needs.read_bytes_per_second / 1e6:,.0f} MB/s, "
            f"at {needs.stored_bytes_per_row:,.0f} stored bytes a row"
        )
    size = f"{needs.checkpoint_bytes / GIB:,.2f} GiB"
    return (
        f"Assuming an H100 for each worker: {needs.rows_per_second:,.0f} rows a second in all, and "
        f"{needs.training_seconds:,.1f} s of steps.\n"
        f"That is MLPerf's record, {RECORD_ROWS_PER_SECOND:,} on each, scaled to this model and "
        "batch. To keep that pace, all machines together need:\n"
        f"  CPU     {cores}\n"
        f"  Disk    {storage}\n"
        f"  Memory  {needs.read_memory_bytes / GIB:,.2f} GiB for reading, "
        f"and {size} for a snapshot to save from\n"
        f"  Saving  {size} a checkpoint, holding training for {needs.snapshot_seconds:,.1f} s.\n"
        f"          Without a snapshot it is {needs.checkpoint_seconds:,.1f} s, "
        f"if storage takes {needs.write_bytes_per_second / 1e6:,.0f} MB/s"
    )
