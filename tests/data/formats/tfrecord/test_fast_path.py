"""The fast path gives what the decoder gives."""

import numpy as np
import pyarrow as pa

from ranking.data.formats.columns.roles import Columns
from ranking.data.formats.row_check import ANY_COUNT
from ranking.data.formats.table import TableLayout
from ranking.data.formats.tfrecord import framing, row_records
from ranking.data.formats.tfrecord.example_writer import encode_examples
from tests.support.example_records import framed


def outcome(decoded):
    rows = [column.tobytes() for column in decoded.rows.arrays()]
    return rows, decoded.offsets.tolist(), decoded.records, decoded.faults


def test_whatever_byte_of_a_record_is_changed(monkeypatch):
    """Its checksum is changed with it."""
    names = ("y", "weight", "a name of more than three words", "bag", "sparse-feature-14")
    bag = [0, 127, 128, 2**21, 2**28, 2**56 - 1, *range(20_000, 20_040)]
    table = pa.table([[1], [0.5], [[-1.0, 2.5]], [bag], [7], [3]], [*names, "unused"])
    columns = Columns(names, label=0, weight=1, id=None, dense=(2,), sparse=(3, 4))
    layout = row_records.TFRecordLayout(TableLayout(columns, 2, (ANY_COUNT, 1), True, (2**60, 8)))
    record = encode_examples(table)
    payload = record[framing.HEADER_BYTES : -framing.FOOTER_BYTES]
    reordered = encode_examples(table.select([5, 4, 3, 2, 1, 0]))
    others = [
        reordered,
        encode_examples(table.drop_columns("bag")),
        record[:-1] + b"x",
        record[:-1],
    ]
    for at, byte in enumerate(payload):
        for changed in (byte ^ 1, byte ^ 8, byte ^ 128):
            others.append(framed(payload[:at] + bytes([changed]) + payload[at + 1 :]))
    files = [np.frombuffer(record + other + record, np.uint8) for other in others]
    with monkeypatch.context() as patch:
        patch.delattr(row_records.TFRecordLayout, "_decode")  # so the fast path must serve
        assert len(layout.decode(files[0]).rows) == 3
    found = [outcome(layout.decode(data)) for data in files]
    monkeypatch.setattr(row_records, "uniform_rows", lambda *arguments: None)
    assert found == [outcome(layout.decode(data)) for data in files]
