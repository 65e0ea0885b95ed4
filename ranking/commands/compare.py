"""Shows runs side by side."""

import os
from collections.abc import Iterator, Sequence
from typing import Any

from ranking.console.tables import format_table
from ranking.console.terminal import Terminal, open_terminal
from ranking.console.wording import caveats, one_line, setting
from ranking.core.config.typed import flatten
from ranking.core.errors import ConfigError
from ranking.core.system.outputs import Output, json_with
from ranking.core.system.storage import Location
from ranking.results.comparison import compare_runs
from ranking.results.finished_runs import open_runs
from ranking.results.group_table import table_lines
from ranking.results.groups import TESTED_METRICS
from ranking.results.table_files import TABLE_FORMATS, is_table_file

_FIGURES = {
    "eval.auc": ("AUC", ".4f"),
    "eval.log_loss": ("log loss", ".4f"),
    "eval.normalized_entropy": ("normalized entropy", ".4f"),
    "eval.calibration": ("calibration", ".3f"),
    "eval.rows": ("rows evaluated", ","),
    "test.auc": ("test AUC", ".4f"),
    "test.log_loss": ("test log loss", ".4f"),
    "parameters": ("parameters", ","),
    "train.rows": ("rows trained", ","),
    "train.examples_per_second": ("rows a second", ",.0f"),
    "train.input_wait_share": ("input wait", ".0%"),
    "seconds_to_target": ("seconds to target", ",.1f"),
}
_KEYS = ("runs", "settings", "confidence", "auc_differences")
_LINE_WIDTH = 120
_CELL_WIDTH = 32


def compare(paths: Sequence[str], output: str | None = None) -> dict[str, Any]:
    runs = [run for path in paths for run in open_runs(path)]
    if len(runs) < 2:
        raise ConfigError("compare needs two runs or more: ranking compare RUN RUN...")
    facts = compare_runs(runs)
    target = Output.file("output", output, _is_comparison) if output else None
    with open_terminal() as terminal:
        _show_table(facts, terminal)
        _show_differences(facts, terminal)
        _show_groups(facts, terminal)
        for run in facts["runs"]:
            for caveat in caveats(run["metrics"]):
                terminal.warn(f"{run['name']}: {caveat}")
    if output and target:
        if as_table := TABLE_FORMATS.get(os.path.splitext(Location.of(output).name)[1].lower()):
            target.write(as_table(facts))
        else:
            target.write_json(facts)
    return facts


def _is_comparison(file: Location) -> bool:
    return json_with(_KEYS)(file) or is_table_file(file)


def _show_table(facts: dict[str, Any], terminal: Terminal) -> None:
    lines = [["run", *(run["name"] for run in facts["runs"])]]
    metrics = [flatten(run["metrics"]) for run in facts["runs"]]
    for key, (title, form) in _FIGURES.items():
        values = [own.get(key) for own in metrics]
        if any(value is not None for value in values):
            lines.append([title, *("-" if v is None else format(v, form) for v in values)])
    if facts["settings"]:
        lines.append([""] * len(lines[0]))
    lines += [[key, *_cells(values)] for key, values in facts["settings"].items()]
    for columns in _column_groups(lines):
        heads, *rows = ([line[0], *(line[at] for at in columns)] for line in lines)
        terminal.table(heads, rows)
    if not facts["settings"]:
        terminal.say("\nNo setting differs.")


def _cells(values: Sequence[Any]) -> list[str]:
    """Of long values, such as paths and table sizes, the part where they begin to differ."""
    texts = [setting(value) for value in values]
    long = [text for text in texts if len(text) > _CELL_WIDTH]
    shared = len(os.path.commonprefix(long))  # noqa: RUF071  # of any text, by character
    return [_excerpt(text, around=shared) if text in long else text for text in texts]


def _excerpt(text: str, around: int) -> str:
    start = min(len(text) - _CELL_WIDTH, max(0, around - _CELL_WIDTH // 2))
    stop = start + _CELL_WIDTH
    before = "…" if start > 0 else ""
    after = "…" if stop < len(text) else ""
    return before + text[start:stop] + after


def _column_groups(lines: list[list[str]]) -> Iterator[list[int]]:
    """The runs' columns, as many at a time as fit beside the first."""
    first, *widths = (max(map(len, column)) + 2 for column in zip(*lines, strict=True))
    group: list[int] = []
    used = first
    for column, width in enumerate(widths, 1):
        if group and used + width > _LINE_WIDTH:
            yield group
            group, used = [], first
        group.append(column)
        used += width
    yield group


def _show_differences(facts: dict[str, Any], terminal: Terminal) -> None:
    first, pairs = facts["runs"][0], facts["auc_differences"]
    terminal.say(f"\nAUC less that of {first['name']}", "bold")
    lines = [(pair["run"], _describe_difference(pair, facts["confidence"])) for pair in pairs]
    terminal.say(format_table(None, lines, text_columns=2).plain)
    if rows := next((pair["rows"] for pair in pairs if not pair["reason"]), None):
        total = first["metrics"]["eval"]["rows"]
        part = f" of the {total:,}" if rows < total else ""
        terminal.say(
            f"\nThe interval is paired, on the same {rows:,}{part} evaluation rows. It covers the "
            "sampling of rows,\nnot the luck of a seed: repeat with other seeds before trusting a "
            "small difference."
        )


def _describe_difference(pair: dict[str, Any], confidence: float) -> str:
    if pair["reason"]:
        return f"no interval: {pair['reason']}"
    if pair["low"] > 0:
        verdict = "better"
    elif pair["high"] < 0:
        verdict = "worse"
    else:
        verdict = "no clear difference"
    return (
        f"{pair['difference']:+.5f}, {confidence:.0%} interval "
        f"{pair['low']:+.5f} to {pair['high']:+.5f}: {verdict}"
    )


def _show_groups(facts: dict[str, Any], terminal: Terminal) -> None:
    groups = facts["groups"]
    if len(groups) == len(facts["runs"]):
        return
    terminal.say("\nMean ± standard deviation of the runs that differ only in seed", "bold")
    heads, *rows = ([one_line(cell) for cell in line] for line in table_lines(facts))
    terminal.say(format_table(heads, rows, text_columns=2))
    for group in groups[1:]:
        pairs = [pair for pair in facts["group_differences"] if pair["group"] == group["name"]]
        if pairs:
            terminal.say(f"\n{one_line(group['name'])}, less the first line", "bold")
            lines = [_describe_gap(pair, facts["confidence"]) for pair in pairs]
            terminal.say(format_table(None, lines, text_columns=2).plain)
    for group in groups:
        for warning in group["warnings"]:
            terminal.warn(one_line(f"{group['name']}: {warning}"))


def _describe_gap(pair: dict[str, Any], confidence: float) -> tuple[str, str]:
    metric = TESTED_METRICS[pair["metric"]]
    words = [] if pair["difference"] is None else [f"{pair['difference']:+.5f}"]
    if pair["reason"]:
        words.append(f"no interval: {pair['reason']}")
    else:
        side = "better" if (pair["difference"] > 0) == (pair["metric"] == "auc") else "worse"
        verdict = f"{side}, beyond" if pair["exceeds_noise"] else "within"
        interval = f"{confidence:.0%} interval {pair['low']:+.5f} to {pair['high']:+.5f}"
        words.append(f"{interval}: {verdict} the seeds' noise")
    return f"test {metric}" if pair["split"] == "test" else metric, ", ".join(words)
