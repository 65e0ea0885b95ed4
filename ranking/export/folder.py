"""An export's folder, which changes only once all its new files are written."""

import json
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pyarrow import fs

from ranking.core.errors import ConfigError, RankingError
from ranking.core.storage import Location
from ranking.export.description import DESCRIPTION_FILE, KIND

_DRAFT_PREFIX = ".export-draft-"


def check_replaceable(target: Location) -> None:
    """An earlier export can be made again. Whatever else is there may not be."""
    if target.exists() and not target.is_folder():
        raise ConfigError(f"output {target} is a file; expected a folder.")
    exported = []
    with suppress(OSError, ValueError, KeyError, TypeError):
        description = json.loads((target / DESCRIPTION_FILE).read_bytes())
        exported = [*description["files"], "__pycache__"] if description["kind"] == KIND else []
    for child in target.children():
        if child.name not in exported and not child.name.startswith(_DRAFT_PREFIX):
            raise ConfigError(
                f"output {target} holds other files, such as {child.name}. Choose an empty folder."
            )


@contextmanager
def drafting(target: Location) -> Iterator[Path]:
    """A local folder to fill, whose files then take the place of those in `target`."""
    is_new = not target.exists()
    try:
        target.make_folder()
        # On the same disk, so that gigabytes are moved and not copied.
        draft = Path(tempfile.mkdtemp("", _DRAFT_PREFIX, target.path if target.is_local else None))
    except OSError as error:
        raise ConfigError(f"output: cannot write {target}: {error}.") from None
    try:
        yield draft
        _publish(draft, target)
    except OSError as error:
        raise RankingError(f"cannot write {target}: {error}.") from None
    finally:
        shutil.rmtree(draft, ignore_errors=True)
        if is_new and target.is_local:
            with suppress(OSError):
                Path(target.path).rmdir()  # only if nothing came of it


def _publish(draft: Path, target: Location) -> None:
    check_replaceable(target)
    for old in sorted(target.children(), key=lambda child: child.name == DESCRIPTION_FILE):
        if old.name != draft.name:
            old.delete()
    # The description comes last, so a folder that has one is whole.
    for new in sorted(draft.iterdir(), key=lambda file: file.name == DESCRIPTION_FILE):
        if target.is_local:
            new.rename((target / new.name).path)
        else:
            fs.copy_files(
                str(new), (target / new.name).path, destination_filesystem=target.filesystem
            )
