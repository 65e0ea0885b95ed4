"""Compiled parsers for one cell of text: `data[start:stop]`."""

from typing import Literal

import numpy as np

from ranking.core.kernels.jit import kernel
from ranking.data.rows import MISSING

# Which token a stored value is. Under "plain", a number or a boolean is one token, whatever its
# type or spelling. Under "hex_values", a typed number is the token's own value instead: 255 is ff.
# Version 1 of the stored formats did that too, and took text byte for byte ("v1"). Its runs on text
# must have such numbers spelled out ("v1_text").
TokenRule = Literal["plain", "hex_values", "v1", "v1_text"]
IDS, PLAIN_TOKENS, V1_TOKENS = range(3)  # how the kernels read a sparse cell

INVALID = -2
NO_MARK = -1
LIST_MARKS = r"""[\[\]'"]"""
MISSING_SPELLINGS = ("", "na", "n/a", "nan", "null", "none", "\\n", "#n/a", "<na>")

_HEX_VALUE = np.full(256, 255, np.uint8)
_HEX_VALUE[np.frombuffer(b"0123456789abcdefABCDEF", np.uint8)] = [*range(16), *range(10, 16)]

_MISSING_WORDS = np.array([int.from_bytes(word.encode()) for word in MISSING_SPELLINGS])
_FALSE, _TRUE = int.from_bytes(b"false"), int.from_bytes(b"true")
_NO, _YES = int.from_bytes(b"no"), int.from_bytes(b"yes")
_PLUS, _COMMA, _MINUS, _POINT, _ZERO, _ONE, _NINE, _COLON, _E, _UTC = b"+,-.019:eZ"
_SPACE, _QUOTE, _NEWLINE, _RETURN = b' "\n\r'
# Marks that group thousands and are never a decimal mark.
_GROUP_MARKS = np.array([int.from_bytes(mark.encode()) for mark in " '\u00a0\u202f\u2019"])
_DATE_BYTES, _TIME_BYTES = len("2015-02-15"), len("2015-02-15 00:00:00")
_MAX_TIME_BYTES = len("2015-02-15 00:00:00.000000000+00:00")
_UPPER_A, _UPPER_Z, _TO_LOWER = ord("A"), ord("Z"), 32
_FNV_START, _FNV_PRIME = np.uint64(0xCBF29CE484222325), np.uint64(0x100000001B3)
_POWERS_OF_TEN = np.array([float(10**power) for power in range(200)])
_MAX_POWER = 400  # beyond any float, and so it bounds the zeros that are spelled out


def reading_of(encoded: bool, rule: TokenRule) -> int:
    if encoded:
        return IDS
    return V1_TOKENS if rule in ("v1", "v1_text") else PLAIN_TOKENS


@kernel(_nrt=False)
def trimmed(data: np.ndarray, start: int, stop: int) -> tuple[int, int]:
    while start < stop and data[start] == _SPACE:
        start += 1
    while start < stop and data[stop - 1] == _SPACE:
        stop -= 1
    return start, stop


@kernel(_nrt=False)
def _word(data: np.ndarray, start: int, stop: int) -> int:
    """Up to seven letters in lower case, as one number."""
    word = 0
    for position in range(start, stop):
        byte = data[position]
        if byte == 0:
            return -1
        word = word << 8 | (byte + _TO_LOWER if _UPPER_A <= byte <= _UPPER_Z else byte)
    return word


@kernel(_nrt=False)
def is_missing(data: np.ndarray, start: int, stop: int) -> bool:
    if stop - start > 4:
        return False
    word = _word(data, start, stop)
    for missing in _MISSING_WORDS:  # noqa: SIM110 - Numba has no generator expressions
        if word == missing:
            return True
    return False


@kernel(_nrt=False)
def _boolean(data: np.ndarray, start: int, stop: int) -> int:
    """1, 0 or INVALID."""
    word = _word(data, start, stop) if stop - start <= 5 else 0
    return 1 if word == _TRUE else 0 if word == _FALSE else INVALID


@kernel(_nrt=False)
def parse_number(
    data: np.ndarray, start: int, stop: int, point: int, group: int
) -> tuple[bool, float]:
    """(whether it is a number or missing, its value or NaN).

    `point` is the decimal mark. `group` is the point or comma between thousands, or NO_MARK.
    """
    start, stop = trimmed(data, start, stop)
    if is_missing(data, start, stop):
        return True, np.nan
    truth = _boolean(data, start, stop)
    if truth != INVALID:
        return True, np.float64(truth)
    negative = data[start] == _MINUS
    position = start + (1 if negative or data[start] == _PLUS else 0)
    mantissa, exponent, digits, in_fraction, is_grouped = 0, 0, 0, False, False
    while position < stop:
        byte = data[position]
        if _ZERO <= byte <= _NINE:
            digits += 1
            if mantissa < 10**17:
                mantissa = mantissa * 10 + byte - _ZERO
                if in_fraction:
                    exponent -= 1
            elif not in_fraction:
                exponent += 1
        elif byte == point and not in_fraction:
            in_fraction = True
        else:
            may_group = is_grouped or (digits <= 3 and mantissa > 0)
            after = _after_group_mark(data, position, stop, group)
            if in_fraction or not may_group or after == position:
                break
            position, is_grouped = after - 1, True
        position += 1
    if digits == 0:
        return False, np.nan
    if position < stop:
        valid, power = _parse_exponent(data, position, stop)
        if not valid:
            return False, np.nan
        exponent += power
    scale = _POWERS_OF_TEN[min(abs(exponent), len(_POWERS_OF_TEN) - 1)]
    value = mantissa / scale if exponent < 0 else mantissa * scale
    return True, -value if negative else value


