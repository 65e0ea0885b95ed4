"""MLPerf's preprocessed Terabyte logs: NumPy arrays by day, or HugeCTR's files by split.

MLCommons gives a folder's address in a .uri file, and lists its files in the .md5 file beside that.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from scripts.fetching import terabyte
from scripts.fetching.transfer import FetchError, Remote, remote_at, text_at
from scripts.fetching.wanted import Wanted

_METADATA = "https://training.mlcommons-storage.org/metadata"
NUMPY_URL = f"{_METADATA}/dlrmv2-preprocessed-criteo-click-logs-reference.uri"
HUGECTR_URL = f"{_METADATA}/dlrmv2-preprocessed-criteo-click-logs.uri"
SPLITS = ("train", "val", "test")
TERMS = f"MLCommons made these files from the Terabyte click logs. {terabyte.TERMS}"

_DAY_FILES = ("dense.npy", "labels.npy", "sparse_multi_hot.npz")
_NOTICES = ("LICENSE.txt", "NOTICE.txt")
# The list has had spaces in place of a file's MD5.
_ENTRY = re.compile(r"^([0-9a-f]{32}| +) [ *](\S+)\s*$", re.MULTILINE)


def numpy_days(url: str | None, days: Sequence[int]) -> list[Wanted]:
    groups = {f"day {day}": [f"day_{day}_{name}" for name in _DAY_FILES] for day in days}
    return _listed(url or NUMPY_URL, "mlperf", groups)


def hugectr_splits(url: str | None, splits: Sequence[str]) -> list[Wanted]:
    groups = {split: [f"{split}_data.bin"] for split in splits}
    return _listed(url or HUGECTR_URL, "hugectr", groups)


def _listed(url: str, folder: str, groups: Mapping[str, Sequence[str]]) -> list[Wanted]:
    """With any notices of terms that the list has."""
    if not remote_at(url, "--url").url.endswith(".uri"):
        raise FetchError(f"--url is {url}; expected the address of a .uri file.")
    address, list_url = text_at(url).strip().rstrip("/"), url.removesuffix(".uri") + ".md5"
    md5s = {name: md5.strip() or None for md5, name in _ENTRY.findall(text_at(list_url))}

    def remote(name: str) -> Remote:
        if name not in md5s:
            raise FetchError(f"{list_url} does not list {name}. Check --dataset and --url.")
        file = remote_at(f"{address}/{name}", f"by {url}, the address of {name}")
        return replace(file, name=f"{folder}/{name}", md5=md5s[name])

    groups = {**{name: [name] for name in _NOTICES if name in md5s}, **groups}
    return [Wanted(title, [remote(name) for name in names]) for title, names in groups.items()]
