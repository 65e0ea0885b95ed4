"""Work for Ray Train's workers, whether it trains or scores."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from ranking.core.config.settings import Config
from ranking.core.system.storage import Location
from ranking.data.encoding.encoding import Encoding
from ranking.training.job import Worker
from ranking.training.supervisor import Reporter


@dataclass(frozen=True)
class Workload:
    name: str  # for messages, as are `log` and `how_to_go_on`
    config: Config
    encoding: Encoding
    run: Callable[[Worker, Reporter], None]  # is called again if workers are lost
    read: Mapping[str, Any]  # by key, objects that hold the `Location` of whatever is read
    written: Mapping[str, Location]
    log: str
    how_to_go_on: str = ""
