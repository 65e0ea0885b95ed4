"""From the config to the training and evaluation rows."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from ranking.core.config import Config, DataConfig, FeaturesConfig, PrepareConfig
from ranking.core.errors import ConfigError, DataError
from ranking.core.features import per_feature
from ranking.core.storage import Location
from ranking.data.encoding import Encoding, choose_encoding
from ranking.data.formats.columns import ColumnChoice
from ranking.data.formats.reader import Detected, ReadSettings
from ranking.data.formats.schema import load_schema
from ranking.data.inherited import inherited_encoding
from ranking.data.prepared.manifest import Manifest
from ranking.data.prepared.reading import (
    Shard,
    find_input,
    refuse_differences,
    scan_of_shards,
    stored_encoding,
)
from ranking.data.rows import Source
from ranking.data.scan import Scan, cache_location, scan_files
from ranking.data.steps import Split
from ranking.data.synthetic_splits import synthetic_splits
from ranking.data.tasks import RunTasks, tasks_in_threads
from ranking.data.token_counts import build_vocabulary
from ranking.data.views import DownSampled, Sliced, first_rows

Status = Callable[[str], None]


@dataclass(frozen=True)
class Splits:
    encoding: Encoding  # from raw rows; the splits' own differ where the data was prepared
    train: Split
    eval: Split | None
    train_scan: Scan | None = None
    eval_scan: Scan | None = None
    test: Split | None = None
    test_scan: Scan | None = None

    @property
    def scans(self) -> dict[str, Scan]:
        """Of the splits that have files of their own."""
        scans = {"train": self.train_scan, "eval": self.eval_scan, "test": self.test_scan}
        return {name: scan for name, scan in scans.items() if scan}

    def faults(self) -> list[str]:
        return [fault for scan in self.scans.values() for fault in scan.faults()]

    def ready(self, cache_dir: str | None) -> "Splits":
        """Ready to be read. For MLPerf's expansion, that makes gigabytes of tables."""

        def with_tables(split: Split) -> Split:
            return replace(
                split, encoding=split.encoding.with_bag_tables(cache_location(cache_dir))
            )

        return replace(
            self,
            train=with_tables(self.train),
            eval=self.eval and with_tables(self.eval),
            test=self.test and with_tables(self.test),
        )


def open_splits(
    config: Config | PrepareConfig,
    status: Status = lambda text: None,
    run: RunTasks = tasks_in_threads,
) -> Splits:
    """`run` is used only to count tokens for a vocabulary."""
    data = config.data
    if data.format == "synthetic":
        train, held_out, test = synthetic_splits(data, config.features)
        splits = Splits(train.encoding, train, held_out, test=test)
    else:
        key = "data.train" if isinstance(config, Config) else "input"
        inherited = inherited_encoding(config) if isinstance(config, Config) else None
        splits = _FileOpener(data, config.features, status, inherited).open(key, run)
    source = splits.train.source
    if data.negative_sample_rate < 1:
        source = DownSampled(source, data.negative_sample_rate, config.seed)
        if not source.rows:
            raise ConfigError("data.negative_sample_rate leaves no training row. Raise it.")
    return replace(splits, train=Split(source, splits.train.encoding, data.class_weights))


def read_settings(data: DataConfig, features: FeaturesConfig) -> ReadSettings:
    count, sizes, bags = features.num_sparse, features.vocab_sizes, features.multi_hot_sizes
    takes_any_id = features.min_count or features.wrap_ids
    return ReadSettings(
        ColumnChoice(
            features.num_dense,
            count,
            data.label_column,
            data.weight_column,
            data.id_column,
            data.dense_columns,
            data.sparse_columns,
        ),
        format=None if data.format == "auto" else data.format,
        encoded=None if data.encoded == "auto" else data.encoded,
        id_limits=None if sizes == "auto" or takes_any_id else per_feature(sizes, count),
        bag_sizes=None if bags is None else per_feature(bags, count),
        skip_bad_rows=data.on_bad_rows == "skip",
        schema=load_schema(data.schema, "data.schema") if data.schema else None,
    )


