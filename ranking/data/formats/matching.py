"""Finds the columns of training in another file: by name, or else by position, or not at all."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import combinations
from typing import Any

from ranking.data.formats.appearance import NUMBER
from ranking.data.formats.cells import MISSING_SPELLINGS
from ranking.data.formats.columns import (
    BINARY,
    ColumnChoice,
    Columns,
    LayoutError,
    are_named,
    are_positions,
    chosen_positions,
    is_id_name,
    is_key,
    is_known_name,
    is_label_name,
    listed,
    simplified,
)

Detect = Callable[[ColumnChoice], Columns]
Sample = Sequence[Sequence[str]]  # the first rows' cells, where the file is text
Role = str | int  # "label", "weight", "id", "spare", or a feature's number, the dense ones first

_KEYS = "name them in data.dense_columns and data.sparse_columns"
_OPTIONAL = ("spare", "id", "weight", "label")
_BOOLEANS = ("true", "false")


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
    features = [role for role in _roles(trained) if isinstance(role, int)]
    if not ordered and features != sorted(features):
        raise LayoutError(f"training took its columns in an order of its own, so {_KEYS}")
    numbered = [name for name in names if is_known_name(name) and not is_label_name(name)]
    if not ordered or (is_named and numbered and _roles(trained) in _usual_layouts(trained)):
        return detect(choice)  # I1 and C1 say which position they stand for
    return _by_position(names, sample, choice, trained, is_named)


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
        return None if at is None else _find(trained.names[at], names)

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


def _find(name: str, names: Sequence[str]) -> int | None:
    for spelling in (str, simplified):
        found = [at for at, other in enumerate(names) if spelling(other) == spelling(name)]
        if len(found) > 1:
            raise LayoutError(f"several of its columns could be {name}. Rename all but one")
        if found:
            return found[0]
    return None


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


def _roles(columns: Columns) -> list[Role]:
    roles: dict[int | None, Role] = {columns.label: "label", columns.weight: "weight"}
    roles[columns.id] = "id"
    roles |= {at: feature for feature, at in enumerate((*columns.dense, *columns.sparse))}
    return [roles.get(at, "spare") for at in range(len(columns.names))]


def _usual_layouts(trained: Columns) -> list[list[Role]]:
    """Of a file without names, unless keys say otherwise."""
    features = range(len(trained.feature_names))
    return [["label", *features], ["id", "label", *features], [*features, "label"]]


def _layouts(trained: Columns) -> Iterator[list[Role]]:
    """As in training, then with fewer of the columns that scoring can spare, or with more."""
    wholes = [_roles(trained)] if trained.is_ordered else []
    if trained.is_named or trained.label is None:
        wholes.append(_usual_layouts(trained)[0])
    for count in range(len(_OPTIONAL) + 1):
        for absent in combinations(_OPTIONAL, count):
            for whole in wholes:
                layout = [role for role in whole if role not in absent]
                yield from (layout, [*layout, "end"])
                if "id" not in layout:
                    yield from (["new id", *layout], ["new id", *layout, "end"])


def _by_position(
    names: Sequence[str], sample: Sample, choice: ColumnChoice, trained: Columns, is_named: bool
) -> Columns:
    given = _given_roles(names, choice, is_named)
    free = [at for at, name in enumerate(names) if at not in given.values() and name]
    required = [role for role in ("label", "weight") if role not in choice.may_lack]
    candidates: list[dict[Role, int]] = []
    for layout in _layouts(trained):
        roles = [role for role in layout if role not in given]
        if len(roles) == len(free) and not ("new id" in roles and "id" in given):
            found = dict(zip(roles, free, strict=True)) | given
            if all(role in found or getattr(trained, role) is None for role in required):
                candidates.append(found)

    def cells(at: int) -> list[str]:
        return [row[at].lower() for row in sample]

    candidates = [
        found
        for found in candidates
        if ("new id" not in found or is_key(cells(found["new id"])))
        and ("end" not in found or (sample and not any(cells(found["end"]))))
    ]
    if not candidates and trained.is_by_position and len(names) > len(trained.names):
        candidates = [{role: at for at, role in enumerate(_roles(trained))} | given]
    if not trained.is_named and len(names) == len(trained.names) and not given:
        candidates = candidates[:1]
    sound = [found for found in candidates if _is_sound(found, choice.num_dense, cells)]
    features = range(len(trained.feature_names))
    readings = {tuple(found[at] for at in features) for found in sound or candidates}
    if len(readings) != 1:
        fit = "fit in more than one way" if readings else "do not fit"
        raise LayoutError(
            f"by position, its {len(names)} columns {fit} the {len(trained.names)} of the training "
            "data. Give their positions, from 0, in data.dense_columns and data.sparse_columns"
        )
    (positions,), found = readings, (sound or candidates)[0]
    return Columns(
        tuple(names),
        found.get("label"),
        found.get("weight"),
        found.get("id", found.get("new id")),
        positions[: choice.num_dense],
        positions[choice.num_dense :],
        has_unknown_names=is_named,
        is_named=is_named,
    )


def _given_roles(names: Sequence[str], choice: ColumnChoice, is_named: bool) -> dict[Role, int]:
    """Those that keys settle, or else the file's own names."""
    label, weight, row_id, _, _ = chosen_positions(names, choice)
    for at, name in enumerate(names if is_named else ()):
        if at not in (label, weight, row_id):
            label = at if label is None and is_label_name(name) else label
            row_id = at if row_id is None and is_id_name(name) else row_id
    roles = {"label": label, "weight": weight, "id": row_id}
    return {role: at for role, at in roles.items() if at is not None}


def _is_sound(found: dict[Role, int], num_dense: int, cells: Callable[[int], list[str]]) -> bool:
    """Whether most of the first rows would be good ones."""

    def is_mostly(role: Role, is_good: Callable[[str], object]) -> bool:
        values = cells(found[role]) if role in found else []
        return 2 * sum(bool(is_good(cell)) for cell in values) >= len(values)

    def is_number(cell: str) -> object:
        return cell in (*MISSING_SPELLINGS, *_BOOLEANS) or NUMBER.fullmatch(cell)

    has_labels = is_mostly("label", lambda cell: cell in (*BINARY, *_BOOLEANS))
    numeric: list[Role] = ["weight", *range(num_dense)]
    return has_labels and all(is_mostly(role, is_number) for role in numeric)
