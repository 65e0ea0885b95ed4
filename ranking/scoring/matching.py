"""Fits new rows to a run: which columns are its features, and whether they hold what it knows."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import combinations
from typing import Any

from ranking.core.errors import ConfigError, DataError
from ranking.core.features import per_feature
from ranking.core.scoring_config import InputConfig
from ranking.data.encoding import Encoding
from ranking.data.formats.columns import ColumnChoice, Columns, LayoutError, is_known_name, listed
from ranking.data.formats.reader import ReadSettings
from ranking.scoring.run import TrainedRun

_NOT_A_HEADING = re.compile(r"(column|member) \d+|.*\[\d+\]|.*\.npy")


def fitting_settings(
    run: TrainedRun, asked: InputConfig, columns_of: Callable[[ReadSettings], Columns]
) -> ReadSettings:
    """The first of the run's column choices that the rows allow.

    `columns_of` raises if they do not. New rows may lack the run's label, weight and id.
    """
    encoding, names = run.encoding, feature_names(run)
    sizes = run.config.features.multi_hot_sizes
    if sizes is None and encoding.expansion:
        sizes = encoding.bag_sizes
    bags = None if sizes is None else per_feature(sizes, len(encoding.vocab_sizes))
    has_own_names = names is not None and not all(map(is_known_name, (*names[0], *names[1])))
    failure: Exception | None = None
    for choice in _choices(run, asked):
        # No id limits: ids beyond their tables are left out and counted, and are not bad rows.
        settings = ReadSettings(choice, encoded=encoding.encoded, bag_sizes=bags)
        try:
            found = columns_of(settings)
        except (LayoutError, DataError) as error:
            failure = error  # the last choice asks least, so its complaint is the telling one
            continue
        if not (names and has_own_names and found.has_unknown_names):
            return settings
        if all(name.isdecimal() for name in found.names):  # positions, as pandas gives them
            return settings
        missing = [name for name in (*names[0], *names[1]) if name not in found.names]
        failure = LayoutError(
            f"it lacks the run's columns {listed(missing)}. Rename its own, or name them in "
            "data.dense_columns and data.sparse_columns"
        )
        break
    assert failure is not None
    raise failure


def feature_names(run: TrainedRun) -> tuple[tuple[str, ...], tuple[str, ...]] | None:
    """The headings of the dense and the sparse features in the training files, if they had any."""
    report = run.scans.get("train")
    if not report or not report["sparse"]:
        return None
    dense, sparse = (tuple(f["name"] for f in report[kind]) for kind in ("dense", "sparse"))
    return None if any(map(_NOT_A_HEADING.fullmatch, dense + sparse)) else (dense, sparse)


def _choices(run: TrainedRun, asked: InputConfig) -> Iterator[ColumnChoice]:
    data, encoding, report = run.config.data, run.encoding, run.scans.get("train") or {}
    given = {
        role: value
        for role, value in vars(_choice_of(asked, encoding)).items()
        if value is not None and role != "may_lack_weight"
    }
    configured = replace(_choice_of(data, encoding), may_lack_weight=asked.weight_column is None)
    wholes = [configured]
    if names := feature_names(run):  # which survive a change of order, as positions do not
        roles = {role: report[f"{role}_column"] for role in ("label", "weight", "id")}
        wholes.insert(0, replace(configured, dense=names[0], sparse=names[1], **roles))
    seen = set()
    for whole in wholes:
        for count in range(4):
            for absent in combinations(("id", "weight", "label"), count):
                changes: dict[str, Any] = dict.fromkeys(absent) | given
                choice = replace(whole, **changes)
                choice = replace(
                    choice, may_lack_weight=choice.may_lack_weight and choice.weight is not None
                )
                if choice not in seen:
                    seen.add(choice)
                    yield choice


def _choice_of(keys: Any, encoding: Encoding) -> ColumnChoice:
    return ColumnChoice(
        encoding.num_dense,
        len(encoding.vocab_sizes),
        keys.label_column,
        keys.weight_column,
        keys.id_column,
        keys.dense_columns,
        keys.sparse_columns,
    )


def tokens_for_ids(source: object, run: TrainedRun) -> DataError:
    origin = "synthetic" if run.config.data.format == "synthetic" else "encoded"
    return DataError(
        f"{source} holds raw tokens, but {run.folder} was trained on {origin} ids and cannot "
        "encode tokens.\nGive it ids like those, or use a run that was trained on raw rows."
    )


def ids_for_tokens(source: object, run: TrainedRun, key: str) -> DataError:
    return DataError(
        f"{source} seems to hold encoded ids, but {run.folder} takes raw tokens.\n"
        f"Give it the raw rows. If these numbers are the tokens themselves, add {key}."
    )


def check_stated(key: str, encoded: bool | None, run: TrainedRun) -> None:
    if encoded is not None and encoded != run.encoding.encoded:
        takes = "encoded ids" if run.encoding.encoded else "raw tokens"
        raise ConfigError(f"{key} contradicts {run.folder}, which takes {takes}. Remove it.")
