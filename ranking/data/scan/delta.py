"""The files of a Delta table's current version. Its folder also holds those of earlier ones."""

import json
import re
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from ranking.core.errors import ConfigError, DataError
from ranking.core.system.storage import Location, at_once

LOG = "_delta_log"
EXPORT = "Write its rows to a new folder as plain Parquet, and give that"

_LOG_FILE = re.compile(r"(\d{20})\..*(json|parquet)")
# Those that leave a data file's rows as they are, or that are checked here where they are used.
_KNOWN_FEATURES = {
    *("timestampNtz", "v2Checkpoint", "vacuumProtocolCheck", "typeWidening", "variantType"),
    *("columnMapping", "deletionVectors"),
}


def current_files(root: Location, cache: Location) -> list[Location]:
    try:
        import deltalake
    except ImportError:
        raise ConfigError(
            f"{root} is a Delta table, and reading one needs a package of the delta extra.\n"
            "Run `pip install deltalake`."
        ) from None
    # deltalake reads a copy of the log. So its own clients need no endpoint and no credentials,
    # and a table can lie wherever Arrow reads: on HDFS, or in an archive.
    with _scratch_folder(cache) as folder:
        _copy_log(root / LOG, Path(folder, LOG))
        try:
            table = deltalake.DeltaTable(folder)
            actions = pa.table(table.get_add_actions())
        except Exception as error:  # what its Rust code raises has no narrower base
            cause = " ".join(str(error).replace(folder, str(root)).split()).rstrip(".")
            raise DataError(
                f"{root}: deltalake cannot read the log of this Delta table ({cause}).\n"
                f"If it is a copy, copy all of {LOG} again. Otherwise: {EXPORT.lower()}."
            ) from None
    paths = [unquote(path) for path in actions["path"].to_pylist()]
    if feature := _unreadable_feature(table, actions, paths):
        raise DataError(
            f"{root} is a Delta table with {feature}, so its files do not hold its rows as they "
            f"are.\n{EXPORT}."
        )
    return [root / path for path in paths]


def _unreadable_feature(table: Any, actions: pa.Table, paths: list[str]) -> str | None:
    metadata = table.metadata()
    features = {name.removesuffix("-preview") for name in table.protocol().reader_features or ()}
    if unknown := features - _KNOWN_FEATURES:
        return f"the reader feature {min(unknown)}"
    if metadata.configuration.get("delta.columnMapping.mode", "none") != "none":
        return "column mapping"
    has_vectors = "deletion_vector" in actions.column_names
    if has_vectors and actions["deletion_vector"].null_count < len(actions):
        return "deletion vectors"
    if any(re.match(r"\w+:/|/|\.\./", path) for path in paths):
        return "files outside its folder, as a shallow clone has"
    if any(path.count("=") < len(metadata.partition_columns) for path in paths):
        return "partition values that are not in the names of its folders"
    return None


def _scratch_folder(cache: Location) -> tempfile.TemporaryDirectory[str]:
    try:
        cache.make_folder()
        return tempfile.TemporaryDirectory(dir=cache.path if cache.is_local else None)
    except OSError as error:
        raise ConfigError(
            f"cannot write to {cache}: {error}.\nSet data.cache_dir to a writable folder."
        ) from None


def _copy_log(log: Location, target: Path) -> None:
    """From the last checkpoint on."""
    first = 0
    with suppress(OSError, ValueError, KeyError, TypeError):
        first = int(json.loads((log / "_last_checkpoint").read_bytes())["version"])
    versions = {f.name: int(m[1]) for f in log.children() if (m := _LOG_FILE.fullmatch(f.name))}
    if not any(name.startswith(f"{first:020d}.checkpoint") for name in versions):
        first = 0
    names = [name for name, version in versions.items() if version >= first]
    names += [f"_sidecars/{file.name}" for file in (log / "_sidecars").children()]
    (target / "_sidecars").mkdir(parents=True)
    at_once(lambda name: (target / name).write_bytes((log / name).read_bytes()), names)
