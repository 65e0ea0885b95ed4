"""What the keys, and training, say of how a file writes its rows."""

import codecs
from dataclasses import dataclass, replace
from typing import Any

from ranking.core.config.scoring import InputConfig
from ranking.core.config.settings import DataConfig
from ranking.core.errors import ConfigError


@dataclass(frozen=True)
class Spelling:
    """None is left to the file."""

    delimiter: str | None = None
    header: bool | None = None
    decimal_mark: str | None = None
    bag_separator: str | None = None
    click: str | None = None  # the labels, where they are not 1 and 0
    non_click: str | None = None  # None beside `click`: any other value

    @staticmethod
    def of(data: DataConfig | InputConfig) -> "Spelling":
        def given(value: Any) -> Any:
            return None if value == "auto" else value

        return Spelling(
            _character(given(data.delimiter), "data.delimiter"),
            given(data.header),
            given(data.decimal_mark),
            _character(data.bag_separator, "data.bag_separator"),
            None if data.positive_label is None else str(data.positive_label),
        )

    def over(self, other: "Spelling") -> "Spelling":
        """With the other's values where it has none."""
        return replace(other, **{name: v for name, v in vars(self).items() if v is not None})


def _character(written: str | None, key: str) -> str | None:
    if written is None:
        return None
    try:
        character = written if len(written) == 1 else codecs.decode(written, "unicode_escape")
    except UnicodeError:
        character = ""
    if len(character) != 1 or not character.isascii() or character in '\0\r\n"':
        raise ConfigError(
            f"{key} is {written!r}; expected one ASCII character, such as ; or \\t or \\x01, "
            "that is no quote or line end."
        )
    return character
