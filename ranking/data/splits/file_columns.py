"""Settles what the column keys leave to the first file: `rest`, and the numbers of features."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from ranking.core.config.checks import check_features
from ranking.core.config.settings import DataConfig, FeaturesConfig
from ranking.core.errors import ConfigError, DataError
from ranking.core.limits import MAX_COLUMNS
from ranking.core.system.storage import Location
from ranking.data.formats.columns.list_columns import likely_dense_list
from ranking.data.formats.columns.roles import (
    ColumnChoice,
    LayoutError,
    are_named,
    chosen_positions,
    named_roles,
)
from ranking.data.formats.columns.survey import Survey
from ranking.data.formats.detection import survey_of
from ranking.data.formats.reader import EmptyFileError, ReadSettings
from ranking.data.splits.raw_files import read_settings


def with_file_columns(
    data: DataConfig, features: FeaturesConfig, files: Sequence[Location]
) -> tuple[DataConfig, FeaturesConfig]:
    if data.dense_columns is None and data.sparse_columns is None:
        return data, features
    settings = read_settings(data, features)
    file, survey = first_survey(files, settings)
    if survey is None:
        if file and data.sparse_columns == "rest":
            raise ConfigError(f"data.sparse_columns is rest, but {file} has no named columns.")
        return data, features  # the scan says what is wrong
    try:
        data, counts = _settled(data, features, survey, settings.columns)
    except LayoutError as error:
        raise DataError(f"{file}: {error}.") from None
    for key, count in counts.items():
        if count > MAX_COLUMNS:
            kind = key.removeprefix("num_")
            raise DataError(
                f"{file}: data.{kind}_columns makes more than the limit of {MAX_COLUMNS:,} {kind} "
                "features. Name fewer."
            )
    features = replace(features, **counts)
    check_features(features)
    return data, features


def first_survey(
    files: Sequence[Location], settings: ReadSettings
) -> tuple[Location | None, Survey | None]:
    """Of the first file that has rows."""
    for file in files:
        try:
            with suppress(EmptyFileError):
                return file, survey_of(file, settings)
        except OSError as error:
            raise DataError(f"cannot read {file}: {error}") from None
    return None, None


def _settled(
    data: DataConfig, features: FeaturesConfig, survey: Survey, choice: ColumnChoice
) -> tuple[DataConfig, dict[str, Any]]:
    """With the numbers of features that were not set."""
    names, longest, counts = survey.names, survey.longest, {}
    is_named = not survey.is_ordered or are_named(names, choice)
    if choice.named_columns and not is_named and names[0] == "column 0":
        return data, {}  # the reader says that it has no header
    _, weight, row_id, dense, sparse = chosen_positions(names, choice)
    if is_named:
        found = named_roles(names, replace(choice, sparse=choice.sparse or ()))
        if dense is None and data.sparse_columns is not None:
            dense = found.dense or tuple(map(names.index, likely_dense_list(names, longest) or ()))
    if dense is not None and not features.is_set("num_dense"):
        counts["num_dense"] = sum(max(1, longest[at]) for at in dense)

    if data.sparse_columns == "rest":
        if is_named:
            rest = tuple(names[at] for at in found.without_role if at not in (dense or ()))
            data, count = replace(data, sparse_columns=rest), len(rest)
        else:  # the rest is what a file without names has anyway
            others = 1 + (weight is not None) + (row_id is not None)
            count = len(names) - others - (features.num_dense if dense is None else len(dense))
            data = replace(data, sparse_columns=None)
        if count < 1:
            raise LayoutError("data.sparse_columns is rest, and no column is left for it")
        if features.is_set("num_sparse") and count != features.num_sparse:
            raise LayoutError(
                f"data.sparse_columns=rest makes {count} features, but features.num_sparse is "
                f"{features.num_sparse}. Leave that key out"
            )
        counts["num_sparse"] = count
    elif sparse and not features.is_set("num_sparse"):
        sizes = {size for size in survey.counts[sparse[0]] if size}
        # A list of one size may be all the features, and then the number must be set or usual.
        may_be_all = len(sparse) == len(sizes) == 1 and sizes != {1} and data.format != "auto"
        counts["num_sparse"] = features.num_sparse if may_be_all else len(sparse)
    return data, counts