@kernel(_nrt=False)
def _after_group_mark(data: np.ndarray, start: int, stop: int, group: int) -> int:
    """Where its three digits start; `start` if there is no such mark."""
    after = start
    while after < min(stop, start + 3) and not _ZERO <= data[after] <= _NINE:
        after += 1
    end = after
    while end < stop and _ZERO <= data[end] <= _NINE:
        end += 1
    mark = _word(data, start, after)
    is_mark = mark == group != NO_MARK
    for other in _GROUP_MARKS:
        is_mark |= mark == other
    return after if is_mark and end - after == 3 else start


@kernel(_nrt=False)
def parse_label(data: np.ndarray, start: int, stop: int, point: int) -> float:
    """A number's value, 1 and 0 for yes and no, NaN if missing, or a number for other words."""
    is_number, number = parse_number(data, start, stop, point, np.int64(NO_MARK))
    if is_number:
        return number
    start, stop = trimmed(data, start, stop)
    word = _word(data, start, stop) if stop - start <= 3 else 0
    if word == _YES or word == _NO:
        return 1.0 if word == _YES else 0.0
    hashed = _FNV_START
    for position in range(start, stop):
        hashed = _hash_on(hashed, _word(data, position, position + 1))
    return 2.0**52 + np.float64(hashed & np.uint64(2**52 - 1))


@kernel(_nrt=False)
def _parse_exponent(data: np.ndarray, start: int, stop: int) -> tuple[bool, int]:
    if data[start] | _TO_LOWER != _E or start + 1 == stop:
        return False, 0
    negative = data[start + 1] == _MINUS
    first = start + (2 if negative or data[start + 1] == _PLUS else 1)
    power = 0
    for position in range(first, stop):
        if not _ZERO <= data[position] <= _NINE:
            return False, 0
        power = min(power * 10 + data[position] - _ZERO, 10**9)
    return first < stop, -power if negative else power


@kernel(_nrt=False)
def _without_zero_fraction(data: np.ndarray, start: int, stop: int) -> int:
    """Where "260.0" ends as "260": data frames write whole numbers so beside missing values."""
    end = stop
    while end > start and data[end - 1] == _ZERO:
        end -= 1
    if end == stop or end - 1 <= start or (data[end - 1] != _POINT and data[end - 1] != _COMMA):
        return stop
    for position in range(start + (1 if data[start] == _MINUS else 0), end - 1):
        if not _ZERO <= data[position] <= _NINE:
            return stop
    return end - 1


@kernel(_nrt=False)
def parse_sparse(data: np.ndarray, start: int, stop: int, reading: int) -> int:
    """A token or an id, or MISSING. What is no id is INVALID."""
    if reading != V1_TOKENS:
        start, stop = trimmed(data, start, stop)
    stop = _without_zero_fraction(data, start, stop)
    is_minus_one = stop - start == 2 and data[start] == _MINUS and data[start + 1] == _ONE
    if is_minus_one or is_missing(data, start, stop):
        return MISSING
    value = INVALID if reading == IDS else _hex(data, start, stop)
    if value != INVALID:
        return value
    if reading != V1_TOKENS:
        value = _boolean(data, start, stop)
        if value == INVALID:
            value = _decimal(data, start, stop, reading == IDS)
        if value != INVALID or reading == IDS:
            return value
    is_time = reading != V1_TOKENS and _is_time(data, start, stop)
    if is_time:
        stop = _time_end(data, start, stop)
    hashed = _FNV_START
    for position in range(start, stop):
        byte = data[position]
        if byte <= _QUOTE and reading != V1_TOKENS and position + 1 < stop:
            # CSV doubles a quote, and Windows adds a return, so neither counts in any format.
            following = data[position + 1]
            if byte == following == _QUOTE or (byte == _RETURN and following == _NEWLINE):
                continue
        if not (is_time and (byte == _COLON or position - start == _DATE_BYTES)):
            hashed = _hash_on(hashed, byte)
    return np.int64(hashed >> np.uint64(1)).item()


