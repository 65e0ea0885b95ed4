"""The order in which people count names."""

import re


def natural_key(name: str) -> list[int | str]:
    """Puts day_10 after day_9, and C10 after C9."""
    return [int(part) if at % 2 else part for at, part in enumerate(re.split(r"(\d+)", name))]
