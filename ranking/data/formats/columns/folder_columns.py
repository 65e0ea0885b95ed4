"""The columns that Hive's layout keeps in the names of folders, such as `country=fr/`."""

from collections.abc import Sequence
from itertools import takewhile
from urllib.parse import unquote

from ranking.core.system.storage import Location
from ranking.data.formats.columns.roles import ColumnChoice, is_known_name, is_label_name

_NULL = "__HIVE_DEFAULT_PARTITION__"


def folder_columns(file: Location, own: Sequence[str]) -> dict[str, str]:
    """The values by name, with "" for a null. A column of the file's `own` comes first."""
    folders = takewhile(lambda name: "=" in name[1:], reversed(file.parent.path.split("/")))
    pairs = (map(unquote, folder.split("=", 1)) for folder in reversed(list(folders)))
    taken = {name.lower() for name in own}
    return {name: "" if v == _NULL else v for name, v in pairs if name.lower() not in taken}


def wanted_folder_columns(
    file: Location, own: Sequence[str], choice: ColumnChoice
) -> dict[str, str]:
    """Only those that get a role, so that a file reads alike in any other folder."""
    named = {name.lower() for name in choice.named_columns}
    if trained := choice.trained:
        roles = (trained.label, trained.weight, *trained.dense, *trained.sparse)
        named |= {trained.names[at].lower() for at in roles if at is not None}
    has_label = choice.label is not None or any(map(is_label_name, own))

    def is_wanted(name: str) -> bool:
        is_usual = not has_label if is_label_name(name) else is_known_name(name)
        return name.lower() in named or is_usual

    return {name: value for name, value in folder_columns(file, own).items() if is_wanted(name)}
