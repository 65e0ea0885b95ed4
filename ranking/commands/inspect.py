"""Says what a data set is and whether it is sound."""

import shlex
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ranking.console.terminal import Terminal, open_terminal
from ranking.core.config.overrides import as_overrides
from ranking.core.config.settings import DataConfig, FeaturesConfig, InspectConfig
from ranking.core.config.typed import differences, plain
from ranking.core.errors import ConfigError
from ranking.core.system.outputs import Output, json_with
from ranking.core.system.storage import Location
from ranking.data.prepared.reading import find_input
from ranking.data.scan.findings import describe_scan, scan_report
from ranking.data.scan.scan import Scan, cache_location, scan_files
from ranking.data.scan.schema import is_unedited_schema, schema_of
from ranking.data.splits.file_columns import with_file_columns
from ranking.data.splits.guessed_keys import guessed_keys
from ranking.data.splits.raw_files import read_settings, scan_progress

_KEYS = ("format", "rows", "clicks", "files", "dense", "sparse", "warnings", "skipped")
_MOST_FILES = 30
_MOST_FAULTS = 10


def inspect(config: InspectConfig) -> dict[str, Any]:
    data = config.data
    if data.format == "synthetic":
        raise ConfigError("inspect reads files, not data=synthetic. Give input=PATH.")
    splits = ["train", "eval", "test"]
    files, shards = find_input(data.train or (), "input", splits, data.cache_dir)
    facts_file, schema_file = _outputs(config, files)

    with open_terminal() as terminal:
        guessed = {} if shards else guessed_keys(data, config.features, files)
        data = replace(data, **guessed)
        if guessed:
            keys = as_overrides({f"data.{key}": plain(value) for key, value in guessed.items()})
            terminal.say(f"Its columns are not Criteo's. Guessing: {shlex.join(keys)}")
        if shards:
            settings = shards[0].manifest.read_settings()
        else:
            settings = read_settings(*with_file_columns(data, config.features, files))
        settings = replace(settings, needs_label=False, skip_bad_rows=data.on_bad_rows == "skip")
        cache, progress = cache_location(data.cache_dir), scan_progress(terminal.status)
        scan = scan_files(files, settings, cache, data.max_rows, on_file=progress)
        report = scan_report(scan) | {
            "encoding": shards[0].manifest.encoding if shards else None,
            "overrides": _training_overrides(data, config.features, scan),
        }
        terminal.say(f"{describe_scan(scan)}, prepared" if shards else describe_scan(scan))
        _show(report, terminal)
        if guessed:
            terminal.say("The roles are a guess: check the label, and that no feature follows it.")
    schema = schema_of(scan, cache) if schema_file else ""
    if facts_file:
        facts_file.write_json(report)
    if schema_file:
        schema_file.write(schema)
    return report


def _training_overrides(data: DataConfig, features: FeaturesConfig, scan: Scan) -> list[str] | None:
    """None without a label."""
    if scan.detected.columns.label is None:
        return None
    formats = {file.reader.detected.format for file in scan.files}
    settings = {"data": formats.pop() if len(formats) == 1 else "auto"}
    changes = differences({"data": plain(DataConfig())}, {"data": plain(data)})
    settings |= {key: now for key, _, now in changes if key not in ("data.format", "data.max_rows")}
    named = {"num_dense": data.dense_columns, "num_sparse": data.sparse_columns}
    implied = {key: len(columns) for key, columns in named.items() if isinstance(columns, tuple)}
    for key, value in plain(features).items():
        if features.is_set(key) and value != implied.get(key):
            settings[f"features.{key}"] = value
    return as_overrides(settings)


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
    if report["overrides"]:
        terminal.say(f"To train on it: ranking train {shlex.join(report['overrides'])}")
    else:
        terminal.say("To train on it, name its label in data.label_column.")
