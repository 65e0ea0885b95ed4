"""Names the formats that are not read here, by their first bytes, each with a remedy."""

import re

from ranking.data.formats.columns.roles import LayoutError

_UNPACK = "Unpack it, and give the files in it"
CONVERT = "Convert it to Parquet or CSV"
_ZIP = rb"PK\x03\x04"
_NOT_TEXT = rb"[\x00-\x08\x0b\x0c\x0e-\x1f]"

_OTHERS = (
    (_ZIP + rb".{26}(.*?" + _ZIP + rb".{26})?xl/", "an Excel workbook (xlsx)", "Save it as CSV"),
    (_ZIP + rb".{26}mimetypeapplication/vnd\.oasis", "an OpenDocument file", "Save it as CSV"),
    (rb"\xd0\xcf\x11\xe0", "an Excel workbook (xls), or another Office file", "Save it as CSV"),
    (_ZIP + rb".{26}[ -~]*/data\.pkl", "a file of torch.save", CONVERT),
    (rb"PK\x03\x04|PK\x05\x06", "a zip archive", f"{_UNPACK} (unzip FILE)"),
    (rb".{257}ustar(\x00|  \x00)", "a tar archive", f"{_UNPACK} (tar -xf FILE)"),
    (rb"7z\xbc\xaf\x27\x1c", "a 7z archive", _UNPACK),
    (rb"Rar!\x1a\x07", "a RAR archive", _UNPACK),
    (rb"\x04\x22\x4d\x18", "compressed with LZ4", "Unpack it (lz4 -d FILE)"),
    (rb"\xff\x06\x00\x00sNaPpY", "compressed with Snappy", "Unpack it"),
    (rb"ARROW1\x00|FEA1.*FEA1|\xff{4}..\x00\x00", "an Arrow IPC (Feather) file", CONVERT),
    (rb"ORC\n?.{0,16}" + _NOT_TEXT, "an ORC file", CONVERT),
    (rb"Obj\x01", "an Avro file", CONVERT),
    (rb"PARE" + _NOT_TEXT, "an encrypted Parquet file", "Write it again without encryption"),
    (rb"\x89HDF", "an HDF5 file", CONVERT),
    (rb"SQLite format 3\x00", "an SQLite database", "Export its table as Parquet or CSV"),
    (rb"\x80[\x02-\x05]", "a Python pickle, which is never loaded here", CONVERT),
    (rb'(\xef\xbb\xbf)?\s*(\[\s*)?\{\s*"', "JSON or JSON lines", CONVERT),
    (
        rb"version https://git-lfs",
        "a Git LFS pointer, not the data",
        "Fetch the data with git lfs pull",
    ),
    (
        rb"(?i:\s*<(!doctype|html|\?xml))",
        "HTML or XML, as a failed download leaves",
        "Check the address, and download it again",
    ),
)


def refuse_other_format(head: bytes) -> None:
    for signature, what, remedy in _OTHERS:
        if re.match(signature, head, re.DOTALL):
            raise LayoutError(f"it is {what}, and cannot be read as it is.\n{remedy}")
