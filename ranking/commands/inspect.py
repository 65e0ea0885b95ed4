"""Says what a data set is and whether it is sound."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ranking.console.terminal import Terminal, open_terminal
from ranking.core.config.settings import InspectConfig
from ranking.core.errors import ConfigError
from ranking.core.system.outputs import Output, json_with
from ranking.core.system.storage import Location
from ranking.data.prepared.reading import find_input
from ranking.data.scan.findings import describe_scan, scan_report
from ranking.data.scan.scan import cache_location, scan_files
from ranking.data.scan.schema import is_unedited_schema, schema_of
from ranking.data.splits.raw_files import read_settings, scan_progress

_KEYS = ("format", "rows", "clicks", "files", "dense", "sparse", "warnings", "skipped")
_MOST_FILES = 30
_MOST_FAULTS = 10


def inspect(config: InspectConfig) -> dict[str, Any]:
    data = config.data
    if data.format == "synthetic":
        raise ConfigError("inspect reads files, not data=synthetic. Give input=PATH.")
    files, shards = find_input(data.train or (), "input", ["train", "eval"])
    facts_file, schema_file = _outputs(config, files)

    settings = (
        shards[0].manifest.read_settings() if shards else read_settings(data, config.features)
    )
    settings = replace(settings, needs_label=False, skip_bad_rows=data.on_bad_rows == "skip")
    with open_terminal() as terminal:
        cache, progress = cache_location(data.cache_dir), scan_progress(terminal.status)
        scan = scan_files(files, settings, cache, data.max_rows, on_file=progress)
        report = scan_report(scan) | {"encoding": shards[0].manifest.encoding if shards else None}
        terminal.say(f"{describe_scan(scan)}, prepared" if shards else describe_scan(scan))
        _show(report, terminal)
    schema = schema_of(scan, cache) if schema_file else ""
    if facts_file:
        facts_file.write_json(report)
    if schema_file:
        schema_file.write(schema)
    return report


def _outputs(
    config: InspectConfig, files: Sequence[Location]
) -> tuple[Output | None, Output | None]:
    """The files for the facts and for the schema. Neither may be an input, or the other."""
    taken = list(files)
    if config.data.schema:
        taken.append(Location.of(config.data.schema))
    facts_file = schema_file = None
    if config.output:
        facts_file = Output.file("output", config.output, json_with(_KEYS), taken)
        taken.append(facts_file.location)
    if config.schema_output:
        schema_file = Output.file("schema_output", config.schema_output, is_unedited_schema, taken)
    return facts_file, schema_file


def _show(report: dict[str, Any], terminal: Terminal) -> None:
    def shown(value: float | None, form: str) -> str:
        return "" if value is None else format(value, form)

    files = report["files"]
    terminal.table(
        ("file", "rows", "clicks", "click rate"),
        (
            (f["path"], f"{f['rows']:,}", shown(f["clicks"], ","), shown(f["click_rate"], ".2%"))
            for f in files[:_MOST_FILES]
        ),
    )
    if len(files) > _MOST_FILES:
        terminal.say(f"and {len(files) - _MOST_FILES:,} more; output=F.json lists them all")
    terminal.table(
        ("dense", "missing", "min", "max"),
        (
            (f["name"], f"{f['missing_share']:.1%}", shown(f["min"], ".7g"), shown(f["max"], ".7g"))
            for f in report["dense"]
        ),
    )
    largest_id = "largest id" if report["encoded"] else ""
    terminal.table(
        ("sparse", "missing", "distinct (±2%)", largest_id, "bag size"),
        (
            (
                f["name"],
                f"{f['missing_share']:.1%}",
                f"{f['cardinality']:,}",
                shown(f["max_id"], ","),
                " to ".join(map(str, sorted(set(f["bag_sizes"])))),
            )
            for f in report["sparse"]
        ),
    )
    terminal.say("")
    for fault in report["skipped"][:_MOST_FAULTS]:
        terminal.say(f"skipped {fault}")
    for warning in report["warnings"]:
        terminal.warn(warning)
    if not report["warnings"]:
        terminal.say("Nothing looks wrong.")
