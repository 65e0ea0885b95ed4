"""Whether evaluation, test and scored rows are of the same kind as those of training.

Rows of another kind would give predictions that seem sound and mean nothing, so they are refused.
`is_vouched` says that the user has set `data.encoded` for these rows.
"""

from collections.abc import Mapping
from functools import partial
from typing import Any

from ranking.core.errors import DataError
from ranking.data.encoding.encoding import Encoding
from ranking.data.encoding.seen_ids import SAMPLED_ROWS, SeenIds
from ranking.data.encoding.token_rule import is_hex_of_trained_numbers
from ranking.data.formats.columns.roles import listed
from ranking.data.formats.reader import Detected
from ranking.data.rows import RawRows
from ranking.data.scan.profile import ValueProfile
from ranking.data.scan.scan import Scan


def check_files(
    encoding: Encoding, scan: Scan, seen_ids: SeenIds | None, *, is_vouched: bool
) -> None:
    for file in scan.files:
        detected, findings = file.reader.detected, file.index.findings
        _check_profile(encoding, file.file, detected, file.index.profile, is_vouched)
        if findings.rewritten_tokens and not detected.is_text:
            check_rounded(encoding, f"{file.file}, {findings.first_rewritten}")
    if seen_ids and seen_ids.types_matter:
        firsts = {file.reader.detected.format: file for file in reversed(scan.files) if file.rows}
        for file in firsts.values():
            rows = file.read(0, min(file.rows, SAMPLED_ROWS))
            _check_types(seen_ids, file.file, file.reader.detected, rows, is_vouched)


def check_first_rows(
    encoding: Encoding,
    source: object,
    detected: Detected,
    rows: RawRows,
    seen_ids: SeenIds,
    *,
    is_vouched: bool,
) -> ValueProfile:
    """As `check_files`, for rows that no scan has seen. Returns their profile."""
    profile = ValueProfile.of(rows)
    _check_profile(encoding, source, detected, profile, is_vouched)
    _check_types(seen_ids, source, detected, rows, is_vouched)
    return profile


def position_warnings(encoding: Encoding, found: Mapping[Any, Detected]) -> list[str]:
    """Where rows have names of their own, and training had none to match them with."""
    trained = encoding.origin.columns
    unmatched = [source for source, each in found.items() if each.columns.has_unknown_names]
    if not unmatched or (trained and trained.is_named):
        return []
    return [
        f"the training data had no names, so the features of {unmatched[0]} are taken in this "
        f"order: {listed(found[unmatched[0]].columns.feature_names)}. Check that it was the same."
    ]


def check_rounded(encoding: Encoding, place: str) -> None:
    """For a token in a float that is too large to be exact."""
    if not encoding.origin.had_rounded_tokens:
        raise DataError(
            f"{place}: a token was stored as a float that has lost its digits, as 1234e567 and "
            "long ids do, and cannot be restored.\n"
            "Read the sparse columns as text: pandas.read_csv(..., dtype=str)."
        )


def _check_profile(
    encoding: Encoding, source: object, detected: Detected, profile: ValueProfile, is_vouched: bool
) -> None:
    trained = encoding.origin.profile
    if detected.is_prepared and not encoding.origin.was_prepared and _changes_values(encoding):
        raise DataError(
            f"{source} is a prepared shard outside its folder, and would be encoded twice.\n"
            "Give the folder, or the raw rows."
        )
    if trained is None:
        return
    if not encoding.encoded:
        _check_tokens(encoding, source, detected, profile, is_vouched)
    if {*trained.count_features} & {*profile.transformed.get(encoding.dense_transform, ())}:
        raise DataError(
            f"the dense values of {source} are {encoding.dense_transform} of counts already, and "
            "would be transformed twice.\nGive the raw rows, or the folder of prepared ones."
        )


def _check_tokens(
    encoding: Encoding, source: object, detected: Detected, profile: ValueProfile, is_vouched: bool
) -> None:
    trained, name = encoding.origin.profile or ValueProfile(), partial(_feature_name, detected)
    numbers = {*trained.hex_features} & {*profile.many_number_features}
    if len(profile.number_features) == encoding.num_sparse:  # as in a file of ids
        numbers |= {*trained.word_features}
    if numbers and not is_vouched:
        meant = "the values of hex tokens" if trained.are_all_hex else "the tokens themselves"
        raise DataError(
            f"{source}: {name(min(numbers))} holds numbers, like encoded ids, but the model takes "
            f"raw tokens.\nGive the raw rows. If the numbers are {meant}, add data.encoded=false."
        )
    tokens = {*trained.many_number_features} & {*profile.hex_features}
    are_values = is_hex_of_trained_numbers(encoding, profile)
    if (tokens or are_values) and not (are_values and is_vouched):
        remedy = "If those are the values of such tokens, add data.encoded=false."
        raise DataError(
            f"{source}: {name(min(tokens, default=0))} holds tokens like 68fd1e64, but the model "
            f"is trained on whole numbers.\n{remedy if are_values else 'Give it the same.'}"
        )


def _check_types(
    seen_ids: SeenIds, source: object, detected: Detected, rows: RawRows, is_vouched: bool
) -> None:
    feature = seen_ids.mistyped_feature(detected, rows, is_vouched)
    if feature is not None:
        raise DataError(
            f"{source}: {_feature_name(detected, feature)} is not stored as it was for "
            "training, and to the release that encoded those rows, 17 and '17' are different "
            "tokens, as are True and 'True'.\nGive the column the type that it had, or train "
            "or prepare anew, after which any type will do."
        )


def _feature_name(detected: Detected, feature: int) -> str:
    """One column may hold all the sparse features."""
    names = detected.columns.names_of(detected.columns.sparse)
    return names[min(feature, len(names) - 1)]


def _changes_values(encoding: Encoding) -> bool:
    keeps_ids = encoding.encoded and not encoding.vocabulary
    return not keeps_ids or encoding.dense_transform != "none"