def scan_progress(status: Status) -> Callable[[int, int], None]:
    status("Scanning the data")
    return lambda done, total: status(f"Scanning the data: {done} of {total} files")


@dataclass
class _FileOpener:
    data: DataConfig
    features: FeaturesConfig
    status: Status
    inherited: Encoding | None

    def open(self, key: str, run: RunTasks) -> Splits:
        data = self.data
        files, shards = find_input(data.train or (), key, ["train"])
        eval_files, eval_shards = self._find_eval(key, shards)
        test_files, test_shards = (
            ([], []) if data.test is None else find_input(data.test, "data.test", ["eval"])
        )
        if shards:
            manifest = shards[0].manifest
            if len(eval_files + test_files) == len(eval_shards + test_shards):
                _refuse_column_keys(data, manifest)
            encoding = stored_encoding(manifest, self.features)
            self.features = replace(
                self.features, num_dense=encoding.num_dense, num_sparse=len(encoding.vocab_sizes)
            )
            scan = scan_of_shards(shards, data.max_rows)
        else:
            scan = self._scan(files, read_settings(data, self.features), data.max_rows)
        source, test_tail = self._hold_out_test(first_rows(scan.source(), data.max_rows))
        source, eval_tail = self._hold_out(source, bool(eval_files))
        if not shards:
            encoding = self._choose_encoding(scan, source, run)
        reading = manifest.reading(encoding) if shards else encoding

        def held_out(
            tail: Source | None, files: list[Location], shards: list[Shard], most: int | None
        ) -> tuple[Split | None, Scan | None]:
            if files:
                return self._open_scored(files, shards, most, encoding, scan.detected)
            return Split(tail, reading) if tail else None, None

        evaluated = held_out(eval_tail, eval_files, eval_shards, data.max_eval_rows)
        tested = held_out(test_tail, test_files, test_shards, None)
        return Splits(encoding, Split(source, reading), evaluated[0], scan, evaluated[1], *tested)

    def _open_scored(
        self,
        files: list[Location],
        shards: list[Shard],
        max_rows: int | None,
        encoding: Encoding,
        trained_on: Detected,
    ) -> tuple[Split, Scan]:
        if shards:
            scan = scan_of_shards(shards, max_rows)
            encoding = _reading_for_eval(shards[0].manifest, encoding)
        else:
            # Ids beyond their tables are left out and counted here, so they are not bad rows.
            settings = replace(read_settings(self.data, self.features), format=None, id_limits=None)
            settings = replace(settings, columns=replace(settings.columns, may_lack_weight=True))
            like = replace(trained_on, encoded=encoding.encoded)
            scan = self._scan(files, settings, max_rows, like)
        encoding = for_bags(encoding, scan.statistics.bag_sizes, scan.files[0].file)
        return Split(first_rows(scan.source(), max_rows), encoding), scan

    def _find_eval(self, key: str, shards: list[Shard]) -> tuple[list[Location], list[Shard]]:
        """`data.eval`, or else the evaluation split of a prepared folder."""
        if self.data.eval is not None:
            return find_input(self.data.eval, "data.eval", ["eval"])
        if shards and self.data.eval_rows is None:
            own = [
                s for s in find_input(self.data.train or (), key, ["eval"])[1] if s not in shards
            ]
            return [shard.file for shard in own], own
        return [], []

    def _scan(
        self,
        files: list[Location],
        settings: ReadSettings,
        max_rows: int | None,
        like: Detected | None = None,
    ) -> Scan:
        data, features = self.data, self.features
        needs_counts = (
            features.vocab_sizes == "auto" or features.min_count or data.negative_sample_rate < 1
        )
        cache, progress = cache_location(data.cache_dir), scan_progress(self.status)
        return scan_files(
            files, settings, cache, max_rows, like, progress, headers_only=not needs_counts
        )

    def _hold_out(self, source: Source, has_eval_files: bool) -> tuple[Source, Source | None]:
        data = self.data
        if has_eval_files or not (data.eval_rows or data.eval_fraction):
            return source, None
        # The fraction is of all rows, the test rows among them.
        total = source.rows / (1 if data.test else 1 - data.test_fraction)
        count = data.eval_rows or round(total * data.eval_fraction)
        kept, tail = self._cut(source, count, "eval_rows" if data.eval_rows else "eval_fraction")
        return kept, first_rows(tail, data.max_eval_rows)

    def _hold_out_test(self, source: Source) -> tuple[Source, Source | None]:
        if self.data.test is not None or not self.data.test_fraction:
            return source, None
        return self._cut(source, round(source.rows * self.data.test_fraction), "test_fraction")

    def _cut(self, source: Source, count: int, key: str) -> tuple[Source, Source]:
        kept = source.rows - max(1, count)
        if kept < 1:
            raise ConfigError(
                f"data.{key}={getattr(self.data, key)} of {source.rows} rows leaves none to train "
                f"on. Lower it, or give data.{key.partition('_')[0]}."
            )
        return first_rows(source, kept), Sliced(source, kept, source.rows - kept)

    def _choose_encoding(self, scan: Scan, source: Source, run: RunTasks) -> Encoding:
        if self.inherited:
            return _for_inherited(self.inherited, scan)
        vocabulary = None
        if self.features.min_count:
            self.status("Counting tokens")
            cache = cache_location(self.data.cache_dir)
            vocabulary = build_vocabulary(source, scan.statistics, self.features, cache, run)
        encoding = choose_encoding(
            self.features, scan.statistics, scan.detected.encoded, vocabulary
        )
        columns = scan.detected.columns
        bags = {columns.names[at] for at in columns.sparse}
        specs = read_settings(self.data, self.features).schema or ()
        may_vary = len(bags) == self.features.num_sparse and any(
            spec.count is None and spec.name in bags for spec in specs
        )
        return (
            replace(encoding, bag_sizes=None)
            if may_vary and not self.features.multi_hot_sizes
            else encoding
        )


