"""From the config to the training and evaluation rows."""

from dataclasses import dataclass, replace

from ranking.core.checkpoint.files import Checkpoint
from ranking.core.config.settings import Config, DataConfig, FeaturesConfig, PrepareConfig
from ranking.core.errors import ConfigError
from ranking.core.system.storage import Location
from ranking.data.encoding.encoding import Encoding
from ranking.data.encoding.seen_ids import SeenIds
from ranking.data.encoding.token_rule import with_hex_reading
from ranking.data.loading.split import Split
from ranking.data.prepared.manifest import Manifest
from ranking.data.prepared.reading import (
    Input,
    Shard,
    find_input,
    refuse_differences,
    scan_of_shards,
    stored_encoding,
)
from ranking.data.scan.paths import PathsLike
from ranking.data.scan.scan import Scan, cache_location
from ranking.data.sources import DownSampled, Sliced, first_rows
from ranking.data.splits.earlier_run import EarlierRun, for_new_files
from ranking.data.splits.file_columns import with_file_columns
from ranking.data.splits.hold_out import Parts, hold_out
from ranking.data.splits.own_test_files import explaining_name, has_labels
from ranking.data.splits.raw_files import RawFiles, Status, read_settings
from ranking.data.splits.split_keys import check_something_is_drawn, for_shards
from ranking.data.splits.synthetic import synthetic_splits
from ranking.data.tasks import Cluster


@dataclass(frozen=True)
class Splits:
    encoding: Encoding  # from raw rows; the splits' own differ where the data was prepared
    train: Split
    eval: Split | None
    train_scan: Scan | None = None
    eval_scan: Scan | None = None
    test: Split | None = None
    test_scan: Scan | None = None
    kept_rows: int = 0  # of the training files, up to the last that may be trained on
    drawn_by: str | None = None  # the rule and sizes, where the held-out rows are not the last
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
            scan.snapshot.check_unchanged()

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
    cluster: Cluster | None = None,
    earlier: EarlierRun | None = None,
) -> Splits:
    """`cluster` scans, and counts tokens for a vocabulary, where that is much work."""
    data = config.data
    if earlier is None:
        earlier = EarlierRun.of(config) if isinstance(config, Config) else EarlierRun()
    if data.format == "synthetic":
        train, held_out, test = synthetic_splits(data, config.features, earlier.rule)
        splits = Splits(train.encoding, train, held_out, test=test)
    else:
        opener = _FileOpener(data, config.features, earlier, status, cluster)
        splits = opener.open("data.train" if isinstance(config, Config) else "input")
    if data.test_from_eval:
        test, held_out = cut_off_test(splits.eval, data.test_from_eval)
        splits = replace(splits, test=test, eval=held_out)
    source = splits.train.source
    if data.negative_sample_rate < 1:
        source = DownSampled(source, data.negative_sample_rate, config.seed)
        if not source.rows:
            raise ConfigError("data.negative_sample_rate leaves no training row. Raise it.")
    train = Split(source, splits.train.encoding, data.class_weights)
    return replace(splits, train=train, initial_weights=earlier.weights)


def cut_off_test(whole: Split | None, share: float) -> tuple[Split, Split]:
    rows = whole.source.rows if whole else 0
    if whole is None or not 0 < (first := round(rows * share)) < rows:
        raise ConfigError(
            f"data.test_from_eval={share} cannot cut {rows} evaluation rows in two. "
            "Give more of them, or set data.test_from_eval=0."
        )
    test, rest = Sliced(whole.source, 0, first), Sliced(whole.source, first, rows - first)
    return replace(whole, source=test), replace(whole, source=rest)


