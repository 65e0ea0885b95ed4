"""Scans the raw files of a run as its config asks, and settles their encoding."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from ranking.core.config.settings import DataConfig, FeaturesConfig
from ranking.core.features import per_feature
from ranking.core.system.storage import Location
from ranking.data.encoding.choice import choose_encoding, origin_of
from ranking.data.encoding.encoding import Encoding
from ranking.data.encoding.later_rows import check_files, rule_for, scan_for
from ranking.data.encoding.token_counts import build_vocabulary
from ranking.data.formats.columns.roles import ColumnChoice, Columns
from ranking.data.formats.reader import ReadSettings
from ranking.data.formats.tfrecord.schema import load_schema
from ranking.data.rows import Source
from ranking.data.scan.scan import Scan, cache_location, scan_files
from ranking.data.splits import older_rule
from ranking.data.splits.inherited import Inherited, for_new_files, unlike_inherited, with_names
from ranking.data.tasks import RunTasks

Status = Callable[[str], None]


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
class RawFiles:
    data: DataConfig
    features: FeaturesConfig
    status: Status
    inherited: Inherited

    @property
    def cache(self) -> Location:
        return cache_location(self.data.cache_dir)

    @property
    def _headers_only(self) -> bool:
        features = self.features
        needs_counts = features.vocab_sizes == "auto" or features.min_count
        return not (needs_counts or self.data.negative_sample_rate < 1)

    def _inherit_feature_counts(self) -> None:
        if encoding := self.inherited.encoding:
            features = self.features
            if features.num_dense == FeaturesConfig.num_dense:
                features = replace(features, num_dense=encoding.num_dense)
            if features.num_sparse == FeaturesConfig.num_sparse:
                features = replace(features, num_sparse=len(encoding.vocab_sizes))
            self.features = features

    def scan_training(self, files: list[Location]) -> Scan:
        self._inherit_feature_counts()
        settings, inherited = read_settings(self.data, self.features), self.inherited
        rest = self.cache, self.data.max_rows, scan_progress(self.status)
        encoding = inherited.encoding
        if encoding is None:
            encoded = inherited.encoded if settings.encoded is None else settings.encoded
            settings = replace(settings, encoded=encoded, rule=inherited.rule)
            scan_by = partial(scan_files, files, headers_only=self._headers_only)
            scan = scan_by(settings, *rest)
            # The first file may show that the numbers in later ones are the values of hex tokens.
            rule = rule_for(inherited.rule, origin_of(scan).looks, self.data.encoded is False)
            has_numbers = any(file.index.looks.many_number_features for file in scan.files)
            is_again = rule == "hex_values" and has_numbers
            return scan_by(replace(settings, rule=rule), *rest) if is_again else scan
        counts = self.features.num_dense, self.features.num_sparse
        is_contradicted = settings.encoded not in (None, encoding.encoded)
        if is_contradicted or counts != (encoding.num_dense, len(encoding.vocab_sizes)):
            raise unlike_inherited(encoding, files[0])
        # Rows have weights only where this run asks for them.
        if columns := encoding.origin.columns:
            origin = replace(encoding.origin, columns=replace(columns, weight=None))
            encoding = replace(encoding, origin=origin)
        scan = scan_for(encoding, files, settings, *rest, self._headers_only)
        if inherited.weights:
            met = older_rule.met_by_checkpoint(inherited.weights, encoding)
            older_rule.check_scan(encoding, scan, met)
        return scan

    def scan_scored(
        self, files: list[Location], most: int | None, encoding: Encoding, are_keys_for_them: bool
    ) -> Scan:
        """The column keys describe the training files, unless those are prepared."""
        settings = read_settings(self.data, self.features)
        choice = settings.columns if are_keys_for_them else settings.columns.without_keys()
        # Ids beyond their tables are left out and counted here, so they are not bad rows.
        settings = replace(
            settings, columns=replace(choice, may_lack=("weight",)), format=None, id_limits=None
        )
        progress = scan_progress(self.status)
        return scan_for(encoding, files, settings, self.cache, most, progress, self._headers_only)

    def choose_encoding(self, scan: Scan, source: Source, run: RunTasks) -> Encoding:
        if self.inherited.encoding:
            return for_new_files(self.inherited.encoding, scan)
        features, rule, vocabulary = self.features, self.inherited.rule, None
        if rule == "v1" and all(file.reader.detected.format == "tsv" for file in scan.files):
            rule = "v1_text"
        if features.min_count:
            self.status("Counting tokens")
            vocabulary = build_vocabulary(source, scan.statistics, features, self.cache, run)
        encoding = choose_encoding(
            features, scan.statistics, scan.detected.encoded, vocabulary, rule
        )
        columns = with_names(scan.detected.columns, self.inherited.columns)
        encoding = replace(encoding, origin=replace(origin_of(scan), columns=columns))
        if rule == "plain":  # the later files must be like the first
            check_files(encoding, scan, is_vouched=self.data.encoded is False)
        return self._with_schemas_bags(encoding, scan.detected.columns)

    def _with_schemas_bags(self, encoding: Encoding, columns: Columns) -> Encoding:
        """A feature to which the schema gives no size is a bag, whatever the rows have shown."""
        specs = read_settings(self.data, self.features).schema or ()
        unsized = {spec.name for spec in specs if spec.count is None}
        bags = {at for at, name in enumerate(columns.names_of(columns.sparse)) if name in unsized}
        is_one_list = len(columns.sparse) < self.features.num_sparse
        if not bags or is_one_list or self.features.multi_hot_sizes:
            return encoding
        seen = encoding.bag_features
        features = None if seen is None else tuple(sorted({*seen, *bags}))
        return replace(encoding, bag_sizes=None, bag_features=features)
