"""Settings as the words that a user would type."""

import re
from collections.abc import Mapping
from typing import Any

_NEEDS_NO_QUOTES = re.compile(r"[A-Za-z_/][\w./:*-]*", re.ASCII)
_OTHER_TYPES = ("true", "false", "null", "inf", "nan")


def as_overrides(settings: Mapping[str, Any]) -> list[str]:
    """From plain values by dotted key. The words are Hydra's, and still need a shell's quotes."""
    return [f"{key}={_written(value)}" for key, value in settings.items()]


def _written(value: Any) -> str:
    if isinstance(value, list):
        return f"[{','.join(map(_written, value))}]"
    if not isinstance(value, str):
        return "null" if value is None else str(value).lower()
    if _NEEDS_NO_QUOTES.fullmatch(value) and value.lower() not in _OTHER_TYPES:
        return value
    if len(value) == 1 and not value.isprintable():
        return f"\\x{ord(value):02x}"
    return '"{}"'.format(re.sub(r'"|\$\{', r"\\\g<0>", value))