@dataclass(frozen=True)
class _FileOpener:
    data: DataConfig
    features: FeaturesConfig
    earlier: EarlierRun
    status: Status
    cluster: Cluster | None

    def open(self, key: str) -> Splits:
        data = self.data
        if any(suffix in str(data.train) for suffix in (".tar.", ".tgz")):
            self.status("Listing the archive")  # which the first time takes a pass through it
        given = Input.find(data.train or (), key, data.cache_dir)
        files, shards = given.for_training(self.earlier.training_files)
        eval_files, eval_shards = self._named(data.eval, "eval")
        test_files, test_shards = self._named(data.test, "test")
        if shards:
            data = for_shards(data, shards[0].manifest)
        is_training = key == "data.train"
        # To prepare, no fraction is the default. To train, it asks for no evaluation.
        wants_eval = bool(shards or data.eval_fraction or not is_training)
        if wants_eval and data.eval is None and data.eval_rows is None:
            eval_files, eval_shards = given.held_out("eval", but=files + test_files)
        check_something_is_drawn(data, eval_files)
        if shards:
            if len(eval_files + test_files) == len(eval_shards + test_shards):
                _refuse_column_keys(data, shards[0].manifest)
            splits = self._from_shards(shards, data, bool(eval_files))
        else:
            splits = self._from_raw_files(files, bool(eval_files))
        if eval_files:
            opener = self._reading("data.eval") if data.eval else self
            split, scan = opener._open_held_out(splits, eval_files, eval_shards, data.max_eval_rows)
            splits = replace(splits, eval=split, eval_scan=scan)
        if test_files:
            opener = self._reading("data.test")
            split, scan = opener._open_held_out(splits, test_files, test_shards, None)
            splits = replace(splits, test=split, test_scan=scan)
        elif is_training and not (data.test_fraction or data.test_from_eval or splits.test):
            splits = self._with_own_test(splits, *given.held_out("test", files + eval_files))
        return splits

    def _reading(self, key: str) -> "_FileOpener":
        return replace(self, cluster=self.cluster and self.cluster.reading(key))

    def _named(self, paths: PathsLike | None, split: str) -> tuple[list[Location], list[Shard]]:
        if paths is None:
            return [], []
        return find_input(paths, f"data.{split}", [split], self.data.cache_dir)

    def _with_own_test(self, splits: Splits, files: list[Location], shards: list[Shard]) -> Splits:
        """No key asked for these rows, so a short trial's data.max_eval_rows bounds them too."""
        if not files:
            return splits
        if shards:  # but prepare was asked for these
            split, scan = self._open_held_out(splits, files, shards, None)
            return replace(splits, test=split, test_scan=scan)
        with explaining_name(files):
            asked = read_settings(self.data, self._counted_as(splits.encoding))
            if not has_labels(files, splits.encoding, asked):
                return splits
            split, scan = self._open_held_out(splits, files, [], self.data.max_eval_rows)
        return replace(splits, test=split, test_scan=scan)

    def _from_shards(self, shards: list[Shard], data: DataConfig, has_eval_files: bool) -> Splits:
        manifest = shards[0].manifest
        encoding = stored_encoding(manifest, self.features)
        scan = scan_of_shards(shards, cache_location(data.cache_dir), data.max_rows)
        parts = hold_out(scan, data, has_eval_files)
        splits = _of_parts(parts, scan, encoding, manifest.reading(encoding))
        return replace(splits, is_prepared=True)

    def _from_raw_files(self, files: list[Location], has_eval_files: bool) -> Splits:
        earlier = self.earlier
        features = earlier.with_feature_counts(self.features)
        raw = RawFiles(*with_file_columns(self.data, features, files), self.status, self.cluster)
        if earlier.encoding:
            scan = raw.scan_for_encoding(files, earlier.encoding, earlier)
            parts = hold_out(scan, self.data, has_eval_files)
            encoding = for_new_files(earlier.encoding, scan, earlier.key)
            if earlier.may_grow:
                encoding = raw.grow_encoding(_for_files(encoding, scan), scan, parts)
        else:
            scan = raw.scan_anew(files, earlier)
            parts = hold_out(scan, self.data, has_eval_files)
            encoding = raw.choose_encoding(scan, parts, earlier)
        return _of_parts(parts, scan, encoding, _for_files(encoding, scan))

    def _open_held_out(
        self, splits: Splits, files: list[Location], shards: list[Shard], max_rows: int | None
    ) -> tuple[Split, Scan]:
        encoding = splits.encoding
        if shards:
            manifest = shards[0].manifest
            scan = scan_of_shards(shards, cache_location(self.data.cache_dir), max_rows)
            refuse_differences(manifest.differences_from(encoding), manifest, "the training data")
            return split_of(scan, manifest.reading(encoding), max_rows), scan
        seen_ids = SeenIds.in_rows(encoding, splits.train.source, splits.train.encoding)
        raw = RawFiles(self.data, self._counted_as(encoding), self.status, self.cluster)
        scan = raw.scan_held_out(
            files, max_rows, encoding, seen_ids, are_keys_for_them=splits.is_prepared
        )
        return split_of(scan, encoding, max_rows), scan

    def _counted_as(self, encoding: Encoding) -> FeaturesConfig:
        return replace(self.features, num_dense=encoding.num_dense, num_sparse=encoding.num_sparse)


def _of_parts(parts: Parts, scan: Scan, encoding: Encoding, reading: Encoding) -> Splits:
    return Splits(
        encoding,
        train=Split(parts.train, reading),
        eval=Split(parts.eval, reading) if parts.eval else None,
        test=Split(parts.test, reading) if parts.test else None,
        train_scan=scan,
        kept_rows=scan.statistics.rows if parts.drawn_by else parts.train.rows,
        drawn_by=parts.drawn_by,
    )


def _for_files(encoding: Encoding, scan: Scan) -> Encoding:
    source = f"{scan.files[0].file}, with the files after it,"
    return with_hex_reading(encoding, scan.profiles, source)


def split_of(scan: Scan, encoding: Encoding, max_rows: int | None) -> Split:
    """Of rows to score, whose bags need not have the sizes that those of training had."""
    statistics, encoding = scan.statistics, _for_files(encoding, scan)
    encoding = encoding.for_bags(statistics.bag_min, statistics.bag_max, scan.files[0].file)
    return Split(first_rows(scan.source(), max_rows), encoding)


def _refuse_column_keys(data: DataConfig, manifest: Manifest) -> None:
    columns = ("label_column", "weight_column", "dense_columns", "sparse_columns")
    for name in (*columns, "positive_label", "bag_separator", "schema"):
        if getattr(data, name) is not None:
            raise ConfigError(
                f"data.{name} is set, but the columns of {manifest.root} were chosen when it was "
                "prepared. Leave the key out, or give it to prepare."
            )
