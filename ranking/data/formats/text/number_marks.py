"""Which of the point and the comma is a text file's decimal mark, and which groups thousands."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ranking.data.formats.columns.roles import ColumnChoice, LayoutError

_OTHER = {".": ",", ",": "."}
_SHORT_WHOLE = re.compile(r"[-+]?[1-9]\d{0,2}")
_LONG_WHOLE = re.compile(r"[-+]?\d{4,}")
EITHER = re.compile(r"[-+]?[1-9]\d{0,2}([.,])\d{3}")
_FRACTION = re.compile(r"[-+]?[\d.,' \u00a0\u202f\u2019]*([.,])\d+(e[-+]?\d+)?", re.IGNORECASE)
_MILLIONS = re.compile(r"[-+]?[1-9]\d{0,2}([.,])\d{3}(\1\d{3})+")


@dataclass(frozen=True)
class NumberMarks:
    point: str = "."
    group: str = ""  # none, where nothing shows which mark is the decimal one
    doubt: str = ""
    is_open: bool = False  # so that a later number such as 1.234 is not to be guessed at

    @staticmethod
    def of(
        numbers: Mapping[str, Sequence[str]], delimiter: str, choice: ColumnChoice
    ) -> "NumberMarks":
        """From the first cells of the columns that hold numbers, by name."""
        marked = [c for cells in numbers.values() for c in cells if "." in c or "," in c]
        point = choice.spelling.decimal_mark or _shown_point(marked)
        if not point and choice.trained and choice.trained.spelling.delimiter == delimiter:
            point = choice.trained.spelling.decimal_mark  # of a file that was saved alike
        if point:
            return NumberMarks(point, _OTHER[point])
        if not marked:  # a spreadsheet writes semicolons where the comma is the decimal mark
            return NumberMarks(is_open=delimiter == ";")
        found = [_without_evidence(name, cells, delimiter) for name, cells in numbers.items()]
        return max(found, key=lambda marks: (marks.group, marks.doubt), default=NumberMarks())


def _shown_point(cells: Sequence[str]) -> str | None:
    """By the numbers that can be read in only one way, such as 0,5 and 1.234.567."""
    votes = dict.fromkeys(_OTHER, 0)
    for cell in cells:
        if match := _MILLIONS.fullmatch(cell):
            votes[_OTHER[match[1]]] += 1
        elif (match := _FRACTION.fullmatch(cell)) and not EITHER.fullmatch(cell):
            votes[match[1]] += 1
    # A stray comma among numbers like 1.234 is a bad row, and does not make those thousands.
    has_only_points = sum("." in cell and "," not in cell for cell in cells) > 20 * votes[","]
    if has_only_points and not votes["."] and votes[","] < 3:
        return None
    return max(votes, key=votes.__getitem__) if any(votes.values()) else None


def _without_evidence(name: str, cells: Sequence[str], delimiter: str) -> NumberMarks:
    """A writer of three decimals gives them to every number, so 938 beside 3.455 is suspect."""
    either = sorted(set(filter(EITHER.fullmatch, cells)))
    if not either or any(map(_LONG_WHOLE.fullmatch, cells)):
        return NumberMarks()
    example, mark = either[0], either[0][-4]
    is_beside_wholes = any(map(_SHORT_WHOLE.fullmatch, cells))
    if mark == "," and is_beside_wholes and delimiter != ";":
        return NumberMarks(".", ",")
    as_thousands = f"data.decimal_mark='{_OTHER[mark]}'"
    if mark == "," or (is_beside_wholes and len(either) > 1):
        raise LayoutError(
            f"{name} has numbers such as {example}, which could be thousands or fractions. For "
            f"{example.replace(mark, '')}, add {as_thousands}; for a fraction, "
            f"data.decimal_mark='{mark}'"
        )
    return NumberMarks(
        doubt=f"numbers such as {example} in {name} are read as fractions. If the point groups "
        f"thousands, add {as_thousands}"
    )
