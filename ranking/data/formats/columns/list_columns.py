"""Column mapping where a column may hold lists: bags, or all the features of one kind."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from ranking.data.formats.columns.matching import matched_columns
from ranking.data.formats.columns.roles import ColumnChoice, Columns, LayoutError, columns_by_name

_DENSE_LIST = re.compile(r"(dense|numeric(al)?|int(eger)?)[-_]?(features?)?", re.IGNORECASE)
_SPARSE_LIST = re.compile(r"(sparse|cat(egorical)?)[-_]?(features?|ids)?|ids", re.IGNORECASE)


def columns_with_lists(
    names: Sequence[str], longest: Sequence[int], choice: ColumnChoice, *, ordered: bool
) -> Columns:
    """`longest` is the most values that each column has in a row, among the first rows."""
    detect = partial(_detect, names, longest, ordered)
    return matched_columns(names, [], choice, detect, ordered=ordered)


def likely_dense_list(names: Sequence[str], longest: Sequence[int]) -> tuple[str] | None:
    return _likely_list(names, longest, _DENSE_LIST)


def _likely_list(
    names: Sequence[str], longest: Sequence[int], pattern: re.Pattern[str]
) -> tuple[str] | None:
    lists = (name for name, count in zip(names, longest, strict=True) if count > 1)
    return next(((name,) for name in lists if pattern.fullmatch(name)), None)


def _detect(
    names: Sequence[str], longest: Sequence[int], ordered: bool, choice: ColumnChoice
) -> Columns:
    dense, sparse = choice.dense, choice.sparse
    if dense is None and choice.num_dense:
        dense = likely_dense_list(names, longest)
    if sparse is None:
        sparse = _likely_list(names, longest, _SPARSE_LIST)
    packed = replace(
        choice,
        dense=dense,
        sparse=sparse,
        num_dense=len(dense) if dense else choice.num_dense,
        num_sparse=len(sparse) if sparse else choice.num_sparse,
    )
    try:
        # A list of a likely name may be something else, beside one column for each feature.
        return columns_by_name(names, choice, ordered=ordered)
    except LayoutError:
        if packed == choice:
            raise
    columns = columns_by_name(names, packed, ordered=ordered)
    for kind, found, expected in (
        ("dense", columns.dense, choice.num_dense),
        ("sparse", columns.sparse, choice.num_sparse),
    ):
        if len(found) == 1 and 0 < longest[found[0]] < expected:
            raise LayoutError(
                f"features.num_{kind} is {expected}, but {names[found[0]]} has no more than "
                f"{longest[found[0]]} in a row. Set features.num_{kind}={longest[found[0]]}"
            )
    if 1 < len(columns.sparse) != choice.num_sparse:
        raise LayoutError(
            f"data.sparse_columns names {len(columns.sparse)} columns, but features.num_sparse is "
            f"{choice.num_sparse}"
        )
    if not 1 < len(columns.dense) != choice.num_dense:
        return columns
    widths = tuple(max(1, longest[at]) for at in columns.dense)
    if choice.trained and len(choice.trained.dense_widths) == len(widths):
        widths = choice.trained.dense_widths  # the first rows may all lack a vector
    if sum(widths) != choice.num_dense:
        raise LayoutError(
            f"its dense columns hold {sum(widths)} values, but features.num_dense is "
            f"{choice.num_dense}. Leave that key out"
        )
    return replace(columns, dense_widths=widths)
