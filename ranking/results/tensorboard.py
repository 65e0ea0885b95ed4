"""A run's history as TensorBoard events, under names that belong to no framework.

Only TensorBoard's lowest layer is used: its file loaders import TensorFlow, and tensorboardX
imports Torch.
"""

import io
import re
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.compat.tensorflow_stub.errors import DataLossError, OutOfRangeError
from tensorboard.compat.tensorflow_stub.pywrap_tensorflow import PyRecordReader_New
from tensorboard.summary.writer.record_writer import RecordWriter

from ranking.core.system.storage import Location

FOLDER = "tensorboard"
_PREFIX = "events.out.tfevents."
_SCALARS = {
    "train": (
        "loss",
        "epoch",
        "embedding_learning_rate",
        "dense_learning_rate",
        "examples_per_second",
        "input_wait_share",
    ),
    "eval": ("auc", "log_loss", "normalized_entropy", "calibration"),
}


def scalars_of(line: Mapping[str, Any]) -> dict[str, float]:
    """Of a line of the history, under names such as `train/loss`."""
    kind = line["event"]
    return {f"{kind}/{name}": line[name] for name in _SCALARS[kind] if line.get(name) is not None}


def is_event_file(file: Location) -> bool:
    """Of ours. Other writers put the host's name after the time."""
    return bool(re.fullmatch(rf"{re.escape(_PREFIX)}\d+\.\d{{6}}", file.name))


class EventFile:
    def __init__(self, folder: Path, keeps: Callable[[str, int], bool]) -> None:
        """Takes over from the folder's file, with those of its events that `keeps(kind, step)`.

        The name is new, as a TensorBoard that is watching only reads on from where it was.
        """
        earlier = sorted(file for file in folder.glob("*") if is_event_file(Location.of(file)))
        now = time.time()
        events = [
            Event(wall_time=now, file_version="brain.Event:2"),
            # On this, a TensorBoard that is watching forgets what it has read.
            Event(wall_time=now, session_log=SessionLog(status=SessionLog.START)),
        ]
        if earlier:
            for event in _read_events(earlier[-1]):
                values = event.summary.value
                if values and keeps(values[0].tag.partition("/")[0], event.step):
                    events.append(event)
        self._file = folder / f"{_PREFIX}{now:.6f}"
        Location.of(self._file).write_bytes(_as_records(events))
        for file in earlier:
            file.unlink()

    def append(self, line: Mapping[str, Any]) -> None:
        """Adds a line of the history."""
        values = [Summary.Value(tag=tag, simple_value=v) for tag, v in scalars_of(line).items()]
        event = Event(wall_time=time.time(), step=line["step"], summary=Summary(value=values))
        with open(self._file, "ab") as file:
            file.write(_as_records([event]))


def _as_records(events: Iterable[Event]) -> bytes:
    records = io.BytesIO()
    writer = RecordWriter(records)
    for event in events:
        writer.write(event.SerializeToString())
    return records.getvalue()


def _read_events(file: Path) -> Iterator[Event]:
    """Up to the end, or to one that a kill cut short."""
    reader = PyRecordReader_New(str(file))
    with suppress(OutOfRangeError, DataLossError):
        while True:
            reader.GetNext()
            yield Event.FromString(reader.record())
