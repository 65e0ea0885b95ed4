"""Runs that differ only in their seed, as means and spreads, and the differences between those."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, fields
from statistics import mean, stdev
from typing import Any

from ranking.console.wording import setting
from ranking.results.changed_settings import PLACE_KEYS
from ranking.results.finished_runs import Run
from ranking.results.welch import MeanDifference, mean_difference

SPLITS = {"eval": "evaluation", "test": "test"}
TESTED_METRICS = {"auc": "AUC", "log_loss": "log loss"}
# A key that is not listed is taken to change the result, so a new one never mixes two recipes.
_WITHOUT_EFFECT = {
    *PLACE_KEYS,
    *("data.cache_dir", "trainer.log_every", "trainer.profile_steps", "trainer.mlperf_log"),
    *("trainer.checkpoint_every", "trainer.keep_checkpoints"),
    *("cluster.address", "cluster.max_failures", "cluster.wait_seconds"),
    *("cluster.worker_memory_gib", "trackers"),
}


@dataclass
class _Group:
    runs: list[Run] = field(default_factory=list)
    names: list[str] = field(default_factory=list)

    @property
    def seeds(self) -> list[int]:
        return [run.settings["seed"] for run in self.runs]

    def values(self, split: str, metric: str) -> list[float] | None:
        """One for each seed, as a repeat of a seed is no new sample. None if any run lacks it."""
        by_seed: dict[int, list[Any]] = defaultdict(list)
        for seed, run in zip(self.seeds, self.runs, strict=True):
            by_seed[seed].append((run.metrics.get(split) or {}).get(metric))
        if any(None in repeats for repeats in by_seed.values()):
            return None
        return [mean(repeats) for repeats in by_seed.values()]


def compare_groups(runs: Sequence[Run], names: Sequence[str]) -> dict[str, Any]:
    """As `compare` writes it. Each difference is from the first group."""
    groups: list[_Group] = []
    for run, name in zip(runs, names, strict=True):
        group = next((g for g in groups if all(_are_alike(run, r) for r in g.runs)), None)
        if group is None:
            groups.append(group := _Group())
        group.runs.append(run)
        group.names.append(name)
    titles = _titles(groups)
    recipes = [_recipe(group.runs[0]) for group in groups]
    keys = dict.fromkeys(key for recipe in recipes for key in recipe)
    differing = [key for key in keys if any(r.get(key) != recipes[0].get(key) for r in recipes)]
    return {
        "groups": [
            {
                "name": title,
                "runs": group.names,
                "seeds": list(dict.fromkeys(group.seeds)),
                "settings": {key: recipe.get(key) for key in differing},
                "parameters": max(r.metrics.get("parameters", 0) for r in group.runs) or None,
                **{split: _summary(group, split) for split in SPLITS},
                "warnings": list(_warnings(group)),
            }
            for group, title, recipe in zip(groups, titles, recipes, strict=True)
        ],
        "group_differences": [
            {"group": title, "baseline": titles[0], "split": split, "metric": metric, **difference}
            for group, title in zip(groups[1:], titles[1:], strict=True)
            for split in SPLITS
            for metric in TESTED_METRICS
            if (difference := _difference(groups[0], group, split, metric))
        ],
    }


def _recipe(run: Run) -> dict[str, Any]:
    return {k: v for k, v in run.effective.items() if k != "seed" and k not in _WITHOUT_EFFECT}


def _are_alike(one: Run, other: Run) -> bool:
    ours, theirs = _recipe(one), _recipe(other)
    is_same_recipe = all(ours.get(key) == theirs.get(key) for key in ours | theirs)
    return is_same_recipe and not _beyond_settings(one, other)


def _beyond_settings(one: Run, other: Run) -> str | None:
    """What tells two runs apart, though their settings name the same files."""
    is_same_data = all(one.read_the_same(other, split) for split in one.files | other.files)
    if not is_same_data or len({one.scored_rows, other.scored_rows} - {None}) > 1:
        return "other data"
    ours, theirs = ({code.model_file for code in run.provenance.code} for run in (one, other))
    return "other model code" if ours and theirs and ours != theirs else None


def _titles(groups: Sequence[_Group]) -> list[str]:
    """The model, and what tells the group from the others of that model."""
    titles: list[str] = []
    for group in groups:
        run = group.runs[0]
        model = run.metrics["model"]
        peers = [other.runs[0] for other in groups if other.runs[0].metrics["model"] == model]
        title = " ".join([model, *_own_overrides(_recipe(run), [*map(_recipe, peers)])])
        if title in titles:
            earlier = groups[titles.index(title)].runs
            reason = next(filter(None, (_beyond_settings(run, r) for r in earlier)), "other keys")
            title += f" ({reason}, as in {group.names[0]})"
        titles.append(title)
    return titles


def _own_overrides(recipe: dict[str, Any], peers: Sequence[dict[str, Any]]) -> list[str]:
    """Without those that follow from another, such as the betas that only Adam has."""
    keys = [
        key
        for key, value in recipe.items()
        if any(
            peer.get(key) != value and (key in peer or key.startswith("model.arguments."))
            for peer in peers
        )
    ]
    if sum(key.startswith(("data.", "features.")) for key in keys) > 1:
        keys = [key for key in keys if key != "features.vocab_sizes"]
    return [f"{key}={setting(recipe[key])}" for key in keys]


def _summary(group: _Group, split: str) -> dict[str, Any] | None:
    def moments(values: list[float] | None) -> dict[str, float | None]:
        return {
            "mean": mean(values) if values else None,
            "std": stdev(values) if values and len(values) > 1 else None,
        }

    metrics = group.runs[0].metrics.get(split)
    return {name: moments(group.values(split, name)) for name in metrics} if metrics else None


def _warnings(group: _Group) -> Iterator[str]:
    for seed in dict.fromkeys(group.seeds):
        if (count := group.seeds.count(seed)) > 1:
            yield f"{count} runs have seed {seed}, so their mean counts as one run."
    code = [entry for run in group.runs for entry in run.provenance.code]
    if len({(entry.version, *(git["commit"] for git in entry.git)) for entry in code}) > 1:
        yield "its runs were not all trained at one git commit and release."


def _difference(first: _Group, group: _Group, split: str, metric: str) -> dict[str, Any] | None:
    baseline, other = first.values(split, metric), group.values(split, metric)
    if baseline is None and other is None:
        return None
    unknown = dict.fromkeys(["same_rows", *(f.name for f in fields(MeanDifference))])
    unknown["exceeds_noise"] = None
    if baseline is None or other is None:
        return unknown | {"reason": "only one of the two has it"}
    if not first.runs[0].scored_the_same(group.runs[0], split):
        return unknown | {"same_rows": False, "reason": f"the {SPLITS[split]} rows differ"}
    known = unknown | {"same_rows": True, "difference": mean(other) - mean(baseline)}
    if min(len(baseline), len(other)) < 2:
        return known | {"reason": "it takes two seeds or more in each group"}
    result = mean_difference(baseline, other)
    if result is None:
        return known | {"reason": "the seeds make no difference"}
    return (
        known | vars(result) | {"exceeds_noise": result.low > 0 or result.high < 0, "reason": None}
    )
