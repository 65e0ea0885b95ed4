"""Finds the columns of training in another file: by name, or else by position, or not at all."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from ranking.data.formats.columns.positions import (
    Sample,
    matched_by_position,
    roles_of,
    usual_layouts,
)
from ranking.data.formats.columns.roles import (
    ColumnChoice,
    Columns,
    LayoutError,
    are_named,
    are_positions,
    is_id_name,
    is_known_name,
    is_label_name,
    listed,
    simplified,
)

Detect = Callable[[ColumnChoice], Columns]

_KEYS = "name them in data.dense_columns and data.sparse_columns"


def matched_columns(
    names: Sequence[str],
    sample: Sample,
    choice: ColumnChoice,
    detect: Detect,
    ordered: bool = True,
) -> Columns:
    """`detect` finds the columns that a choice leaves open, as it does for a first file."""
    trained = choice.trained
    if trained is None:
        return replace(detect(choice), is_by_position=are_positions(choice.sparse))
    is_named = not ordered or are_named(names, choice)
    if is_named and (trained.is_named or {*trained.feature_names} <= {*names}):
        try:
            return _by_name(names, choice, trained, detect)
        except LayoutError:
            if not (ordered and trained.is_by_position and len(names) >= len(trained.names)):
                raise
        return _by_name(names, _same_positions(choice, trained), trained, detect)
    has_keys = choice.dense is not None or choice.sparse is not None
    if has_keys or _has_lists(trained, choice):
        found = detect(choice)
        # Where no label is needed, a column that the keys leave over need not be one.
        is_spare = has_keys and not is_named and "label" in choice.may_lack
        return replace(found, label=None) if is_spare else found
    features = [role for role in roles_of(trained) if isinstance(role, int)]
    if not ordered and features != sorted(features):
        raise LayoutError(f"training took its columns in an order of its own, so {_KEYS}")
    numbered = [name for name in names if is_known_name(name) and not is_label_name(name)]
    if not ordered or (is_named and numbered and roles_of(trained) in usual_layouts(trained)):
        return detect(choice)  # I1 and C1 say which position they stand for
    return matched_by_position(names, sample, choice, trained, is_named)


def _same_positions(choice: ColumnChoice, trained: Columns) -> ColumnChoice:
    positions: dict[str, Any] = {
        role: getattr(trained, role)
        for role in ("label", "weight", "id", "dense", "sparse")
        if getattr(choice, role) is None
    }
    return replace(choice, **positions)


def unmentioned(names: Sequence[str], trained: Columns | None) -> list[str]:
    """The features that a few records may lack, unless they seem to be there by other names."""
    if trained is None or not trained.is_named:
        return []
    if all(name in trained.names or is_label_name(name) or is_id_name(name) for name in names):
        return [name for name in trained.feature_names if name not in names]
    return []


def own_names(columns: Columns) -> tuple[str, ...]:
    """The features' names for a comparison. Nothing for the usual numbered ones, in their order."""
    kinds = [columns.names_of(positions) for positions in (columns.dense, columns.sparse)]
    if all(_ranks(names) == list(range(len(names))) for names in kinds):
        return ()
    return tuple(map(simplified, columns.feature_names))


def _by_name(
    names: Sequence[str], choice: ColumnChoice, trained: Columns, detect: Detect
) -> Columns:
    def place(at: int | None) -> int | None:
        return None if at is None else _find(trained.names[at], names, trained)

    def places(positions: Sequence[int]) -> tuple[int, ...] | None:
        found = tuple(at for at in map(place, positions) if at is not None)
        return found if len(found) == len(positions) else None

    asked = choice
    choice = replace(
        choice,
        label=place(trained.label) if choice.label is None else choice.label,
        weight=place(trained.weight) if choice.weight is None else choice.weight,
        id=place(trained.id) if choice.id is None else choice.id,
        dense=places(trained.dense) if choice.dense is None else choice.dense,
        sparse=places(trained.sparse) if choice.sparse is None else choice.sparse,
    )
    if trained.weight is not None and choice.weight is None and "weight" not in choice.may_lack:
        raise LayoutError(f"it lacks the weight column {trained.names[trained.weight]}")
    features = (*trained.dense, *trained.sparse)
    absent = [trained.names[at] for at in features if place(at) is None]
    lacking = LayoutError(
        f"it lacks the training data's columns {listed(absent)}. Rename its own, or {_KEYS}. "
        f"It has: {listed(names)}"
    )
    try:
        found = detect(choice)
    except LayoutError:
        if choice.dense is None or choice.sparse is None:
            raise lacking from None
        raise
    for kind, count in (("dense", choice.num_dense), ("sparse", choice.num_sparse)):
        before, now = trained.names_of(getattr(trained, kind)), getattr(found, kind)
        if getattr(asked, kind) is not None:
            _check_places(kind, before, found.names_of(now))
        elif getattr(choice, kind) is None and len(before) == len(now) == count:
            ranks = _renumbered(before, found.names_of(now))
            if ranks is None or found.has_unknown_names:
                raise lacking
            reordered: dict[str, Any] = {kind: tuple(now[rank] for rank in ranks)}
            found = replace(found, **reordered)
        elif len(now) < len(before) and (ranks := _ranks(before)) and ranks != sorted(ranks):
            raise lacking  # one list of them all could be in either order
    return found


def _find(name: str, names: Sequence[str], trained: Columns) -> int | None:
    """As it is spelled, or else nearly so, unless that is the name of another column."""
    found = [at for at, other in enumerate(names) if other == name]
    if not found and (spelling := simplified(name)):
        alike = (at for at, other in enumerate(names) if simplified(other) == spelling)
        found = [at for at in alike if names[at] not in trained.names]
    if len(found) > 1:
        raise LayoutError(f"several of its columns could be {name}. Rename all but one")
    return found[0] if found else None


def _check_places(kind: str, before: Sequence[str], now: Sequence[str]) -> None:
    """Keys may give a feature a new name, but not the name of another."""
    for old, new in zip(before, now, strict=False):
        if new != old and new in before and (old in now or not is_known_name(new)):
            raise LayoutError(
                f"data.{kind}_columns has {new} where training had {old}. Leave it out, since "
                f"columns are found by name, or keep their order: {listed(before)}"
            )


def _numbers(names: Sequence[str]) -> list[int] | None:
    """Of the usual numbered names."""
    digits = [re.search(r"\d+$", simplified(name)) for name in names if is_known_name(name)]
    numbers = [int(match[0]) for match in digits if match]
    return numbers if len(numbers) == len(names) else None


def _ranks(names: Sequence[str]) -> list[int] | None:
    """[1, 0] for C2, C1. None unless the names are numbered without a gap."""
    if (numbers := _numbers(names)) is None:
        return None
    ranks = [number - min(numbers) for number in numbers]
    return ranks if sorted(ranks) == list(range(len(names))) else None


def _renumbered(before: Sequence[str], now: Sequence[str]) -> list[int] | None:
    """The place in `now` of each of `before`, where those are C1, C2, ... and cat_0, cat_1, ..."""
    if _ranks(now) is None:
        return None
    stems = {simplified(name).rstrip("0123456789") for name in (*before, *now)}
    lowest = max(min(_numbers(names) or [0]) for names in (before, now))
    return None if len(stems) == 1 and lowest > 1 else _ranks(before)


def _has_lists(trained: Columns, choice: ColumnChoice) -> bool:
    return len(trained.feature_names) != choice.num_dense + choice.num_sparse
