"""Compiled parsers of up to eight digits at once, without a branch, so that loops vectorize."""

import numpy as np

from ranking.core.kernels.intrinsics import lowest_one
from ranking.core.kernels.jit import kernel

NOT_DIGITS = -3


def _each(byte: int) -> np.uint64:
    return np.uint64(byte * 0x0101010101010101)


_ZEROS, _NIBBLES, _TOP_BITS, _LOW_BITS, _CASE_BITS = map(_each, (ord("0"), 15, 128, 1, 32))
# Adding one of these sets the top bit of each byte that has reached the character.
_FROM_0, _PAST_9, _FROM_A, _PAST_F = (_each(128 - ord(character)) for character in "0:ag")
_PAIRS, _FOURS, _EIGHTS = map(np.uint64, (0x00FF00FF00FF00FF, 0x0000FFFF0000FFFF, 0xFFFFFFFF))


@kernel(forceinline=True)
def _padded(word: np.uint64, size: int) -> np.uint64:
    """The first `size` characters, after leading zeros. A shift by 64 must be made in halves."""
    half = np.uint64(4) * min(np.uint64(size), np.uint64(8))
    rest = np.uint64(32) - half
    return word << rest << rest | _ZEROS >> half >> half


@kernel(forceinline=True)
def _joined(digits: np.uint64, base: int) -> np.int64:
    pairs = (digits * np.uint64(base) + (digits >> np.uint64(8))) & _PAIRS
    fours = (pairs * np.uint64(base**2) + (pairs >> np.uint64(16))) & _FOURS
    return np.int64((fours * np.uint64(base**4) + (fours >> np.uint64(32))) & _EIGHTS)


@kernel(forceinline=True)
def decimal_value(word: np.uint64, size: int) -> np.int64:
    """Of the word's first `size` characters, or NOT_DIGITS; also that beyond eight."""
    text = _padded(word, size)
    valid = (text + _FROM_0) & ~(text + _PAST_9) & ~text & _TOP_BITS
    value = _joined(text & _NIBBLES, 10)
    return value if (valid == _TOP_BITS) & (size <= 8) else np.int64(NOT_DIGITS)


@kernel(forceinline=True)
def hex_value(word: np.uint64, size: int) -> np.int64:
    """As `decimal_value`, in either case."""
    text = _padded(word, size)
    lower = text | _CASE_BITS
    letters = (lower + _FROM_A) & ~(lower + _PAST_F)
    valid = ((text + _FROM_0) & ~(text + _PAST_9) | letters) & ~text & _TOP_BITS
    value = _joined((text & _NIBBLES) + (letters >> np.uint64(7) & _LOW_BITS) * np.uint64(9), 16)
    return value if (valid == _TOP_BITS) & (size <= 8) else np.int64(NOT_DIGITS)


@kernel(forceinline=True)
def fixed_point_value(word: np.uint64, second: np.uint64, size: int, point: int) -> np.float64:
    """Of two words: one to seven digits, then perhaps the point and up to eight. Else negative."""
    others = word ^ _LOW_BITS * np.uint64(point)
    points = ~((others & ~_TOP_BITS) + ~_TOP_BITS | others) & _TOP_BITS
    whole_size = min(size, lowest_one(points) >> 3)
    fraction_size = max(0, size - whole_size - 1)
    shift = np.uint64(8 * (whole_size & 7))
    after = word >> shift >> np.uint64(8) | second << np.uint64(56) - shift
    whole, fraction = decimal_value(word, whole_size), decimal_value(after, fraction_size)
    scale = (10.0 if fraction_size & 1 else 1.0) * (1e2 if fraction_size & 2 else 1.0)
    scale *= (1e4 if fraction_size & 4 else 1.0) * (1e8 if fraction_size & 8 else 1.0)
    # Below 10^15 the sum is exact, so the division rounds once, as it does from the digits.
    value = (np.int32(whole) * scale + np.int32(fraction)) / scale
    is_valid = (whole_size > 0) & (whole_size < 8) & (whole >= 0) & (fraction >= 0)
    return value if is_valid else np.float64(NOT_DIGITS)