@kernel(_nrt=False)
def _is_time(data: np.ndarray, start: int, stop: int) -> bool:
    """Whether it is like 2015-02-15 00:00:00, perhaps with a fraction and a zone."""
    if not _TIME_BYTES <= stop - start <= _MAX_TIME_BYTES:
        return False
    for position in range(start + _DATE_BYTES + 1, stop):
        if not _PLUS <= data[position] <= _COLON and data[position] != _UTC:
            return False
    has_date = data[start + 4] == data[start + 7] == _MINUS
    return bool(has_date and data[start + 13] == data[start + 16] == _COLON)


@kernel(_nrt=False)
def _time_end(data: np.ndarray, start: int, stop: int) -> int:
    """Without what only some writers spell out: the zone, a fraction's last zeros, and midnight."""
    seconds = start + _TIME_BYTES
    for position in range(seconds, stop):
        if data[position] == _UTC or data[position] == _PLUS or data[position] == _MINUS:
            stop = position
            break
    while stop > seconds and (data[stop - 1] == _ZERO or data[stop - 1] == _POINT):
        stop -= 1
    for position in range(start + _DATE_BYTES + 1, stop):
        if data[position] != _ZERO and data[position] != _COLON:
            return stop
    return start + _DATE_BYTES


@kernel(_nrt=False)
def _hash_on(hashed: np.uint64, byte: int) -> np.uint64:
    """A step of FNV-1a."""
    return (hashed ^ np.uint64(byte)) * _FNV_PRIME


@kernel(_nrt=False)
def _hex(data: np.ndarray, start: int, stop: int) -> int:
    """The value of up to 15 hex digits, or INVALID."""
    if stop - start > 15:
        return INVALID
    value = 0
    for position in range(start, stop):
        digit = _HEX_VALUE[data[position]]
        if digit > 15:
            return INVALID
        value = value << 4 | digit
    return value


@kernel(_nrt=False)
def _decimal(data: np.ndarray, start: int, stop: int, as_id: bool) -> int:
    """The id or the token of a number's plain spelling, in which +0.50e1 is 5. Else INVALID."""
    is_number, position, top, bottom = _significant_digits(data, start, stop)
    if not is_number:
        return INVALID
    if top == bottom:
        return 0
    is_negative = data[start] == _MINUS
    if is_negative and top == 1 and bottom == 0 and data[position] == _ONE:
        return MISSING
    hashed = _hash_on(_FNV_START, np.int64(_MINUS)) if is_negative else _FNV_START
    value, base = np.uint64(0), np.uint64(10 if as_id else 16)
    for place in range(max(top, 1) - 1, min(bottom, 0) - 1, -1):
        byte = np.int64(_ZERO)
        if bottom <= place < top:
            if data[position] == _POINT:
                position += 1
            byte = np.int64(data[position])
            position += 1
        if place == -1:
            hashed = _hash_on(hashed, np.int64(_POINT))
        hashed, value = _hash_on(hashed, byte), value * base + np.uint64(byte - _ZERO)
    if not is_negative and bottom >= 0 and top <= (19 if as_id else 15):
        return np.int64(value).item() if value < np.uint64(2**63) else INVALID
    return INVALID if as_id else np.int64(hashed >> np.uint64(1)).item()


@kernel(_nrt=False)
def _significant_digits(data: np.ndarray, start: int, stop: int) -> tuple[bool, int, int, int]:
    """Whether it is a number; where those digits start; and their places, from 10^(top - 1) down
    to 10^bottom. An exponent needs a point or a sign, as 12e4 is a hex token.
    """
    end = start + (1 if data[start] == _MINUS or data[start] == _PLUS else 0)
    digits, whole_digits, position, first, last = 0, -1, 0, 0, 0
    while end < stop:
        if _ZERO <= data[end] <= _NINE:
            if data[end] != _ZERO:
                if not last:
                    position, first = end, digits
                last = digits + 1
            digits += 1
        elif data[end] == _POINT and whole_digits < 0:
            whole_digits = digits
        else:
            break
        end += 1
    is_number, power = digits > 0, 0
    if is_number and end < stop:
        is_number, power = _parse_exponent(data, end, stop)
        is_number = is_number and (whole_digits >= 0 or data[end + 1] < _ZERO)
    ones = (digits if whole_digits < 0 else whole_digits) + power
    return is_number and abs(power) <= _MAX_POWER, position, ones - first, ones - last


@kernel(_nrt=False)
def is_spreadsheet_number(data: np.ndarray, start: int, stop: int) -> bool:
    """Whether a token reads like 2.42E+05, as a spreadsheet rewrites one such as 00242e03."""
    for position in range(start + 1, stop - 1):
        if data[position] | _TO_LOWER == _E and data[position + 1] == _PLUS:
            group = np.int64(NO_MARK)
            as_point = parse_number(data, start, stop, np.int64(_POINT), group)[0]
            return as_point or parse_number(data, start, stop, np.int64(_COMMA), group)[0]
    return False
