"""Compiled parsers for one cell of text: `data[start:stop]`."""

import numpy as np

from ranking.core.jit import kernel
from ranking.data.rows import MISSING

INVALID = -2
MISSING_SPELLINGS = ("", "na", "n/a", "nan", "null", "none", "\\n", "#n/a", "<na>")

HEX_VALUE = np.full(256, 255, np.uint8)
HEX_VALUE[np.frombuffer(b"0123456789abcdefABCDEF", np.uint8)] = [*range(16), *range(10, 16)]

_MISSING_WORDS = np.array([int.from_bytes(word.encode()) for word in MISSING_SPELLINGS])
_FALSE, _TRUE = int.from_bytes(b"false"), int.from_bytes(b"true")
_PLUS, _COMMA, _MINUS, _POINT, _ZERO, _ONE, _NINE, _E = b"+,-.019e"
_NEWLINE, _RETURN, _SPACE, _QUOTE = b'\n\r "'
_UPPER_A, _UPPER_Z, _TO_LOWER = ord("A"), ord("Z"), 32


@kernel()
def find_cell(data: np.ndarray, start: int, delimiter: int) -> tuple[int, int, int]:
    """The bounds of a cell's text, without quotes and spaces, and the position of its end mark."""
    while data[start] == _SPACE and delimiter != _SPACE:
        start += 1
    end, quoted = start, False
    while data[end] != _NEWLINE and (quoted or data[end] != delimiter):
        if data[end] == _QUOTE and data[start] == _QUOTE:
            quoted = not quoted
        end += 1
    stop = end
    while stop > start and (data[stop - 1] == _SPACE or data[stop - 1] == _RETURN):
        stop -= 1
    if stop - start >= 2 and data[start] == _QUOTE and data[stop - 1] == _QUOTE:
        start, stop = start + 1, stop - 1
        while start < stop and data[start] == _SPACE:
            start += 1
        while start < stop and data[stop - 1] == _SPACE:
            stop -= 1
    return start, stop, end


@kernel()
def _word(data: np.ndarray, start: int, stop: int) -> int:
    """Up to seven letters in lower case, as one number."""
    word = 0
    for position in range(start, stop):
        byte = data[position]
        if byte == 0:
            return -1
        word = word << 8 | (byte + _TO_LOWER if _UPPER_A <= byte <= _UPPER_Z else byte)
    return word


@kernel()
def is_missing(data: np.ndarray, start: int, stop: int) -> bool:
    if stop - start > 4:
        return False
    word = _word(data, start, stop)
    for missing in _MISSING_WORDS:  # noqa: SIM110 - Numba has no generator expressions
        if word == missing:
            return True
    return False


@kernel()
def parse_number(data: np.ndarray, start: int, stop: int, point: int) -> tuple[bool, float]:
    """(whether it is a number or missing, its value or NaN). `point` is the decimal mark."""
    if is_missing(data, start, stop):
        return True, np.nan
    if stop - start <= 5 and _word(data, start, stop) in (_FALSE, _TRUE):
        return True, 1.0 if _word(data, start, stop) == _TRUE else 0.0
    negative = data[start] == _MINUS
    position = start + (1 if negative or data[start] == _PLUS else 0)
    mantissa, exponent, digits, in_fraction = 0, 0, 0, False
    while position < stop:
        byte = data[position]
        if _ZERO <= byte <= _NINE:
            digits += 1
            if mantissa < 10**17:
                mantissa = mantissa * 10 + byte - _ZERO
                exponent -= in_fraction
            elif not in_fraction:
                exponent += 1
        elif byte == point and not in_fraction:
            in_fraction = True
        else:
            break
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


_POWERS_OF_TEN = np.array([float(10**power) for power in range(200)])


@kernel()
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


@kernel()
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


@kernel()
def _is_absent(data: np.ndarray, start: int, stop: int) -> bool:
    minus_one = stop - start == 2 and data[start] == _MINUS and data[start + 1] == _ONE
    return minus_one or is_missing(data, start, stop)


@kernel()
def parse_id(data: np.ndarray, start: int, stop: int) -> int:
    """A decimal id, MISSING or INVALID."""
    stop = _without_zero_fraction(data, start, stop)
    if _is_absent(data, start, stop):
        return MISSING
    if stop - start > 18:
        return INVALID
    value = 0
    for position in range(start, stop):
        if not _ZERO <= data[position] <= _NINE:
            return INVALID
        value = value * 10 + data[position] - _ZERO
    return value


@kernel()
def parse_token(data: np.ndarray, start: int, stop: int) -> int:
    """MISSING, the value of up to 15 hex digits, or else a 63-bit FNV-1a hash of the text."""
    stop = _without_zero_fraction(data, start, stop)
    if _is_absent(data, start, stop):
        return MISSING
    value, is_hex = 0, stop - start <= 15
    hashed = np.uint64(0xCBF29CE484222325)
    for position in range(start, stop):
        digit = HEX_VALUE[data[position]]
        is_hex = is_hex and digit < 16
        value = value << 4 | digit
        hashed = (hashed ^ np.uint64(data[position])) * np.uint64(0x100000001B3)
    return value if is_hex else np.int64(hashed >> np.uint64(1)).item()


@kernel()
def is_spreadsheet_number(data: np.ndarray, start: int, stop: int) -> bool:
    """Whether a token reads like 2.42E+05, as a spreadsheet rewrites one such as 00242e03."""
    for position in range(start + 1, stop - 1):
        if data[position] | _TO_LOWER == _E and data[position + 1] == _PLUS:
            as_point = parse_number(data, start, stop, np.int64(_POINT))[0]
            return as_point or parse_number(data, start, stop, np.int64(_COMMA))[0]
    return False