def _refuse_column_keys(data: DataConfig, manifest: Manifest) -> None:
    for name in ("label_column", "weight_column", "dense_columns", "sparse_columns", "schema"):
        if getattr(data, name) is not None:
            raise ConfigError(
                f"data.{name} is set, but the columns of {manifest.root} were chosen when it was "
                "prepared. Leave the key out, or give it to prepare."
            )


def _reading_for_eval(manifest: Manifest, encoding: Encoding) -> Encoding:
    refuse_differences(manifest.differences_from(encoding), manifest, "the training data")
    return manifest.reading(encoding)


def _for_inherited(encoding: Encoding, scan: Scan) -> Encoding:
    detected = scan.detected
    stored = (1,) * len(encoding.vocab_sizes) if encoding.expansion else encoding.bag_sizes
    if (
        detected.encoded != encoding.encoded
        or scan.statistics.dense_min.size != encoding.num_dense
        or scan.statistics.token_max.size != len(encoding.vocab_sizes)
        or stored not in (None, scan.statistics.bag_sizes)
    ):
        kind = "encoded ids" if encoding.encoded else "raw tokens"
        raise ConfigError(
            f"init_from: that run read {encoding.num_dense} dense and {len(encoding.vocab_sizes)} "
            f"sparse features, as {kind} in bags of {list(stored) if stored else 'any length'}, "
            f"and {scan.files[0].file} is otherwise. Give data of the same kind."
        )
    return encoding


def for_bags(encoding: Encoding, stored: tuple[int, ...] | None, source: object) -> Encoding:
    """The training encoding, for rows with bags of these sizes; None if they vary."""
    if stored == encoding.bag_sizes:
        return replace(encoding, expansion=None)
    if not encoding.expansion:
        return replace(encoding, bag_sizes=None)
    if stored != (1,) * len(encoding.vocab_sizes):
        raise DataError(f"{source} is not one-hot, as the training data is.")
    return encoding
