"""Results as text."""

from collections.abc import Mapping, Sequence
from typing import Any

from benchmarks.compare import Ratio, Result


def describe_machine(machine: Mapping[str, Any]) -> str:
    parts = [machine["processor"], f"{machine['cores']} cores", f"{machine['memory_gib']} GiB"]
    parts += [*machine["instructions"], *machine["gpus"], machine["system"]]
    versions = ", ".join(f"{name} {version}" for name, version in machine["versions"].items())
    return f"{', '.join(parts)}\n{versions}"


def describe_result(result: Result) -> str:
    lines = [f"{result.name}: {result.title} ({result.unit} a {result.per})"]
    rows = [("", "median", "spread", "runs", "ms each")]
    for name, rates in result.rates.items():
        each = (
            _number(1000 / rates.median) if rates.median < 1000 and "second" in result.per else ""
        )
        rows.append(
            (name, _number(rates.median), f"{rates.spread:.0%}", str(len(rates.runs)), each)
        )
    lines += _aligned(rows if any(row[-1] for row in rows[1:]) else [row[:-1] for row in rows])
    for name, rates in result.rates.items():
        lines += [f"  {name}, {what}: {_number(value)}" for what, value in rates.figures.items()]
    if len(result.agreeing) > 1:
        names = ", ".join(result.agreeing)
        lines.append(f"  The same values, to {result.largest_difference:.1g}: {names}")
    return "\n".join(lines)


def describe_ratios(results: Sequence[Result]) -> str:
    rows = [["", "ratio", "rounds", "must", "aim", ""]]
    for result in results:
        for ratio in result.ratios:
            name = f"{result.name}: {ratio.ours} / {ratio.peer}"
            rounds = f"{ratio.lowest:.2f}-{ratio.highest:.2f}"
            bars = [f"{bar:.3g}" if bar else "" for bar in (ratio.must, ratio.aim)]
            rows.append([name, f"{ratio.ratio:.2f}", rounds, *bars, verdict(ratio)])
    return "\n".join(_aligned(rows))


def verdict(ratio: Ratio) -> str:
    if ratio.must is None:
        return ""
    if ratio.ratio < ratio.must:
        return "SHORT"
    return "aim met" if ratio.aim and ratio.ratio >= ratio.aim else "must met"


def _number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def _aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    return [
        "  ".join(["", name.ljust(first), *map(str.rjust, cells, widths)]).rstrip()
        for name, *cells in rows
    ]
