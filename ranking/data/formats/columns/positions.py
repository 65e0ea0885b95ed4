"""Matches a file with the columns of training by position, where that leaves only one reading."""

from collections.abc import Callable, Iterator, Sequence
from itertools import combinations

from ranking.data.formats.cells import MISSING_SPELLINGS
from ranking.data.formats.columns.labels import label_code, pair_of
from ranking.data.formats.columns.roles import (
    ColumnChoice,
    Columns,
    LayoutError,
    chosen_positions,
    is_id_name,
    is_key,
    is_label_name,
)
from ranking.data.formats.columns.tokens_or_ids import NUMBER

Sample = Sequence[Sequence[str]]  # the first rows' cells, where the file is text
Role = str | int  # "label", "weight", "id", "spare", or a feature's number, the dense ones first

_OPTIONAL = ("spare", "id", "weight", "label")
_BOOLEANS = ("true", "false")


def roles_of(columns: Columns) -> list[Role]:
    roles: dict[int | None, Role] = {columns.label: "label", columns.weight: "weight"}
    roles[columns.id] = "id"
    roles |= {at: feature for feature, at in enumerate((*columns.dense, *columns.sparse))}
    return [roles.get(at, "spare") for at in range(len(columns.names))]


def usual_layouts(trained: Columns) -> list[list[Role]]:
    """Of a file without names, unless keys say otherwise."""
    features = range(len(trained.feature_names))
    return [["label", *features], ["id", "label", *features], [*features, "label"]]


def _layouts(trained: Columns) -> Iterator[list[Role]]:
    """As in training, then with fewer of the columns that scoring can spare, or with more."""
    wholes = [roles_of(trained)] if trained.is_ordered else []
    if trained.is_named or trained.label is None:
        wholes.append(usual_layouts(trained)[0])
    for count in range(len(_OPTIONAL) + 1):
        for absent in combinations(_OPTIONAL, count):
            for whole in wholes:
                layout = [role for role in whole if role not in absent]
                yield from (layout, [*layout, "end"])
                if "id" not in layout:
                    yield from (["new id", *layout], ["new id", *layout, "end"])


def matched_by_position(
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
        candidates = [{role: at for at, role in enumerate(roles_of(trained))} | given]
    if not trained.is_named and len(names) == len(trained.names) and not given:
        candidates = candidates[:1]
    sound = [found for found in candidates if _is_sound(found, choice, cells)]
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


def _is_sound(
    found: dict[Role, int], choice: ColumnChoice, cells: Callable[[int], list[str]]
) -> bool:
    """Whether most of the first rows would be good ones."""
    labels = {0.0, 1.0, *map(label_code, filter(None, pair_of(choice.inherited)))}

    def is_mostly(role: Role, is_good: Callable[[str], object]) -> bool:
        values = cells(found[role]) if role in found else []
        return 2 * sum(bool(is_good(cell)) for cell in values) >= len(values)

    def is_number(cell: str) -> object:
        return cell in (*MISSING_SPELLINGS, *_BOOLEANS) or NUMBER.fullmatch(cell)

    has_labels = is_mostly("label", lambda cell: label_code(cell) in labels)
    numeric: list[Role] = ["weight", *range(choice.num_dense)]
    return has_labels and all(is_mostly(role, is_number) for role in numeric)
