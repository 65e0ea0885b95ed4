"""Reads rows for an encoding that training has settled: evaluation, test and scored rows alike."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from ranking.core.system.storage import Location
from ranking.data.encoding.encoding import Encoding
from ranking.data.encoding.same_kind import check_files
from ranking.data.encoding.seen_ids import SeenIds
from ranking.data.encoding.token_rule import rule_for_new_rows
from ranking.data.formats.reader import ReadSettings
from ranking.data.scan.scan import Scan, scan_files
from ranking.data.tasks import Cluster


def settings_as_trained(encoding: Encoding, asked: ReadSettings) -> ReadSettings:
    """`asked.encoded` is None, unless the user has vouched for these rows."""
    return replace(
        asked,
        columns=replace(asked.columns, trained=encoding.origin.columns),
        encoded=encoding.encoded,
        rule=rule_for_new_rows(encoding.rule, encoding.origin.profile, asked.encoded is False),
        bag_features=encoding.bag_features or (),
    )


def scan_as_trained(
    encoding: Encoding,
    files: Sequence[Location],
    asked: ReadSettings,
    cache: Location,
    max_rows: int | None,
    on_file: Callable[[int, int], None],
    *,
    seen_ids: SeenIds | None,
    headers_only: bool = True,
    cluster: Cluster | None = None,
) -> Scan:
    """Refuses files of another kind than those of training."""
    settings = settings_as_trained(encoding, asked)
    scan = scan_files(
        files, settings, cache, max_rows, on_file, headers_only=headers_only, cluster=cluster
    )
    check_files(encoding, scan, seen_ids, is_vouched=asked.encoded is not None)
    return scan
