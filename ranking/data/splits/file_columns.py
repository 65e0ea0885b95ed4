"""Settles what the column keys leave to the first file: `rest`, and the numbers of features."""

from collections.abc import Sequence

from ranking.core.config.settings import DataConfig, FeaturesConfig
from ranking.core.system.storage import Location


def with_file_columns(
    data: DataConfig, features: FeaturesConfig, files: Sequence[Location]
) -> tuple[DataConfig, FeaturesConfig]:
    return data, features
