"""Which column of a file is the label, the weight and each feature."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ranking.core.limits import MAX_COLUMNS
from ranking.data.formats.columns.spelling import Spelling

Column = int | str

_MAX_FILE_COLUMNS = 5 * MAX_COLUMNS  # most may be ignored
_LABEL = re.compile(r"labels?|click(s|ed)?|isclick|target|y")
_ID = re.compile(r"(row|example|sample)?id")
_DENSE = re.compile(r"(?:i|int|integer|dense|num|numeric|numerical|count)(?:features?)?(\d+)")
_SPARSE = re.compile(r"(?:c|cat|category|categorical|sparse)(?:features?)?(\d+)")


class LayoutError(Exception):
    """A file's layout cannot be worked out. The caller adds the file's name."""


@dataclass(frozen=True)
class ColumnChoice:
    """What the config says; None is left to be detected."""

    num_dense: int
    num_sparse: int
    label: Column | None = None
    weight: Column | None = None
    id: Column | None = None
    dense: tuple[Column, ...] | None = None
    sparse: tuple[Column, ...] | None = None
    may_lack: tuple[str, ...] = ()  # of "label", "weight" and "id"
    trained: "Columns | None" = None  # the first training file's, which these are to match
    spelling: Spelling = field(default_factory=Spelling)

    def without_keys(self) -> "ColumnChoice":
        return ColumnChoice(
            self.num_dense, self.num_sparse, may_lack=self.may_lack, trained=self.trained
        )

    @property
    def named_columns(self) -> list[str]:
        """The label, weight and features that keys give by name."""
        chosen = (self.label, self.weight, *(self.dense or ()), *(self.sparse or ()))
        return [column for column in chosen if isinstance(column, str)]

    @property
    def inherited(self) -> Spelling:
        """The keys', and else training's, which a file may still contradict."""
        return self.spelling.over(self.trained.spelling) if self.trained else self.spelling


@dataclass(frozen=True)
class Columns:
    """Positions in `names`."""

    names: tuple[str, ...]
    label: int | None
    weight: int | None
    id: int | None
    dense: tuple[int, ...]
    sparse: tuple[int, ...]
    has_unknown_names: bool = False  # so that the features were taken in the header's order
    is_named: bool = True  # else `names` are made up
    is_ordered: bool = True  # else positions mean nothing, as in a TFRecord
    is_by_position: bool = False  # as the keys asked
    dense_widths: tuple[int, ...] = ()  # where vectors lie beside other dense columns
    spelling: Spelling = field(default_factory=Spelling)

    def widths(self, num_dense: int) -> tuple[int, ...]:
        """How many features each dense column holds."""
        return self.dense_widths or tuple(num_dense // len(self.dense) for _ in self.dense)

    def dense_places(self, num_dense: int) -> list[tuple[int, int]]:
        """Each dense feature's column, and its index in that."""
        widths = zip(self.dense, self.widths(num_dense), strict=True)
        return [(at, index) for at, width in widths for index in range(width)]

    def names_of(self, positions: Sequence[int]) -> tuple[str, ...]:
        return tuple(self.names[position] for position in positions)

    @property
    def without_role(self) -> tuple[int, ...]:
        """Apart from those without a name, such as an index."""
        used = {self.label, self.weight, self.id, *self.dense, *self.sparse}
        named = (at for at, name in enumerate(self.names) if simplified(name))
        return tuple(at for at in named if at not in used)

    @property
    def feature_names(self) -> tuple[str, ...]:
        return self.names_of((*self.dense, *self.sparse))


def simplified(name: str) -> str:
    return re.sub(r"[\W_]+", "", name.lower())


def is_known_name(name: str) -> bool:
    return any(pattern.fullmatch(simplified(name)) for pattern in (_LABEL, _DENSE, _SPARSE))


def is_dense_name(name: str) -> bool:
    return bool(_DENSE.fullmatch(simplified(name)))


def is_label_name(name: str) -> bool:
    return bool(_LABEL.fullmatch(simplified(name)))


def is_id_name(name: str) -> bool:
    return bool(_ID.fullmatch(simplified(name)))


def are_positions(columns: Sequence[Column] | None) -> bool:
    return columns is not None and all(isinstance(column, int) for column in columns)


def check_width(columns: int) -> None:
    if columns > _MAX_FILE_COLUMNS:
        raise LayoutError(
            f"it has {columns:,} columns; the limit is {_MAX_FILE_COLUMNS:,}. "
            "Check its line ends, or save it with fewer"
        )


def position_names(width: int) -> tuple[str, ...]:
    return tuple(f"column {position}" for position in range(width))


