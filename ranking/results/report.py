"""A run on one page."""

from array import array
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ranking.console.wording import caveats, duration, ending, figure, setting, target_of
from ranking.core.config.settings import Config
from ranking.core.config.typed import build
from ranking.results.calibration import calibration_warning
from ranking.results.changed_settings import effective_settings
from ranking.results.charts import Axis, Series, chart
from ranking.results.curves import Curve, RankedScores, averaged
from ranking.results.page import Card, card_row, escaped, filled, page, score_cards, table, warning
from ranking.results.provenance import Code
from ranking.results.scores import Scores

REPORT_FILE = "report.html"
_CHARTED = ("loss", "examples_per_second", "input_wait_share", "auc", "log_loss")
_MOST_FEATURES = 100


@dataclass(frozen=True)
class Report:
    name: str
    description: str
    metrics: Mapping[str, Any]  # as in metrics.json
    settings: Mapping[str, Any]  # as in config.yaml
    scans: Mapping[str, Any]  # as in data.json; empty for synthetic rows
    history: Iterable[Mapping[str, Any]]
    scores: Scores | None
    warnings: Sequence[str]
    environment: Mapping[str, str]
    changed: Mapping[str, Any] = field(default_factory=dict)  # settings, with their defaults
    code: Sequence[Code] = ()

    def page(self) -> str:
        warnings = [*caveats(self.metrics), *self.warnings]
        if self.scores and (
            poor := calibration_warning(self.scores, self.metrics["eval"]["calibration"])
        ):
            warnings.append(poor)
        notes = list(map(warning, warnings))
        if end := ending(self.metrics, target_of(self.settings["trainer"])):
            notes.insert(0, f'<p class="note">{escaped(end[0].upper() + end[1:])}.</p>')
        body = filled(
            "report.html",
            notes="\n".join(notes),
            cards=card_row(self._cards()),
            charts="\n".join(self._charts()),
            data=self._data(),
            settings=self._settings(),
            code=self._code(),
            environment=_facts(self.environment),
        )
        return page(self.name, self.description, body)

    def _cards(self) -> list[Card]:
        metrics, train = self.metrics, self.metrics["train"]
        cards = score_cards(metrics["eval"]) if metrics["eval"] else []
        if test := metrics.get("test"):
            detail = f"log loss {figure(test['log_loss'])}, on {test['rows']:,} rows"
            cards.append(("Test AUC", figure(test["auc"]), detail))
        if (seconds := metrics.get("seconds_to_target")) is not None:
            target = target_of(self.settings["trainer"])
            cards.append(("Time to target", duration(seconds), str(target)))
        if count := metrics.get("parameters"):
            cards.append(("Parameters", f"{count:,}", f"{metrics['dense_parameters']:,} dense"))
        cards.append(("Rows trained", f"{train['rows']:,}", f"in {train['steps']:,} steps"))
        if speed := train["examples_per_second"]:
            wait = f"input wait {train['input_wait_share']:.0%}"
            cards.append(("Rows a second", f"{speed:,.0f}", wait))
        return cards

    def _charts(self) -> list[str]:
        over_time = _curves_of(self.history)
        ranked = RankedScores(self.scores) if self.scores else None
        roc, calibration = (ranked.roc(), ranked.calibration()) if ranked else (None, None)
        step, count = Axis("step", True, "count"), Axis("", True, "count")
        why_no_auc = "The rows are of one class." if self.metrics["eval"] else "Not evaluated."
        untrained = "No step was logged."

        losses = [
            Series("training", over_time["loss"], "train"),
            Series("evaluation", over_time["log_loss"], "eval"),
        ]
        aucs = [Series("", over_time["auc"], "eval")]
        if best := self.metrics.get("attainable", {}).get("best_auc"):
            ends = np.array([0, self.metrics["train"]["steps"]])
            aucs.append(Series("best attainable", (ends, np.full(2, best)), "guide"))
        speeds = [Series("", over_time["examples_per_second"], "train")]
        waits = [Series("", over_time["input_wait_share"], "train")]
        return [
            chart("Log loss", losses, step, Axis(), untrained),
            chart("AUC", aucs, step, Axis(), why_no_auc),
            chart(
                "ROC",
                _with_diagonal("chance", roc),
                Axis("false positive rate", True),
                Axis("", True),
                why_no_auc,
            ),
            chart(
                "Click rate by prediction",
                _with_diagonal("calibrated", calibration),
                Axis("mean prediction of a group of rows", True),
                Axis("", True),
                "Not evaluated.",
            ),
            chart("Rows a second", speeds, step, count, untrained),
            chart("Time waiting for input", waits, step, Axis("", True, "share"), untrained),
        ]

    def _data(self) -> str:
        if not self.scans:
            return "<p>The rows are synthetic, so the scores say nothing about real clicks.</p>"
        summaries = (
            f"<div><h3>data.{name}</h3>{_facts(_scan_facts(scan))}</div>"
            for name, scan in self.scans.items()
        )
        parts = [f'<div class="pair">{"".join(summaries)}</div>']
        if sparse := self.scans["train"]["sparse"]:
            dense = [
                (f["name"], f"{f['missing_share']:.1%}", _number(f["min"]), _number(f["max"]))
                for f in self.scans["train"]["dense"][:_MOST_FEATURES]
            ]
            sizes = self.settings["features"]["vocab_sizes"]
            is_shared = self.settings["features"].get("shared_table_rows")
            rows = ["shared" if is_shared else f"{size:,}" for size in sizes]
            tokens = [
                (f["name"], f"{f['missing_share']:.1%}", f"{f['cardinality']:,}", size)
                for f, size in zip(sparse[:_MOST_FEATURES], rows, strict=False)
            ]
            parts += [
                '<details><summary>Features of the training files</summary><div class="pair">',
                table(("Dense", "Missing", "Least", "Most"), dense),
                table(("Sparse", "Missing", "Distinct", "Table rows"), tokens),
                "</div></details>",
            ]
        return "".join(parts)

    def _settings(self) -> str:
        sections: dict[str, list[str]] = defaultdict(list)
        for key, value in effective_settings(build(Config, self.settings)).items():
            section, name = key.split(".", 1) if "." in key else ("run", key)
            if key in self.changed:
                sections[section].append(_fact(name, setting(value), setting(self.changed[key])))
            elif value is not None:
                sections[section].append(_fact(name, setting(value)))
        return "\n".join(
            f"<div><h3>{escaped(section)}</h3><dl>{''.join(facts)}</dl></div>"
            for section, facts in sections.items()
        )

    def _code(self) -> str:
        return "".join(
            f"<div><h3>From step {code.first_step:,}</h3>{_facts(_code_facts(code))}</div>"
            for code in self.code
        )


