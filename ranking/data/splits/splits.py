"""From the config to the training and evaluation rows."""

from dataclasses import dataclass, replace

from ranking.core.checkpoint.files import Checkpoint
from ranking.core.config.settings import Config, DataConfig, PrepareConfig
from ranking.core.errors import ConfigError
from ranking.core.system.storage import Location
from ranking.data.encoding.encoding import Encoding
from ranking.data.encoding.later_rows import for_looks
from ranking.data.loading.steps import Split
from ranking.data.prepared.manifest import Manifest
from ranking.data.prepared.reading import (
    Shard,
    find_input,
    refuse_differences,
    scan_of_shards,
    stored_encoding,
)
from ranking.data.rows import Source
from ranking.data.scan.scan import Scan, cache_location
from ranking.data.splits import older_rule
from ranking.data.splits.inherited import Inherited
from ranking.data.splits.raw_files import RawFiles, Status
from ranking.data.splits.synthetic import synthetic_splits
from ranking.data.tasks import RunTasks, tasks_in_threads
from ranking.data.views import DownSampled, Sliced, first_rows


@dataclass(frozen=True)
class Splits:
    encoding: Encoding  # from raw rows; the splits' own differ where the data was prepared
    train: Split
    eval: Split | None
    train_scan: Scan | None = None
    eval_scan: Scan | None = None
    test: Split | None = None
    test_scan: Scan | None = None
    kept_rows: int = 0  # of the training files, before those that are held out
    is_prepared: bool = False
    initial_weights: Checkpoint | None = None

    @property
    def scans(self) -> dict[str, Scan]:
        """Of the splits that have files of their own."""
        scans = {"train": self.train_scan, "eval": self.eval_scan, "test": self.test_scan}
        return {name: scan for name, scan in scans.items() if scan}

    def faults(self) -> list[str]:
        return [fault for scan in self.scans.values() for fault in scan.faults()]

    @property
    def files(self) -> list[Location]:
        return [indexed.file for scan in self.scans.values() for indexed in scan.files]

    def check_unchanged(self) -> None:
        for scan in self.scans.values():
            scan.stamps.check()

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
    inherited: Inherited | None = None,
) -> Splits:
    """`run` is used only to count tokens for a vocabulary."""
    data = config.data
    inherited = inherited or (Inherited.by(config) if isinstance(config, Config) else Inherited())
    if data.format == "synthetic":
        train, held_out, test = synthetic_splits(data, config.features, inherited.rule)
        splits = Splits(train.encoding, train, held_out, test=test)
    else:
        key = "data.train" if isinstance(config, Config) else "input"
        splits = _FileOpener(data, RawFiles(data, config.features, status, inherited)).open(
            key, run
        )
    source = splits.train.source
    if data.negative_sample_rate < 1:
        source = DownSampled(source, data.negative_sample_rate, config.seed)
        if not source.rows:
            raise ConfigError("data.negative_sample_rate leaves no training row. Raise it.")
    train = Split(source, splits.train.encoding, data.class_weights)
    return replace(splits, train=train, initial_weights=inherited.weights)


@dataclass
class _FileOpener:
    data: DataConfig
    raw: RawFiles

    def open(self, key: str, run: RunTasks) -> Splits:
        data, raw = self.data, self.raw
        files, shards = find_input(data.train or (), key, ["train"])
        eval_files, eval_shards = self._find_eval(key, shards)
        test_files, test_shards = (
            ([], []) if data.test is None else find_input(data.test, "data.test", ["eval"])
        )
        if shards:
            manifest = shards[0].manifest
            if len(eval_files + test_files) == len(eval_shards + test_shards):
                _refuse_column_keys(data, manifest)
            encoding = stored_encoding(manifest, raw.features)
            raw.features = replace(
                raw.features, num_dense=encoding.num_dense, num_sparse=len(encoding.vocab_sizes)
            )
            scan = scan_of_shards(shards, raw.cache, data.max_rows)
        else:
            scan = raw.scan_training(files)

        source, test_tail = self._hold_out_test(first_rows(scan.source(), data.max_rows))
        source, eval_tail = self._hold_out(source, bool(eval_files))
        if not shards:
            encoding = raw.choose_encoding(scan, source, run)
        train = Split(source, manifest.reading(encoding) if shards else _for_files(encoding, scan))

        def held_out(
            tail: Source | None, files: list[Location], own: list[Shard], most: int | None
        ) -> tuple[Split | None, Scan | None]:
            if not files:
                return Split(tail, train.encoding) if tail else None, None
            if own:
                found = scan_of_shards(own, raw.cache, most)
                return split_of(found, _reading_for_eval(own[0].manifest, encoding), most), found
            found = raw.scan_scored(files, most, encoding, are_keys_for_them=bool(shards))
            older_rule.check_scan(encoding, found, older_rule.met_by_split(train))
            return split_of(found, encoding, most), found

        evaluated = held_out(eval_tail, eval_files, eval_shards, data.max_eval_rows)
        tested = held_out(test_tail, test_files, test_shards, None)
        return Splits(
            encoding, train, evaluated[0], scan, evaluated[1], *tested, source.rows, bool(shards)
        )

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


def _for_files(encoding: Encoding, scan: Scan) -> Encoding:
    looks = (file.index.looks for file in scan.files if file.rows)
    return for_looks(encoding, looks, f"{scan.files[0].file}, with the files after it,")


def split_of(scan: Scan, encoding: Encoding, max_rows: int | None) -> Split:
    """Of rows to score, whose bags need not have the sizes that those of training had."""
    statistics, encoding = scan.statistics, _for_files(encoding, scan)
    encoding = encoding.for_bags(statistics.bag_min, statistics.bag_max, scan.files[0].file)
    return Split(first_rows(scan.source(), max_rows), encoding)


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
