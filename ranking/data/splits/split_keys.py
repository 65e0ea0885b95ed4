"""Whether `data.split` goes with the files that were found."""

from dataclasses import replace
from typing import Any

from ranking.core.config.settings import DataConfig
from ranking.core.errors import ConfigError
from ranking.core.system.storage import Location
from ranking.data.prepared.manifest import Manifest


def split_keys(data: DataConfig) -> dict[str, Any]:
    """Those that decide a draw, as prepared data stores them."""
    keys = ["split", "split_seed"]
    if data.split == "random":
        keys += ["eval_rows" if data.eval_rows else "eval_fraction", "test_fraction"]
    return {key: getattr(data, key) for key in keys}


def for_shards(data: DataConfig, manifest: Manifest) -> DataConfig:
    """Rows that `prepare` has drawn are not drawn again."""
    if data.split == "tail":
        return data
    origin, root = manifest.origin, manifest.root
    if origin.get("split") == split_keys(data):
        return replace(data, split="tail", eval_rows=None, eval_fraction=0.0, test_fraction=0.0)
    if "split" in origin:
        keys = " ".join(f"data.{key}={value}" for key, value in origin["split"].items())
        raise ConfigError(
            f"data.split={data.split}: {root} was prepared with {keys}.\n"
            "Repeat those keys, or prepare the data again."
        )
    remedy = "Give prepare the keys of the split too, or use data.split=tail."
    if manifest.encoding["vocabulary"]:
        raise ConfigError(
            f"data.split={data.split} would hold out rows that the vocabulary of {root} has "
            f"counted.\n{remedy}"
        )
    if data.split == "bars" and origin["seed"] is not None:
        raise ConfigError(
            f"data.split=bars goes by the order of the raw rows, and those of {root} are shuffled "
            f"or down-sampled.\n{remedy}"
        )
    return data


def check_something_is_drawn(data: DataConfig, eval_files: list[Location]) -> None:
    """`eval_files` are those of a key, or those that their names hold out."""
    if data.split == "bars" and eval_files:
        raise ConfigError(
            f"data.split=bars draws the evaluation rows, but {eval_files[0]} holds such rows "
            "already.\nFor data that comes split, use data.split=tail."
        )
    draws_eval = not eval_files and (data.eval_rows or data.eval_fraction)
    if data.split == "random" and not (draws_eval or (data.test is None and data.test_fraction)):
        remedy = "Set data.eval_fraction"
        if eval_files:
            remedy = f"{eval_files[0]} is evaluated on. Set data.test_fraction without data.test"
        raise ConfigError(
            f"data.split=random has no rows to draw.\n{remedy}, or use data.split=tail."
        )
