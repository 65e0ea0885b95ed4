"""What an encoding remembers of its training files, to match later rows with."""

from dataclasses import dataclass, replace
from typing import Any

from ranking.core.config.typed import plain
from ranking.data.formats.columns.roles import Columns
from ranking.data.formats.columns.spelling import Spelling
from ranking.data.scan.profile import ValueProfile, with_tuples
from ranking.data.scan.scan import Scan


@dataclass(frozen=True)
class Origin:
    """Of the first training file. It changes no batch."""

    columns: Columns | None = None
    profile: ValueProfile | None = None
    had_rounded_tokens: bool = False
    was_prepared: bool = False  # a shard outside its folder, and so taken for any other file

    @staticmethod
    def of(scan: Scan) -> "Origin":
        return Origin(
            scan.detected.columns,
            scan.profiles[0],
            any(file.index.findings.rewritten_tokens for file in scan.files),
            scan.detected.is_prepared,
        )

    def description(self) -> dict[str, Any]:
        """As manifests store it."""
        return {
            "columns": plain(self.columns),
            "looks": plain(self.profile),
            "had_rounded_tokens": self.had_rounded_tokens,
            "was_prepared": self.was_prepared,
        }

    @staticmethod
    def from_description(description: dict[str, Any]) -> "Origin":
        fields = dict(description)
        columns, profile = fields.pop("columns"), fields.pop("looks")
        return Origin(
            columns and _columns_of(columns),
            profile and ValueProfile.from_description(profile),
            **fields,
        )


def _columns_of(description: dict[str, Any]) -> Columns:
    spelling = Spelling(**description.get("spelling", {}))  # version 2 has none
    return replace(Columns(**with_tuples(description)), spelling=spelling)
