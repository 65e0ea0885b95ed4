"""An export's folder, which changes only once all its new files are written."""

import json
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pyarrow import fs

from ranking.core.errors import ConfigError, RankingError
from ranking.core.system.outputs import Output
from ranking.core.system.storage import Location
from ranking.export.description import DESCRIPTION_FILE, KIND

_DRAFT_PREFIX = ".export-draft-"


def check_replaceable(target: Location) -> None:
    """An earlier export can be made again. Whatever else is there may not be."""
    drafts = [c for c in target.children() if _is_draft(c)] if target.is_folder() else []
    # After a kill, the description of the files that had been moved is still in their draft.
    exported = {name for folder in (target, *drafts) for name in _listed_in(folder)}
    Output.folder("output", target, lambda child: child.name in exported or _is_draft(child))


def _is_draft(child: Location) -> bool:
    return child.name.startswith(_DRAFT_PREFIX)


def _listed_in(folder: Location) -> list[str]:
    with suppress(OSError, ValueError, KeyError, TypeError):
        description = json.loads((folder / DESCRIPTION_FILE).read_bytes())
        if description["kind"] == KIND:
            return [*description["files"], "__pycache__"]
    return []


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
    # What lists the others goes last.
    for old in sorted(target.children(), key=lambda c: c.name == DESCRIPTION_FILE or _is_draft(c)):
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
