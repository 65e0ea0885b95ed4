"""A tensorflow-metadata schema for scanned data."""

import zlib

from ranking.core.system.storage import Location
from ranking.data.formats.feature_spec import BYTES, FLOAT, INT64, FeatureSpec
from ranking.data.formats.tfrecord.example_file import infer_specs, open_examples
from ranking.data.formats.tfrecord.schema import schema_text
from ranking.data.scan.scan import Scan

_MOST_BYTES = 16 << 20


def schema_of(scan: Scan, cache: Location) -> str:
    """Of all the features of TFRecords; of other formats, the columns that training would use."""
    text = _schema_text(scan, cache)
    return _heading(text.encode()).decode() + text


def is_unedited_schema(file: Location) -> bool:
    """People edit schemas, and then they cannot be made again."""
    with file.open() as stream:
        content = stream.read(_MOST_BYTES)
    return bool(content.startswith(_heading(content.partition(b"\n")[2])))


def _heading(text: bytes) -> bytes:
    return b"# Written by ranking inspect, with the checksum %08x.\n" % zlib.crc32(text)


def _schema_text(scan: Scan, cache: Location) -> str:
    if scan.detected.format == "tfrecord":
        return schema_text(infer_specs([open_examples(f.file, None, cache) for f in scan.files]))
    columns, statistics = scan.detected.columns, scan.statistics
    token_kind = INT64 if scan.detected.encoded else BYTES
    bags = zip(statistics.bag_min.tolist(), statistics.bag_max.tolist(), strict=True)
    counts = [most if fewest == most > 0 else None for fewest, most in bags]
    if len(columns.sparse) < len(counts):  # they are all in one list
        counts = [int(statistics.bag_max.sum())]
    widths = columns.widths(len(statistics.dense_min))
    features = [
        (columns.label, INT64, 1),
        (columns.weight, FLOAT, 1),
        *((at, FLOAT, width) for at, width in zip(columns.dense, widths, strict=True)),
        *((at, token_kind, count) for at, count in zip(columns.sparse, counts, strict=True)),
    ]
    return schema_text(
        FeatureSpec(columns.names[at], kind, count)
        for at, kind, count in features
        if at is not None
    )