def numbered_columns(num_dense: int, num_sparse: int) -> Columns:
    """As in a text file without a header, so that such files can be matched with it."""
    dense, sparse = range(1, 1 + num_dense), range(1 + num_dense, 1 + num_dense + num_sparse)
    names = ("label", *(f"I{at}" for at in dense), *(f"C{at - num_dense}" for at in sparse))
    return Columns(names, 0, None, None, tuple(dense), tuple(sparse), is_named=False)


def are_named(names: Sequence[str], choice: ColumnChoice) -> bool:
    """Not as tools name the columns of a file without a header: _c0, _c1, ... or 0, 1, ..."""
    if tuple(names) == position_names(len(names)):
        return False
    prefix = names[0].rstrip("0123456789")
    counts = (range(first, first + len(names)) for first in (0, 1))
    if not any(list(names) == [f"{prefix}{number}" for number in count] for count in counts):
        return True
    if choice.trained and choice.trained.is_named and set(choice.trained.feature_names) <= {*names}:
        return True
    # C1, C2, ... alone are the features of a file without a label.
    return is_known_name(names[0]) and len(names) <= choice.num_dense + choice.num_sparse


def columns_by_name(names: Sequence[str], choice: ColumnChoice, *, ordered: bool) -> Columns:
    """`ordered` says that the names have positions, so that unknown ones can go by them."""
    if ordered and not are_named(names, choice):
        return _by_position(tuple(names), [], choice, named=True)
    found = replace(named_roles(names, choice), is_ordered=ordered)
    rest = found.without_role
    if ordered and not found.dense and not found.sparse:
        found = replace(found, has_unknown_names=True)
        if len(rest) == choice.num_dense + choice.num_sparse:
            return replace(found, dense=rest[: choice.num_dense], sparse=rest[choice.num_dense :])
    for kind, count, expected in (
        ("dense", len(found.dense), choice.num_dense),
        ("sparse", len(found.sparse), choice.num_sparse),
    ):
        if count != expected:
            # To lower the number would leave out every column whose name is not a known one.
            remedy = f"Change that, or name them in data.{kind}_columns"
            if rest and choice.sparse is None:
                remedy = (
                    "Name the dense features in data.dense_columns, and take all the others with "
                    "data.sparse_columns=rest; `ranking inspect` prints such keys"
                )
            raise LayoutError(
                f"found {count} {kind} features, and features.num_{kind} is {expected}. "
                f"{remedy}. It has: {listed(names)}"
            )
    return found


def named_roles(names: Sequence[str], choice: ColumnChoice) -> Columns:
    """By the keys, or else by known names, however many features that makes."""
    label, weight, row_id, dense, sparse = chosen_positions(names, choice)
    taken = {label, weight, row_id, *(dense or ()), *(sparse or ())}
    free = {at: simplified(name) for at, name in enumerate(names) if at not in taken}
    if label is None:
        label = _label(names, [at for at, name in free.items() if _LABEL.fullmatch(name)], choice)
    if row_id is None:
        row_id = next((at for at, name in free.items() if _ID.fullmatch(name)), None)
    if dense is None:
        dense = _numbered(names, free, _DENSE)
    if sparse is None:
        sparse = _numbered(names, free, _SPARSE)
    return Columns(tuple(names), label, weight, row_id, dense, sparse)


def columns_by_position(sample: Sequence[Sequence[str]], choice: ColumnChoice) -> Columns:
    """For text without a header: [id,] label, dense features, sparse features."""
    return _by_position(position_names(len(sample[0])), sample, choice, named=False)


def _is_among(column: Column | None, names: Sequence[str]) -> bool:
    if isinstance(column, str):
        return column.lower() in map(str.lower, names)
    return column is not None and column < len(names)


