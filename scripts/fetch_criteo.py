"""Downloads click logs: Criteo's Terabyte and Kaggle sets, MLPerf's, and BARS's.

Run it again to resume. A file gets its name only once its size and hash are right.
"""

import argparse
import re
import sys
from collections.abc import Sequence
from pathlib import Path

if not __package__:  # run by its path
    sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from scripts.fetching import archives, mlperf, terabyte
from scripts.fetching.transfer import FetchError
from scripts.fetching.wanted import Wanted, fetch

TERMS = {
    "terabyte": terabyte.TERMS,
    "kaggle": archives.KAGGLE_TERMS,
    **{name: bars.terms for name, bars in archives.BARS.items()},
    "mlperf": mlperf.TERMS,
    "hugectr": mlperf.TERMS,
}
# The options that only some data sets take.
_ONLY_FOR = {
    "days": ("terabyte", "mlperf"),
    "splits": ("hugectr",),
    "parts": ("terabyte",),
    "sha256": ("terabyte",),
    "rows": ("terabyte",),
}


def parse_days(text: str) -> list[int]:
    days: set[int] = set()
    for part in text.split(","):
        match = re.fullmatch(r"(\d+)(?:-(\d+))?", part.strip())
        span = range(int(match[1]), int(match[2] or match[1]) + 1) if match else range(0)
        if not span or span[-1] >= len(terabyte.ROWS_PER_DAY):
            raise argparse.ArgumentTypeError(f"'{part}' is not a day or range within 0-23")
        days.update(span)
    return sorted(days)


def parse_splits(text: str) -> list[str]:
    splits = text.split(",")
    if not set(splits) <= set(mlperf.SPLITS):
        raise argparse.ArgumentTypeError(f"'{text}' is not among {','.join(mlperf.SPLITS)}")
    return splits


def parse_arguments(arguments: Sequence[str] | None) -> argparse.Namespace:
    epilog = f"Each data set's terms are printed before it is fetched. {terabyte.TERMS}"
    parser = argparse.ArgumentParser("fetch-criteo", description=__doc__, epilog=epilog)
    downloads = Path(__file__).resolve().parents[1] / "data" / "downloads"
    add = parser.add_argument
    add("--dataset", type=str.lower, choices=TERMS, default="terabyte", help="by default terabyte")
    add("--days", type=parse_days, default=[], help="which days, such as 0 or 0-2,23")
    add("--splits", type=parse_splits, help="of hugectr, only these of train,val,test")
    add("--output", type=Path, default=downloads, help="the folder; by default data/downloads")
    add("--parts", type=int, help="from Hugging Face, only each day's first so many Parquet files")
    add("--url", help="fetch from here instead; with --days, {day} stands for the day's number")
    add("--sha256", help="the hash of the one file at --url")
    add("--rows", type=int, help="the number of rows of the one file at --url")
    add("--no-row-check", action="store_true", help="do not compare the number of rows")
    options = parser.parse_args(arguments)
    for name, datasets in _ONLY_FOR.items():
        if getattr(options, name) not in (None, []) and options.dataset not in datasets:
            parser.error(f"--{name} is for --dataset {' or '.join(datasets)}")
    is_one_file = options.dataset == "terabyte" and options.url and "{day}" not in options.url
    if options.dataset in _ONLY_FOR["days"] and not options.days and not is_one_file:
        parser.error("say which days to fetch, such as --days 0")
    if (options.sha256 or options.rows) and (not options.url or len(options.days) > 1):
        parser.error("--sha256 and --rows are for one file from --url")
    if options.parts is not None and (options.url or options.parts < 1):
        parser.error("--parts is for Hugging Face, and must be 1 or more")
    return options


def find_wanted(options: argparse.Namespace) -> list[Wanted]:
    if options.dataset == "kaggle":
        return archives.from_kaggle(options.url)
    if options.dataset in archives.BARS:
        return archives.from_bars(archives.BARS[options.dataset], options.url)
    if options.dataset == "mlperf":
        return mlperf.numpy_days(options.url, options.days)
    if options.dataset == "hugectr":
        return mlperf.hugectr_splits(options.url, options.splits or mlperf.SPLITS)
    if options.url:
        return terabyte.from_url(options.url, options.days, options.sha256, options.rows)
    return terabyte.from_hugging_face(options.days, options.parts)


def main(arguments: Sequence[str] | None = None) -> int:
    options = parse_arguments(arguments)
    print(TERMS[options.dataset], flush=True)
    try:
        for wanted in find_wanted(options):
            print(fetch(wanted, options.output, not options.no_row_check), flush=True)
    except (FetchError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("Stopped. Run again to resume.", file=sys.stderr)
        return 130
    return 0


if __name__ == "__main__":
    sys.exit(main())
