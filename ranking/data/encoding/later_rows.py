"""Reads rows for an encoding that training has settled: evaluation, test and scored rows alike."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from ranking.core.errors import DataError
from ranking.core.system.storage import Location
from ranking.data.encoding.encoding import Encoding
from ranking.data.formats.cells import TokenRule
from ranking.data.formats.columns.roles import listed
from ranking.data.formats.reader import Detected, ReadSettings
from ranking.data.scan.looks import Looks
from ranking.data.scan.scan import Scan, scan_files


def settings_for(encoding: Encoding, asked: ReadSettings) -> ReadSettings:
    """`asked.encoded` is None, unless the user has vouched for these rows."""
    return replace(
        asked,
        columns=replace(asked.columns, trained=encoding.origin.columns),
        encoded=encoding.encoded,
        rule=rule_for(encoding.rule, encoding.origin.looks, asked.encoded is False),
        bag_features=encoding.bag_features or (),
    )


def rule_for(trained: TokenRule, looks: Looks | None, is_vouched: bool) -> TokenRule:
    """To vouch for numbers beside hex tokens is to say that they are the values of such tokens."""
    if is_vouched and trained != "plain":
        return "v1"
    return "hex_values" if is_vouched and looks and looks.are_all_hex else trained


def scan_for(
    encoding: Encoding,
    files: Sequence[Location],
    asked: ReadSettings,
    cache: Location,
    max_rows: int | None,
    on_file: Callable[[int, int], None],
    headers_only: bool = True,
) -> Scan:
    settings = settings_for(encoding, asked)
    scan = scan_files(files, settings, cache, max_rows, on_file, headers_only=headers_only)
    check_files(encoding, scan, is_vouched=asked.encoded is not None)
    return scan


def check_files(encoding: Encoding, scan: Scan, is_vouched: bool) -> None:
    for file in scan.files:
        detected, findings = file.reader.detected, file.index.findings
        check_looks(encoding, file.file, detected, file.index.looks, is_vouched)
        if findings.rewritten_tokens and detected.format != "tsv":
            check_rounded(encoding, f"{file.file}, {findings.first_rewritten}")


def check_looks(
    encoding: Encoding, source: object, detected: Detected, looks: Looks, is_vouched: bool
) -> None:
    """Refuses rows of another kind than those of training."""
    trained = encoding.origin.looks
    if detected.is_prepared and not encoding.origin.was_prepared and _changes_values(encoding):
        raise DataError(
            f"{source} is a prepared shard outside its folder, and would be encoded twice.\n"
            "Give the folder, or the raw rows."
        )
    if trained is None:
        return
    if not encoding.encoded:
        _check_tokens(encoding, source, detected, looks, is_vouched)
    if {*trained.count_features} & {*looks.transformed.get(encoding.dense_transform, ())}:
        raise DataError(
            f"the dense values of {source} are {encoding.dense_transform} of counts already, and "
            "would be transformed twice.\nGive the raw rows, or the folder of prepared ones."
        )


def _check_tokens(
    encoding: Encoding, source: object, detected: Detected, looks: Looks, is_vouched: bool
) -> None:
    trained, name = encoding.origin.looks or Looks(), feature_namer(detected)
    numbers = {*trained.hex_features} & {*looks.many_number_features}
    if len(looks.number_features) == len(encoding.vocab_sizes):  # as in a file of ids
        numbers |= {*trained.word_features}
    if numbers and not is_vouched:
        meant = "the values of hex tokens" if trained.are_all_hex else "the tokens themselves"
        raise DataError(
            f"{source}: {name(min(numbers))} holds numbers, like encoded ids, but the model takes "
            f"raw tokens.\nGive the raw rows. If the numbers are {meant}, add data.encoded=false."
        )
    tokens = {*trained.many_number_features} & {*looks.hex_features}
    are_values = _stand_for_numbers(encoding, looks)
    if (tokens or are_values) and not (are_values and is_vouched):
        remedy = "If those are the values of such tokens, add data.encoded=false."
        raise DataError(
            f"{source}: {name(min(tokens, default=0))} holds tokens like 68fd1e64, but the model "
            f"is trained on whole numbers.\n{remedy if are_values else 'Give it the same.'}"
        )


def for_looks(encoding: Encoding, looks: Iterable[Looks], source: object) -> Encoding:
    """For checked rows, which may be the hex tokens whose values training had as numbers."""
    found = {_stand_for_numbers(encoding, each) for each in looks}
    if len(found) > 1:
        raise DataError(f"{source} mixes hex tokens with their values.\nGive one kind.")
    return replace(encoding, reads_hex_as_numbers=True) if any(found) else encoding


def _stand_for_numbers(encoding: Encoding, looks: Looks) -> bool:
    trained = encoding.origin.looks
    return bool(not encoding.encoded and trained and trained.are_hashes and looks.are_mostly_hex)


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


def feature_namer(detected: Detected) -> Callable[[int], str]:
    """One column may hold all the sparse features."""
    names = detected.columns.names_of(detected.columns.sparse)
    return lambda feature: names[min(feature, len(names) - 1)]


def _changes_values(encoding: Encoding) -> bool:
    keeps_ids = encoding.encoded and not encoding.vocabulary
    return not keeps_ids or encoding.dense_transform != "none"