def _by_position(
    names: tuple[str, ...], sample: Sequence[Sequence[str]], choice: ColumnChoice, *, named: bool
) -> Columns:
    width = len(names)
    label, weight, row_id, dense, sparse = chosen_positions(names, choice, named=named)
    taken = {label, weight, row_id, *(dense or ()), *(sparse or ())}
    free = [position for position in range(width) if position not in taken]
    needed = choice.num_dense if dense is None else 0
    needed += choice.num_sparse if sparse is None else 0
    values = [[cells[position] for cells in sample] for position in range(width)]
    with_label = needed + 1 if label is None else needed
    if row_id is None and len(free) == with_label + 1 and is_key(values[free[0]]):
        row_id = free.pop(0)
    if len(free) == with_label + 1 and sample and not any(values[free[-1]]):
        free.pop()  # each row ends with a delimiter
    if label is None and len(free) == needed + 1:
        if set(values[free[-1]]) <= BINARY and _is_count(values[free[0]]):
            raise LayoutError(
                "the first column is not all 0 or 1, but the last is. "
                f"If that is the label, add data.label_column={free[-1]}"
            )
        label = free.pop(0)
    if len(free) < needed or (needed and len(free) > needed):
        and_weight = "" if weight is None else " and a weight"
        raise LayoutError(
            f"the rows have {width} columns; expected a label, {choice.num_dense} dense and "
            f"{choice.num_sparse} sparse features{and_weight}. "
            "Set features.num_dense and features.num_sparse, or give other columns' positions, "
            "from 0, in data.weight_column or data.id_column"
        )
    if dense is None:
        dense, free = tuple(free[: choice.num_dense]), free[choice.num_dense :]
    sparse = tuple(free) if sparse is None else sparse
    return Columns(names, label, weight, row_id, dense, sparse, is_named=False)


def listed(names: Sequence[str]) -> str:
    return ", ".join(name[:40] for name in names[:50]) + (", …" if len(names) > 50 else "")


_Positions = tuple[int, ...] | None


def chosen_positions(
    names: Sequence[str], choice: ColumnChoice, *, named: bool = True
) -> tuple[int | None, int | None, int | None, _Positions, _Positions]:
    """Of the label, weight, id, dense and sparse columns that the keys name."""
    for role in choice.may_lack:
        if not _is_among(getattr(choice, role), names):
            absent: dict[str, Any] = {role: None}
            choice = replace(choice, **absent)
    keys: dict[int, str] = {}

    def find(column: Column, key: str) -> int:
        position = _position(names, column, key, named)
        if position in keys:
            raise LayoutError(f"data.{keys[position]} and data.{key} both name {names[position]}")
        keys[position] = key
        return position

    def one(column: Column | None, key: str) -> int | None:
        return None if column is None else find(column, key)

    def many(columns: tuple[Column, ...] | None, key: str) -> _Positions:
        return None if columns is None else tuple(find(column, key) for column in columns)

    return (
        one(choice.label, "label_column"),
        one(choice.weight, "weight_column"),
        one(choice.id, "id_column"),
        many(choice.dense, "dense_columns"),
        many(choice.sparse, "sparse_columns"),
    )


def _position(names: Sequence[str], column: Column, key: str, named: bool) -> int:
    if isinstance(column, int):
        if column < len(names):
            return column
        raise LayoutError(f"data.{key} is {column}, but its columns are 0 to {len(names) - 1}")
    if not named:
        raise LayoutError(f"data.{key} is '{column}', but it has no header. Give a position from 0")
    exact = [at for at, name in enumerate(names) if name == column]
    found = exact or [at for at, name in enumerate(names) if name.lower() == column.lower()]
    if len(found) != 1:
        many = "several" if found else "none"
        raise LayoutError(
            f"data.{key} is '{column}', and it has {many} of that name: {listed(names)}"
        )
    return found[0]


def _label(names: Sequence[str], candidates: list[int], choice: ColumnChoice) -> int | None:
    if (trained := choice.trained) and trained.is_named and trained.label is not None:
        # Neither a column that training passed over, nor a click where it had another outcome.
        is_usual = is_label_name(trained.names[trained.label])
        candidates = [at for at in candidates if is_usual and names[at] not in trained.names]
    if len(candidates) > 1 and "label" in choice.may_lack:
        return None
    if len(candidates) > 1:
        choices = " and ".join(names[at] for at in candidates)
        raise LayoutError(f"{choices} could each be the label. Name it in data.label_column")
    return candidates[0] if candidates else None


def _numbered(
    names: Sequence[str], free: dict[int, str], pattern: re.Pattern[str]
) -> tuple[int, ...]:
    """By number, not by position or spelling, where C10 comes before C2."""
    by_number: dict[int, int] = {}
    for position, name in free.items():
        if match := pattern.fullmatch(name):
            other = by_number.setdefault(int(match[1]), position)
            if other != position:
                raise LayoutError(f"{names[other]} and {names[position]} name the same feature")
    return tuple(by_number[number] for number in sorted(by_number))


BINARY = {"0", "1", "0.0", "1.0"}


def _is_count(cells: Sequence[str]) -> bool:
    """More than one damaged label would explain."""
    return len({cell for cell in cells if cell not in BINARY}) > 1


def is_key(cells: Sequence[str]) -> bool:
    return len(set(cells)) == len(cells) > 2
