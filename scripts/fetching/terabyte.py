"""Days of Criteo's Terabyte click logs, from Hugging Face or from a URL."""

import datetime
import re
from collections.abc import Sequence
from dataclasses import replace

from scripts.fetching.transfer import FetchError, Remote, files_on_hugging_face, remote_at
from scripts.fetching.wanted import Wanted

REPOSITORY = "criteo/CriteoClickLogs"
TERMS = (
    "The click logs are Criteo's, under CC BY-NC-SA 4.0: credit Criteo, use them for no commercial "
    "purpose, and share what you derive from them on the same terms. This project's license does "
    f"not cover them. See https://huggingface.co/datasets/{REPOSITORY}"
)
# The original day_N.gz. Days 0 to 22 add up to MLPerf's 4,195,197,692 training rows.
# fmt: off
ROWS_PER_DAY = (
    195841983, 199563535, 196792019, 181115208, 152115810, 172548507, 204846845, 200801003,
    193772492, 198424372, 185778055, 153588700, 169003364, 194216520, 194081279, 187154596,
    177984934, 163382602, 142061091, 156534237, 193627464, 192215183, 189747893, 178274637,
)
# fmt: on

_FIRST_DATE = datetime.date(2015, 2, 15)


def from_hugging_face(days: Sequence[int], parts: int | None) -> list[Wanted]:
    """The repository has held the days both as Parquet parts and as day_N.gz."""
    listing = files_on_hugging_face(REPOSITORY)
    wanted = []
    for day in days:
        folder, packed = f"data/day={_FIRST_DATE + datetime.timedelta(day)}", f"day_{day}.gz"
        names = sorted(name for name in listing if re.fullmatch(rf"{folder}/[^/]+\.parquet", name))
        if not names and packed not in listing:
            raise FetchError(f"{REPOSITORY} has neither {folder}/ nor {packed}. Try --url.")
        files = [listing[name] for name in names[:parts] or [packed]]
        is_whole = len(files) >= len(names)
        wanted.append(Wanted(f"day {day}", files, ROWS_PER_DAY[day] if is_whole else None))
    return wanted


def from_url(url: str, days: Sequence[int], sha256: str | None, rows: int | None) -> list[Wanted]:
    def remote(address: str) -> Remote:
        return replace(remote_at(address, "--url"), sha256=sha256 and sha256.lower())

    if not days:
        file = remote(url)
        return [Wanted(file.name, [file], rows)]
    files = {day: remote(url.replace("{day}", str(day))) for day in days}
    if len({file.name for file in files.values()}) < len(days):
        raise FetchError("--url gives every day the same file name. Put {day} in the name.")
    return [Wanted(f"day {day}", [file], rows or ROWS_PER_DAY[day]) for day, file in files.items()]
