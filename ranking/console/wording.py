"""How results are put into words, alike in the terminal, the report and comparisons."""

from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Any

_NOTABLE_CHANGE = {"auc": 0.001, "log_loss": 0.005}  # log loss wavers more, with calibration


def figure(value: float | None, digits: int = 4) -> str:
    return "undefined" if value is None else f"{value:.{digits}f}"


def duration(seconds: float) -> str:
    return f"{seconds:.1f} s" if seconds < 100 else str(timedelta(seconds=round(seconds)))


def setting(value: Any) -> str:
    """As it is written in an override."""
    if isinstance(value, list):
        return f"[{','.join(map(setting, value))}]"
    if value is None or isinstance(value, bool):
        return "null" if value is None else str(value).lower()
    return str(value)


def one_line(text: str) -> str:
    """Line breaks and tabs as spaces, and other characters that do not print by their codes."""
    return "".join(c if c.isprintable() else " " if c.isspace() else ascii(c)[1:-1] for c in text)


def target_of(trainer: Mapping[str, Any]) -> str | None:
    if log_loss := trainer.get("target_log_loss"):
        return f"log loss of {log_loss}"
    return f"AUC of {trainer['target_auc']}" if trainer["target_auc"] else None


def ending(metrics: Mapping[str, Any], target: str | None) -> str | None:
    """What there is to say of how a run ended, if not simply at its last step."""
    facts = []
    if (seconds := metrics.get("seconds_to_target")) is not None:
        facts.append(f"reached the target {target} after {duration(seconds)}")
    elif target:
        facts.append(f"did not reach the target {target}")
    if metrics.get("ended") == "no_improvement":
        facts.append("stopped early, as evaluation no longer improved")
    step = metrics.get("checkpoint_step")
    if metrics["eval"] and step not in (None, metrics["train"]["steps"]):
        facts.append(f"the scores are those of step {step:,}")
    elif metrics["eval"] and metrics.get("best_step") not in (None, step):
        is_tested = metrics.get("test") and metrics.get("ended") != "target"
        tested = ", whose checkpoint scored the test rows" if is_tested else ""
        facts.append(f"the best AUC was at step {metrics['best_step']:,}{tested}")
    return "; ".join(facts) or None


def caveats(metrics: Mapping[str, Any]) -> list[str]:
    """Why the figures are not what they may be taken for."""
    found = []
    if metrics.get("cached_batch"):
        found.append(
            "trainer.cached_batch repeats one batch to time the model alone. The speed leaves out "
            "the input, and the scores mean nothing."
        )
    if deviations := metrics.get("mlperf", {}).get("deviations"):
        found.append(f"this run does not conform to MLPerf: {'; '.join(deviations)}.")
    return found


def evaluation_warnings(evals: Sequence[Mapping[str, Any]], stops_early: bool) -> dict[str, str]:
    """By kind, what the last of these `eval` events shows."""
    if not evals:
        return {}
    *earlier, last = evals
    found = {}
    if last.get("is_constant"):
        found["constant"] = (
            f"at step {last['step']:,} the model predicts the same for every evaluation row. "
            "A learning rate that is too high can switch off every hidden unit: lower "
            "optimizer.dense.learning_rate, and check the features with `ranking inspect`."
        )
    if last.get("epoch", 0) > 1 and not stops_early and (change := _worsening(earlier, last)):
        found["worse"] = (
            f"{change}, after the first epoch. That is usual on click data, as the tables learn "
            "rare ids by heart. Train with trainer.epochs=1, stop at the best with "
            "trainer.patience, or drop rare ids with features.min_count."
        )
    return found


def _worsening(earlier: Sequence[Mapping[str, Any]], last: Mapping[str, Any]) -> str | None:
    for key, change, sign in (("auc", "AUC fell", 1), ("log_loss", "log loss rose", -1)):
        merits = [(sign * e[key], e["step"]) for e in earlier if e[key] is not None]
        if merits and last[key] is not None:
            best, step = max(merits)
            if best - sign * last[key] > _NOTABLE_CHANGE[key]:
                return (
                    f"{change} from {figure(sign * best)} at step {step:,} "
                    f"to {figure(last[key])} at step {last['step']:,}"
                )
    return None
