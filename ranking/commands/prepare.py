"""Turns raw logs into encoded shards and a manifest."""

from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, closing
from dataclasses import replace

from ranking.cluster.cluster_tasks import ClusterTasks, LateConnection
from ranking.cluster.connection import connected
from ranking.cluster.resources import runs_here
from ranking.console.terminal import Terminal, open_terminal
from ranking.core.config.beyond_limits import refuse_beyond
from ranking.core.config.formats import FORMATS
from ranking.core.config.settings import PrepareConfig
from ranking.core.config.typed import differences, plain
from ranking.core.errors import ConfigError, DataError, RankingError
from ranking.core.limits import MAX_SHARDS
from ranking.core.system.lock import locked
from ranking.core.system.outputs import Output
from ranking.core.system.storage import Location
from ranking.core.system.threads import tasks_in_threads
from ranking.data.encoding.differences import Change, encoding_differences
from ranking.data.loading.split import Split
from ranking.data.prepared.manifest import Manifest
from ranking.data.prepared.writing import SplitWriter
from ranking.data.splits.earlier_run import EarlierRun
from ranking.data.splits.split_keys import split_keys
from ranking.data.splits.splits import Splits, open_splits
from ranking.data.tasks import RunTasks, cut
from ranking.training.summary import introduce_data


def prepare(config: PrepareConfig) -> None:
    if config.output is None:
        raise ConfigError("prepare needs output, a folder for the shards.")
    if config.data.class_weights is not None:
        raise ConfigError("data.class_weights is not stored with rows. Give it to train.")
    root = Location.of(config.output)
    earlier = Manifest.find(root)
    Output.folder("output", root, lambda file: bool(earlier) or file.name.startswith("."))
    # A folder is mended as it was made.
    as_before = EarlierRun.of_description(earlier.encoding) if earlier else None

    with ExitStack() as stack:
        terminal = stack.enter_context(open_terminal())
        cluster = _cluster_for(config, terminal, stack)
        splits = open_splits(config, terminal.status, cluster, as_before)
        _check_shard_count(config, splits)
        splits = splits.ready(config.data.cache_dir)
        introduce_data(splits, terminal)
        manifest, parts = _plan(config, splits, root, earlier)
        stack.enter_context(locked(root, "output"))
        run = replace(cluster, written={"output": root}).run if cluster else tasks_in_threads
        try:
            manifest = _begin(manifest, splits)
            for name, split in parts.items():
                seed = config.seed if config.data.shuffle and name == "train" else None
                writer = SplitWriter(manifest, name, split, seed)
                _write(writer, run, terminal, splits.check_unchanged)
            _finish(manifest)
        except OSError as error:
            raise RankingError(
                f"cannot write to {root}: {error}.\nRepeat the command to keep the finished shards."
            ) from None
        for name, rows in manifest.shards.items():
            shards = f"{len(rows):,} {config.format} {'shards' if len(rows) > 1 else 'shard'}"
            terminal.say(f"Wrote      {sum(rows):,} rows in {shards} to {root / name}")
        terminal.say(f"Train with data={config.format} data.train={root}")


def _cluster_for(
    config: PrepareConfig, terminal: Terminal, stack: ExitStack
) -> ClusterTasks | None:
    """It starts Ray at the first task, so that mistakes are refused before."""
    is_private = runs_here(config)

    def connect() -> AbstractContextManager[None]:
        terminal.status("Starting Ray" if is_private else "Joining the cluster")
        return connected(config.cluster)

    if not config.cluster.num_workers:
        return None
    connection = stack.enter_context(closing(LateConnection("prepare", connect)))
    return ClusterTasks(config, connection, terminal, is_private, "input")


