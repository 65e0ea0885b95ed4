"""From the files that are given, or the run's own, to the rows to score."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from ranking.core.checkpoint.files import Checkpoints
from ranking.core.config.scoring import InputConfig, SplitName
from ranking.core.config.settings import DataConfig
from ranking.core.config.typed import differences
from ranking.core.errors import ConfigError, DataError
from ranking.core.system.storage import Location, at_once
from ranking.data.encoding.as_trained import scan_as_trained
from ranking.data.encoding.differences import encoding_differences
from ranking.data.encoding.same_kind import position_warnings
from ranking.data.encoding.token_rule import rule_to_read_by
from ranking.data.loading.split import Split
from ranking.data.prepared.reading import Input, scan_of_shards
from ranking.data.scan.paths import PathsLike, matching_files
from ranking.data.scan.scan import Scan, cache_location
from ranking.data.sources import first_rows
from ranking.data.splits.earlier_run import EarlierRun, starting_key
from ranking.data.splits.raw_files import Status, scan_progress
from ranking.data.splits.splits import Splits, cut_off_test, open_splits, split_of
from ranking.data.splits.warnings import unseen_change_warnings
from ranking.scoring.read_settings import asked_settings
from ranking.scoring.run import TrainedRun

_COLUMN_KEYS = ("label_column", "weight_column", "dense_columns", "sparse_columns")


@dataclass(frozen=True)
class ScoringInput:
    split: Split
    scan: Scan | None  # None for rows that the run held out, or computed
    files: Sequence[Location]
    check_unchanged: Callable[[], None]
    notices: Sequence[str] = ()
    whole: Scan | None = None  # of the files that the rows are in; None for synthetic ones
    is_prepared: bool = False


def open_rows(
    run: TrainedRun, paths: PathsLike, data: InputConfig, status: Status, *, needs_label: bool
) -> ScoringInput:
    given, splits = Input.find(paths, "input", data.cache_dir), ["eval"]
    if not needs_label:  # each row of a plain folder gets a prediction
        splits = ["test"] if given.is_archive or given.shards else ["train", "eval"]
    files, shards = given.standing_for(splits)
    cache = cache_location(data.cache_dir)
    notices = []
    if shards:
        manifest = shards[0].manifest
        run.check_prepared(manifest, manifest.root)
        scan = scan_of_shards(shards, cache, data.max_rows)
        encoding = manifest.reading(run.encoding)
    else:
        asked, encoding = asked_settings(run, data, needs_label=needs_label), run.encoding
        scan = scan_as_trained(
            encoding,
            files,
            asked,
            cache,
            data.max_rows,
            scan_progress(status),
            seen_ids=run.seen_ids,
        )
        notices = position_warnings(encoding, {f.file: f.reader.detected for f in scan.files})
    split = split_of(scan, encoding.with_bag_tables(cache), data.max_rows)
    check_unchanged = scan.snapshot.check_unchanged
    return ScoringInput(split, scan, files, check_unchanged, notices, scan, bool(shards))


def own_rows(run: TrainedRun, name: SplitName, data: InputConfig, status: Status) -> ScoringInput:
    """The rows that the run was evaluated or tested on."""
    about_input = replace(data, max_rows=None, cache_dir=None, collate_fn=None, on_bad_rows=None)
    if given := differences(vars(InputConfig()), vars(about_input)):
        key, _, _ = given[0]
        raise ConfigError(f"data.{key} says how to read input, and none is given. Add input=PATH.")
    trained = run.config.data
    files_of = "eval" if trained.test_from_eval else name
    if run.scans.get(files_of):
        rows = _in_own_files(run, files_of, data, status)
        if not trained.test_from_eval:
            return rows
        test, rest = cut_off_test(rows.split, trained.test_from_eval)
        rows = replace(rows, split=test if name == "test" else rest)
    elif files_of == "eval" or _drew_test_rows(trained):
        rows = _held_out_rows(run, name, data, status)
    else:
        raise _no_rows(run, name)
    source = first_rows(rows.split.source, data.max_rows)
    return replace(rows, split=replace(rows.split, source=source))


def as_tested(run: TrainedRun) -> TrainedRun:
    """With the checkpoint of metrics.json's `test`: the best, unless a target ended the run."""
    file = run.folder / "metrics.json"
    metrics = json.loads(file.read_bytes()) if file.exists() else {}
    if not metrics.get("test") or metrics.get("ended") == "target":
        return run
    return replace(run, checkpoint=Checkpoints(run.folder / "checkpoints").best() or run.checkpoint)