def _code_facts(code: Code) -> dict[str, str]:
    states = {False: "", True: ", with uncommitted changes", None: ", changes unknown"}
    commits = {git["repository"]: git["commit"][:12] + states[git["dirty"]] for git in code.git}
    facts = {"criteo-ranking": code.version} | (commits or {"git": "no commit found"})
    return facts | ({"copy of the model": code.model_file} if code.model_file else {})


def _curves_of(history: Iterable[Mapping[str, Any]]) -> dict[str, Curve]:
    points: dict[str, array[float]] = defaultdict(lambda: array("d"))
    for event in history:
        for name in _CHARTED:
            if event.get(name) is not None:
                points[name].extend((event["step"], event[name]))
    return {name: averaged(*np.array(points[name]).reshape(-1, 2).T) for name in _CHARTED}


def _scan_facts(scan: Mapping[str, Any]) -> dict[str, str]:
    ignored = scan["ignored_columns"]
    return {
        "files": f"{len(scan['files']):,} {scan['format']}",
        "rows": f"{scan['rows']:,}",
        "clicks": "not counted" if scan["clicks"] is None else f"{scan['click_rate']:.2%}",
        "sparse values": "encoded ids" if scan["encoded"] else "raw tokens",
        "bad rows left out": f"{scan['skipped_rows']:,}",
        "ignored columns": f"{len(ignored):,}: {', '.join(ignored)}" if ignored else "none",
    }


def _with_diagonal(name: str, curve: Curve | None) -> list[Series]:
    if curve is None:
        return []
    ends = np.array([0, np.max(curve)])
    return [Series(name, (ends, ends), "guide"), Series("", curve, "eval")]


def _number(value: float | None) -> str:
    return "" if value is None else f"{value:,.9g}"


def _facts(facts: Mapping[str, str]) -> str:
    return f"<dl>{''.join(_fact(name, value) for name, value in facts.items())}</dl>"


def _fact(name: str, value: str, default: str | None = None) -> str:
    """With a default, it is marked as changed from that."""
    shown = escaped(value).replace(",", ",<wbr>")  # a long list may break after any comma
    if default is not None:
        shown = f"<mark>{shown}</mark> <small>default {escaped(default)}</small>"
    return f"<div><dt>{escaped(name)}</dt><dd>{shown}</dd></div>"
