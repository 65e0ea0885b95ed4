"""From the files that are given, or the run's own, to the rows to score."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import pyarrow.compute as pc
import pyarrow.parquet as pq

from ranking.core.errors import ConfigError, DataError
from ranking.core.scoring_config import InputConfig
from ranking.core.storage import Location
from ranking.core.typed import differences
from ranking.data.formats.arrow_cells import is_list, is_text
from ranking.data.formats.columns import Columns, LayoutError
from ranking.data.formats.detection import open_reader
from ranking.data.formats.parquet import ParquetReader
from ranking.data.formats.reader import Detected, EmptyFileError, Reader, ReadSettings
from ranking.data.formats.schema import load_schema
from ranking.data.paths import PathsLike
from ranking.data.prepared.manifest import Manifest
from ranking.data.prepared.reading import find_input, scan_of_shards
from ranking.data.scan import Scan, cache_location, scan_files
from ranking.data.splits import Splits, Status, for_bags, open_splits, scan_progress
from ranking.data.steps import Split
from ranking.data.views import first_rows
from ranking.scoring.matching import (
    check_stated,
    feature_names,
    fitting_settings,
    ids_for_tokens,
    tokens_for_ids,
)
from ranking.scoring.run import TrainedRun


@dataclass(frozen=True)
class Rows:
    split: Split
    scan: Scan | None  # None for rows that the run held out, or computed
    files: Sequence[Location]


def open_rows(
    run: TrainedRun, paths: PathsLike, data: InputConfig, status: Status, *, needs_label: bool
) -> Rows:
    files, shards = find_input(paths, "input", ["eval"])
    cache = cache_location(data.cache_dir)
    if shards:
        _check_prepared(run, shards[0].manifest)
        scan = scan_of_shards(shards, data.max_rows)
        encoding = shards[0].manifest.reading(run.encoding)
    else:
        scan, encoding = _scan(run, files, data, cache, status, needs_label), run.encoding
    encoding = for_bags(encoding, scan.statistics.bag_sizes, files[0]).with_bag_tables(cache)
    return Rows(Split(first_rows(scan.source(), data.max_rows), encoding), scan, files)


def own_rows(run: TrainedRun, data: InputConfig, status: Status) -> Rows:
    """The rows that the run was evaluated on."""
    trained = run.config.data
    about_input = replace(data, max_rows=None, cache_dir=None, collate_fn=None, on_bad_rows=None)
    for key, _, _ in differences(vars(InputConfig()), vars(about_input)):
        raise ConfigError(f"data.{key} says how to read input, and none is given. Add input=PATH.")
    if run.scans.get("eval"):
        limit = min(filter(None, (data.max_rows, trained.max_eval_rows)), default=None)
        data = replace(data, max_rows=limit, schema=trained.schema)
        return open_rows(run, _own_files(run, "eval"), data, status, needs_label=True)
    paths = _own_files(run, "train") if run.scans else ()
    trained = replace(
        trained,
        train=paths or trained.train,
        cache_dir=data.cache_dir,
        test=None,
        test_fraction=0.0 if trained.test else trained.test_fraction,
    )
    # Starting from itself, it takes over its own encoding, and no tokens are counted again.
    again = replace(run.config, data=trained, init_from=str(run.checkpoint.folder), resume=False)
    splits = open_splits(again, status).ready(data.cache_dir)
    if splits.eval is None:
        raise ConfigError(f"{run.folder} held no rows out, so evaluate needs input=PATH.")
    if not _is_as_trained(run, splits):
        raise DataError(
            f"the training data of {run.folder} has changed, so the rows that it held out cannot "
            "be found again.\nGive the rows to evaluate on as input=PATH."
        )
    split = replace(splits.eval, source=first_rows(splits.eval.source, data.max_rows))
    return Rows(split, None, [Location.of(path) for path in paths])


def _is_as_trained(run: TrainedRun, splits: Splits) -> bool:
    stored, scan = run.checkpoint.manifest["run"]["data"], splits.train_scan
    digest = scan and scan.statistics.is_complete and f"{scan.statistics.digest:016x}"
    return (
        splits.train.source.rows == stored["training_rows"]
        and (not digest or digest == stored["content"])
        and splits.encoding.description() == run.encoding.description()
    )


def _own_files(run: TrainedRun, split: str) -> tuple[str, ...]:
    """By the absolute paths of data.json, as those of config.yaml may be relative."""
    paths = tuple(file["path"] for file in run.scans[split]["files"])
    for path in paths:
        if not Location.of(path).exists():
            raise ConfigError(
                f"{path}, which {run.folder} was evaluated on, is no longer there. "
                "Give the rows to evaluate on as input=PATH."
            )
    return paths


def _check_prepared(run: TrainedRun, manifest: Manifest) -> None:
    if changes := manifest.differences_from(run.encoding):
        raise DataError(
            f"{manifest.root} was prepared with another encoding than {run.folder} has: "
            f"they differ in {', '.join(key for key, _, _ in changes)}.\n"
            "Give the raw rows as input, which are then encoded as the run's were."
        )
    if run.encoding.dense_as != "numbers" and run.encoding.dense_transform != "none":
        raise DataError(
            f"{run.folder} makes tokens of the counts, and {manifest.root} holds only their "
            f"{run.encoding.dense_transform}.\nGive the raw rows as input."
        )


def _scan(
    run: TrainedRun,
    files: Sequence[Location],
    data: InputConfig,
    cache: Location,
    status: Status,
    needs_label: bool,
) -> Scan:
    check_stated("data.encoded", data.encoded, run)
    schema = load_schema(data.schema, "data.schema") if data.schema else None
    skips, like = data.on_bad_rows == "skip", _like_training(run)

    def completed(settings: ReadSettings) -> ReadSettings:
        format = None if data.format == "auto" else data.format
        return replace(
            settings, format=format, skip_bad_rows=skips, needs_label=needs_label, schema=schema
        )

    def first_file(settings: ReadSettings) -> tuple[Location, Reader]:
        for file in files:
            try:  # opening alone writes nothing to the cache
                return file, open_reader(file, completed(settings), cache / "unused", like)
            except EmptyFileError:
                if not skips:
                    raise
            except OSError as error:
                raise DataError(f"cannot read {file}: {error}") from None
        raise DataError(f"{files[0]} has no rows, nor has any other file of the input.")

    try:
        settings = fitting_settings(run, data, lambda s: first_file(s)[1].detected.columns)
    except LayoutError as error:
        raise DataError(f"{files[0]}: {error}.") from None
    if data.encoded is None:  # before the scan would call each token a bad id
        _check_tokens(run, *first_file(settings))
    progress = scan_progress(status)
    scan = scan_files(
        files, completed(settings), cache, data.max_rows, like, progress, headers_only=True
    )
    for file in scan.files if data.encoded is None else ():
        _check_tokens(run, file.file, file.reader)
    return scan


def _like_training(run: TrainedRun) -> Detected | None:
    """Tells a TFRecord reader of the features that a small file may never mention."""
    names = feature_names(run)
    if names is None:
        return None
    dense, sparse = names
    positions = tuple(range(len(dense) + len(sparse)))
    columns = Columns(
        dense + sparse, None, None, None, positions[: len(dense)], positions[len(dense) :]
    )
    return Detected(run.scans["train"]["format"], "", columns, run.encoding.encoded, None)


def _check_tokens(run: TrainedRun, file: Location, reader: Reader) -> None:
    """Ids hashed as tokens would give predictions that look sound and mean nothing."""
    detected, was_stated = reader.detected, run.config.data.encoded != "auto"
    if run.encoding.encoded:
        if detected.appearance == "raw" and not was_stated:
            raise tokens_for_ids(file, run)
        return
    # As a token, the text 123 is read as hex, and so is not the integer 123.
    is_alike = (run.token_format == "tsv") == (detected.format == "tsv")
    if detected.appearance == "encoded" and not (was_stated and is_alike):
        raise ids_for_tokens(file, run, "data.encoded=false")
    if run.token_format == "tsv" and isinstance(reader, ParquetReader):
        for name in detected.columns.names_of(detected.columns.sparse):
            if _holds_numbers(reader, name):
                raise DataError(
                    f"{file}: {name} holds numbers, but {run.folder} was trained on text, where "
                    "the token 123 is hex.\nSave the column as text. If the numbers are the "
                    "values of hex tokens, add data.encoded=false."
                )


def _holds_numbers(reader: ParquetReader, name: str) -> bool:
    """Among its first rows. Data frames give a column of missing tokens the type float."""
    kind = reader.schema.field(name).type
    if is_text(kind.value_type if is_list(kind) else kind):
        return False
    with reader.file.open() as stream:
        cells = next(pq.ParquetFile(stream).iter_batches(columns=[name]))[name]
    return not pc.all(pc.is_null(cells, nan_is_null=True)).as_py()