def _drew_test_rows(data: DataConfig) -> bool:
    return data.test is None and bool(data.test_fraction or data.split == "bars")


def _no_rows(run: TrainedRun, name: SplitName) -> ConfigError:
    if name == "eval":
        return ConfigError(f"{run.folder} held no rows out, so evaluate needs input=PATH.")
    return ConfigError(
        f"split=test: {run.folder} has no test rows.\n"
        "Give some as input=PATH instead, or train with data.test or data.test_fraction."
    )


def _in_own_files(
    run: TrainedRun, name: SplitName, data: InputConfig, status: Status
) -> ScoringInput:
    trained = run.config.data
    # data.max_eval_rows bounds test files too, where only their names made them so.
    are_named = trained.test or run.is_from_shards
    limits = (
        None if trained.test_from_eval else data.max_rows,
        None if name == "test" and are_named else trained.max_eval_rows,
    )
    limit = min(filter(None, limits), default=None)
    is_stated = trained.encoded == run.encoding.encoded
    encoded = run.encoding.encoded if is_stated else None
    data = replace(data, max_rows=limit, schema=trained.schema, encoded=encoded)
    # Beside prepared data, and in version 1, the keys describe the evaluation rows.
    if run.is_from_shards or run.checkpoint.manifest["format_version"] == 1:
        data = replace(data, **{key: getattr(trained, key) for key in _COLUMN_KEYS})
    return open_rows(run, _own_files(run, name, data), data, status, needs_label=True)


def _held_out_rows(
    run: TrainedRun, name: SplitName, data: InputConfig, status: Status
) -> ScoringInput:
    trained = run.config.data
    paths = _own_files(run, "train", data) if run.scans else ()
    trained = replace(
        trained,
        train=paths or trained.train,
        eval=_own_files(run, "eval", data) if run.scans.get("eval") else trained.eval,
        cache_dir=data.cache_dir,
        test=None,
        test_fraction=0.0 if trained.test else trained.test_fraction,
    )
    again = replace(run.config, data=trained)
    splits = open_splits(again, status, earlier=_as_in_training(run)).ready(data.cache_dir)
    split = splits.test if name == "test" else splits.eval
    if split is None:
        raise _no_rows(run, name)
    if not _is_as_trained(run, splits):
        raise DataError(
            f"the training data of {run.folder} has changed, so the rows that it held out cannot "
            "be found again.\nGive the rows to evaluate on as input=PATH."
        )
    is_of_eval = name == "eval" or trained.test_from_eval
    whole = splits.eval_scan if is_of_eval and splits.eval_scan else splits.train_scan
    notices = unseen_change_warnings(splits, run.checkpoint)
    return ScoringInput(
        split, None, splits.files, splits.check_unchanged, notices, whole, splits.is_prepared
    )


def _as_in_training(run: TrainedRun) -> EarlierRun:
    """With its own encoding, so that no tokens are counted again."""
    encoding = run.encoding
    if starting_key(run.config) is None:  # then its keys alone chose the columns
        rule = rule_to_read_by(encoding.rule)
        encoding = replace(encoding, rule=rule, origin=replace(encoding.origin, columns=None))
    return EarlierRun(encoding=encoding)


def _is_as_trained(run: TrainedRun, splits: Splits) -> bool:
    stored, scan = run.checkpoint.manifest["run"]["data"], splits.train_scan
    has_changed = scan and scan.statistics.is_complete and scan.digest != stored["content"]
    return (
        splits.train.source.rows == stored["training_rows"]
        and not has_changed
        and not encoding_differences(splits.encoding.description(), run.encoding.description())
    )


def _own_files(run: TrainedRun, split: str, data: InputConfig) -> tuple[str, ...]:
    """By the absolute paths of data.json, as those of config.yaml may be relative."""
    paths = tuple(file["path"] for file in run.scans[split]["files"])
    found = at_once(lambda path: matching_files(path, "model_dir", data.cache_dir), paths)
    for path, files in zip(paths, found, strict=True):
        if not files:
            raise ConfigError(
                f"{path}, which {run.folder} was evaluated on, is no longer there. "
                "Give the rows to evaluate on as input=PATH."
            )
    return paths
