"""Scans the raw files of a run as its config asks, and settles their encoding."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace

from ranking.core.config.settings import DataConfig, FeaturesConfig
from ranking.core.features import per_feature
from ranking.core.system.storage import Location
from ranking.data.encoding.as_trained import scan_as_trained
from ranking.data.encoding.choice import choose_encoding
from ranking.data.encoding.encoding import Encoding
from ranking.data.encoding.growth import grown, takes_ids_as_rows
from ranking.data.encoding.numbering import for_numbering
from ranking.data.encoding.origin import Origin
from ranking.data.encoding.same_kind import check_files
from ranking.data.encoding.seen_ids import SeenIds
from ranking.data.encoding.token_counts import build_vocabulary
from ranking.data.encoding.token_rule import rule_for_new_rows, rule_to_store
from ranking.data.formats.cells import TokenRule
from ranking.data.formats.columns.roles import ColumnChoice, Columns
from ranking.data.formats.columns.spelling import Spelling
from ranking.data.formats.reader import ReadSettings
from ranking.data.formats.tfrecord.schema import load_schema
from ranking.data.scan.scan import Scan, cache_location, scan_files
from ranking.data.scan.statistics import Statistics
from ranking.data.splits.drawn import training_statistics
from ranking.data.splits.earlier_run import EarlierRun, mismatch_error, with_names
from ranking.data.splits.hold_out import Parts
from ranking.data.tasks import Cluster

Status = Callable[[str], None]


def read_settings(data: DataConfig, features: FeaturesConfig) -> ReadSettings:
    """A `rest` that `with_file_columns` has not settled stands for the columns of training."""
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
            None if data.sparse_columns == "rest" else data.sparse_columns,
            spelling=Spelling.of(data),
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


@dataclass(frozen=True)
class RawFiles:
    data: DataConfig
    features: FeaturesConfig
    status: Status
    cluster: Cluster | None = None

    def scan_anew(self, files: list[Location], earlier: EarlierRun) -> Scan:
        """Of training files, from which `choose_encoding` is to settle the encoding."""
        asked, progress = self._settings, scan_progress(self.status)
        encoded = earlier.encoded if asked.encoded is None else asked.encoded

        def scan_by(rule: TokenRule) -> Scan:
            settings, most = replace(asked, encoded=encoded, rule=rule), self.data.max_rows
            return scan_files(
                files,
                settings,
                self._cache,
                most,
                progress,
                headers_only=self._headers_only,
                cluster=self.cluster,
            )

        scan = scan_by(earlier.rule)
        # The first file may show that the numbers in later ones are the values of hex tokens.
        rule = rule_for_new_rows(earlier.rule, scan.profiles[0], self.data.encoded is False)
        has_numbers = any(profile.many_number_features for profile in scan.profiles)
        return scan_by(rule) if rule == "hex_values" and has_numbers else scan

    def choose_encoding(self, scan: Scan, parts: Parts, earlier: EarlierRun) -> Encoding:
        features, vocabulary = self.features, None
        source, statistics = parts.train, self._statistics(scan, parts)
        rule = rule_to_store(earlier.rule, (file.reader.detected.format for file in scan.files))
        if scan.detected.encoded and not earlier.keeps_ids:
            features = for_numbering(features, statistics, source)
        if features.min_count:
            self.status("Counting tokens")
            vocabulary = build_vocabulary(source, statistics, features, self._cache, self.cluster)
        encoding = choose_encoding(features, statistics, scan.detected.encoded, vocabulary, rule)
        columns = with_names(scan.detected.columns, earlier.columns)
        encoding = replace(encoding, origin=replace(Origin.of(scan), columns=columns))
        if rule == "plain":  # the later files must be like the first
            check_files(encoding, scan, None, is_vouched=self.data.encoded is False)
        return self._with_schemas_bags(encoding, scan.detected.columns)

    def grow_encoding(self, reading: Encoding, scan: Scan, parts: Parts) -> Encoding:
        """An earlier run's, as it reads these files, with rows for what is new in them."""
        statistics = self._statistics(scan, parts)
        if reading.vocabulary and self.features.min_count:
            self.status("Counting tokens")
        return grown(reading, parts.train, statistics, self.features, self._cache, self.cluster)

    def scan_for_encoding(
        self, files: list[Location], encoding: Encoding, earlier: EarlierRun
    ) -> Scan:
        """Of training files, to be read with the encoding of an earlier run."""
        counts = self.features.num_dense, self.features.num_sparse
        is_contradicted = self._settings.encoded not in (None, encoding.encoded)
        if is_contradicted or counts != (encoding.num_dense, encoding.num_sparse):
            raise mismatch_error(encoding, files[0], earlier.key)
        # Rows have weights only where this run asks for them.
        if columns := encoding.origin.columns:
            origin = replace(encoding.origin, columns=replace(columns, weight=None))
            encoding = replace(encoding, origin=origin)
        seen_ids = SeenIds.in_checkpoint(encoding, earlier.weights) if earlier.weights else None
        settings = self._settings
        if earlier.may_grow and encoding.expansion and takes_ids_as_rows(encoding):
            settings = replace(settings, id_limits=encoding.vocab_sizes)  # as they cannot grow
        return self._scan_as_trained(encoding, files, settings, self.data.max_rows, seen_ids)

    def scan_held_out(
        self,
        files: list[Location],
        max_rows: int | None,
        encoding: Encoding,
        seen_ids: SeenIds,
        are_keys_for_them: bool,
    ) -> Scan:
        """The column keys describe the training files, unless those are prepared."""
        settings = self._settings
        choice = settings.columns if are_keys_for_them else settings.columns.without_keys()
        # Ids beyond their tables are left out and counted here, so they are not bad rows.
        settings = replace(
            settings, columns=replace(choice, may_lack=("weight",)), format=None, id_limits=None
        )
        return self._scan_as_trained(encoding, files, settings, max_rows, seen_ids)

    def _statistics(self, scan: Scan, parts: Parts) -> Statistics:
        if parts.drawn_by is None:
            return scan.statistics
        self.status("Scanning the training rows")
        whole = scan.statistics
        own = training_statistics(parts.train, parts.drawn_by, scan, self._cache, self.cluster)
        # The held-out rows of these files must fit the tables and the bags too.
        return replace(own, token_max=whole.token_max, bag_min=whole.bag_min, bag_max=whole.bag_max)

    @functools.cached_property
    def _settings(self) -> ReadSettings:
        return read_settings(self.data, self.features)

    @property
    def _cache(self) -> Location:
        return cache_location(self.data.cache_dir)

    @property
    def _headers_only(self) -> bool:
        needs_counts = self.features.vocab_sizes == "auto" or self.features.min_count
        needs_clicks = self.data.negative_sample_rate < 1 or self.data.split != "tail"
        return not (needs_counts or needs_clicks)

    def _scan_as_trained(
        self,
        encoding: Encoding,
        files: list[Location],
        asked: ReadSettings,
        max_rows: int | None,
        seen_ids: SeenIds | None,
    ) -> Scan:
        return scan_as_trained(
            encoding,
            files,
            asked,
            self._cache,
            max_rows,
            scan_progress(self.status),
            seen_ids=seen_ids,
            headers_only=self._headers_only,
            cluster=self.cluster,
        )

    def _with_schemas_bags(self, encoding: Encoding, columns: Columns) -> Encoding:
        """A feature to which the schema gives no size is a bag, whatever the rows have shown."""
        specs = self._settings.schema or ()
        unsized = {spec.name for spec in specs if spec.count is None}
        bags = {at for at, name in enumerate(columns.names_of(columns.sparse)) if name in unsized}
        is_one_list = len(columns.sparse) < self.features.num_sparse
        if not bags or is_one_list or self.features.multi_hot_sizes:
            return encoding
        seen = encoding.bag_features
        features = None if seen is None else tuple(sorted({*seen, *bags}))
        return replace(encoding, bag_sizes=None, bag_features=features)
