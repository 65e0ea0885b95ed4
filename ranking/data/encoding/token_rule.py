"""Chooses the `TokenRule`, which says what token a stored value is.

New training takes "plain". The others are for users who vouch that numbers stand for hex tokens,
and for what version 1 stored, which read every file by "v1".
"""

from collections.abc import Callable, Iterable
from dataclasses import replace

from ranking.core.config.formats import FORMATS
from ranking.core.errors import DataError
from ranking.data.encoding.encoding import Encoding
from ranking.data.formats.cells import TokenRule
from ranking.data.formats.columns.tokens_or_ids import HEX_TOKEN
from ranking.data.scan.profile import ValueProfile


def rule_to_store(read_by: TokenRule, training_formats: Iterable[str]) -> TokenRule:
    """After training on text alone, typed numbers must be spelled out to be the same tokens."""
    if read_by == "v1" and all(FORMATS[name].is_text for name in training_formats):
        return "v1_text"
    return read_by


def rule_to_read_by(stored: TokenRule) -> TokenRule:
    """The other way: that by which the training files themselves were read."""
    return "v1" if stored == "v1_text" else stored


def rule_for_new_rows(
    stored: TokenRule, trained: ValueProfile | None, is_vouched: bool
) -> TokenRule:
    """To vouch for numbers beside hex tokens is to say that they are the values of such tokens."""
    if is_vouched and stored != "plain":
        return "v1"
    return "hex_values" if is_vouched and trained and trained.are_all_hex else stored


def rule_for_table(
    rule: TokenRule, texts: Iterable[str], gives_known_tokens: Callable[[TokenRule], bool]
) -> TokenRule:
    """To version 1, numbers beside Criteo's tokens were such tokens, as pandas reads them.

    `texts` are the first sparse cells that are text. Training may have had the numbers too.
    """
    if rule != "v1":
        return rule
    texts = list(texts)
    if texts and all(map(HEX_TOKEN.fullmatch, texts)) and gives_known_tokens("v1_text"):
        return "v1_text"
    return rule


def is_hex_of_trained_numbers(encoding: Encoding, profile: ValueProfile) -> bool:
    """Whether rows hold hex tokens, where training had numbers like the values of such."""
    trained = encoding.origin.profile
    return bool(not encoding.encoded and trained and trained.are_hashes and profile.are_mostly_hex)


def with_hex_reading(
    encoding: Encoding, profiles: Iterable[ValueProfile], source: object
) -> Encoding:
    """For checked rows, which may be the hex tokens whose values training had as numbers."""
    found = {is_hex_of_trained_numbers(encoding, profile) for profile in profiles}
    if len(found) > 1:
        raise DataError(f"{source} mixes hex tokens with their values.\nGive one kind.")
    return replace(encoding, reads_hex_as_numbers=True) if any(found) else encoding