def _check_shard_count(config: PrepareConfig, splits: Splits) -> None:
    rows = max(split.source.rows for split in (splits.train, splits.eval, splits.test) if split)
    refuse_beyond(
        MAX_SHARDS,
        -(-rows // config.shard_rows),
        f"shard_rows={config.shard_rows} cuts {rows:,} rows into {{}} shards",
        f"Raise it to {-(-rows // MAX_SHARDS)} or more.",
    )


def _plan(
    config: PrepareConfig, splits: Splits, root: Location, earlier: Manifest | None
) -> tuple[Manifest, dict[str, Split]]:
    data, encoding = config.data, splits.encoding
    every = {"train": splits.train, "eval": splits.eval, "test": splits.test}
    parts = {name: replace(s, encoding=s.encoding.unshared()) for name, s in every.items() if s}
    if not (earlier.encoding["missing_is_zero"] if earlier else encoding.missing_is_zero):
        parts = {name: replace(s, encoding=s.encoding.for_storage()) for name, s in parts.items()}
    holds_bags = FORMATS[config.format].has_lists
    if not holds_bags:  # the reader expands
        parts = {name: replace(s, encoding=s.encoding.unexpanded()) for name, s in parts.items()}
        if any(set(split.encoding.bag_sizes or ()) != {1} for split in parts.values()):
            raise ConfigError(
                f"format={config.format} cannot hold this data's bags. Use parquet or tfrecord."
            )
    scans = {"input": splits.train_scan, "eval_input": splits.eval_scan}
    origin = {name: scan and scan.digest for name, scan in scans.items()}
    has_weights = any(scan and scan.detected.columns.weight is not None for scan in scans.values())
    is_seeded = config.data.shuffle or data.negative_sample_rate < 1
    manifest = Manifest(
        root,
        config.format,
        encoding.description(),
        is_expanded=encoding.expansion is not None and holds_bags,
        is_weighted=has_weights or data.negative_sample_rate < 1,
        origin={
            **origin,
            "synthetic": None if splits.train_scan else plain(data.synthetic),
            "shuffle": config.data.shuffle,
            "seed": config.seed if is_seeded else None,
            "negative_sample_rate": data.negative_sample_rate,
            **({"split": split_keys(data)} if splits.drawn_by else {}),
        },
        shards={
            name: [len(rows) for rows in cut(range(split.source.rows), config.shard_rows)]
            for name, split in parts.items()
        },
    )
    return manifest, parts


def _begin(planned: Manifest, splits: Splits) -> Manifest:
    """The plan, or the manifest of an earlier attempt at the same."""
    root, earlier = planned.root, Manifest.find(planned.root)
    if earlier is None:
        planned.write()
    elif changes := _differences(earlier, planned):
        raise ConfigError(
            f"output {root} was prepared otherwise: {', '.join(key for key, *_ in changes)} "
            "would differ.\nChoose another output, or delete that folder."
        )
    for name, content in splits.encoding.files().items():
        (root / name).write_bytes(content)
    if faults := splits.faults():
        (root / "_skipped_rows.txt").write_bytes("\n".join([*faults, ""]).encode(errors="replace"))
    return earlier or planned


def _differences(earlier: Manifest, planned: Manifest) -> list[Change]:
    plans = (replace(each, encoding={}, shard_bytes=None).fields() for each in (earlier, planned))
    changes = encoding_differences(earlier.encoding, planned.encoding, "encoding.")
    return changes + differences(*plans)


def _write(
    writer: SplitWriter, run: RunTasks, terminal: Terminal, check_input: Callable[[], None]
) -> None:
    unwritten, total = writer.unwritten(), len(writer.shards)
    if len(unwritten) < total:
        terminal.say(f"Keeping    {total - len(unwritten):,} finished {writer.name} shards")
    for title, task, numbers, total in (
        ("Shuffling", writer.spill, writer.unspilled() if unwritten else [], len(writer.blocks)),
        ("Writing", writer.write, unwritten, len(writer.shards)),
    ):
        finished = total - len(numbers)
        for result in run(task, numbers) if numbers else ():
            finished += len(result)
            terminal.status(f"{title} {writer.name}: {finished:,} of {total:,} parts")
    writer.spill_folder.delete()
    try:
        check_input()
    except DataError:
        for number in unwritten:  # so that a repeat does not take them for finished
            writer.manifest.scan_of(writer.name, number).delete()
        raise


def _finish(manifest: Manifest) -> None:
    root = manifest.root
    for folder in (
        root,
        *(root / f"{scan}{s}" for s in manifest.shards for scan in ("", "_scan/")),
    ):
        for child in folder.children():
            if child.drafted_name:
                child.delete()
    sizes = {
        name: [manifest.shard(name, number).info().size for number in range(len(rows))]
        for name, rows in manifest.shards.items()
    }
    replace(manifest, shard_bytes=sizes).write()
