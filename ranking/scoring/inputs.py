"""From the files that are given, or the run's own, to the rows to score."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from ranking.core.config.scoring import InputConfig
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
from ranking.data.splits.earlier_run import EarlierRun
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
    return ScoringInput(split, scan, files, scan.snapshot.check_unchanged, notices)


def own_rows(run: TrainedRun, data: InputConfig, status: Status) -> ScoringInput:
    """The rows that the run was evaluated on."""
    about_input = replace(data, max_rows=None, cache_dir=None, collate_fn=None, on_bad_rows=None)
    if given := differences(vars(InputConfig()), vars(about_input)):
        key, _, _ = given[0]
        raise ConfigError(f"data.{key} says how to read input, and none is given. Add input=PATH.")
    if run.scans.get("eval"):
        return _own_eval_files(run, data, status)
    return _held_out_rows(run, data, status)


def _own_eval_files(run: TrainedRun, data: InputConfig, status: Status) -> ScoringInput:
    trained, asked = run.config.data, data.max_rows
    limits = (None if trained.test_from_eval else asked, trained.max_eval_rows)
    limit = min(filter(None, limits), default=None)
    is_stated = trained.encoded == run.encoding.encoded
    encoded = run.encoding.encoded if is_stated else None
    data = replace(data, max_rows=limit, schema=trained.schema, encoded=encoded)
    # Beside prepared data, and in version 1, the keys describe the evaluation rows.
    if run.is_from_shards or run.checkpoint.manifest["format_version"] == 1:
        data = replace(data, **{key: getattr(trained, key) for key in _COLUMN_KEYS})
    rows = open_rows(run, _own_files(run, "eval", data), data, status, needs_label=True)
    if not trained.test_from_eval:
        return rows
    _, split = cut_off_test(rows.split, trained.test_from_eval)
    return replace(rows, split=replace(split, source=first_rows(split.source, asked)))


def _held_out_rows(run: TrainedRun, data: InputConfig, status: Status) -> ScoringInput:
    trained = run.config.data
    paths = _own_files(run, "train", data) if run.scans else ()
    trained = replace(
        trained,
        train=paths or trained.train,
        cache_dir=data.cache_dir,
        test=None,
        test_fraction=0.0 if trained.test else trained.test_fraction,
    )
    again = replace(run.config, data=trained)
    splits = open_splits(again, status, earlier=_as_in_training(run)).ready(data.cache_dir)
    if splits.eval is None:
        raise ConfigError(f"{run.folder} held no rows out, so evaluate needs input=PATH.")
    if not _is_as_trained(run, splits):
        raise DataError(
            f"the training data of {run.folder} has changed, so the rows that it held out cannot "
            "be found again.\nGive the rows to evaluate on as input=PATH."
        )
    split = replace(splits.eval, source=first_rows(splits.eval.source, data.max_rows))
    notices = unseen_change_warnings(splits, run.checkpoint)
    return ScoringInput(split, None, splits.files, splits.check_unchanged, notices)


def _as_in_training(run: TrainedRun) -> EarlierRun:
    """With its own encoding, so that no tokens are counted again."""
    encoding = run.encoding
    if run.config.init_from is None:  # then its keys alone chose the columns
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
