"""Which files of a folder or an archive are held out, by their names: the one rule for that."""

import re
from collections.abc import Sequence
from itertools import takewhile

from ranking.core.system.storage import Location

_SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("valid", "validation", "val", "eval", "evaluation", "dev"), "eval"),
    **dict.fromkeys(("test", "testing", "holdout"), "test"),
}
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_SUFFIX = re.compile(r"(data)?(set)?$")
# Any other partition column is a feature: group=test is one arm of an experiment.
_OTHER_PARTITION = re.compile(r"(?!(\w*split|\w*set|fold)=).*=", re.IGNORECASE)


def by_split(files: Sequence[Location]) -> dict[str, list[Location]]:
    """Such as train.csv, val_data.bin or test/part-0.parquet. All others count as "train".

    Only what tells the files apart counts, so files that are all called test are all "train".
    Outside an archive, none is held out unless some file is named for training.
    """
    words = [_words(file) for file in files]
    shared = len(list(takewhile(lambda nth: len(set(nth)) == 1, zip(*words, strict=False))))
    named = [_split_in(each[shared:]) for each in words]
    if "train" not in named:  # then test.csv may be just another log, and ab_test.csv surely is
        if all(file.stored_in is file for file in files):
            return {"train": list(files)}
        named = [_split_in(each[shared : shared + 1]) for each in words]
    splits: dict[str, list[Location]] = {}
    for file, split in zip(files, named, strict=True):
        splits.setdefault(split or "train", []).append(file)
    return splits if len(splits) > 1 else {"train": list(files)}


def _words(file: Location) -> list[str]:
    names = (name for name in file.path.split("/") if not _OTHER_PARTITION.match(name))
    return [word.lower() for name in names for word in _WORD.findall(name)]


def _split_in(words: list[str]) -> str | None:
    stems = (_SUFFIX.sub("", word) for word in words)
    return next((_SPLITS[stem] for stem in stems if stem in _SPLITS), None)
