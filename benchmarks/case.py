"""What a case is made of. Each file in `cases/` lists its own as `CASES`."""

import importlib
import pkgutil
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from benchmarks import cases


class BenchmarkError(Exception):
    """A case that cannot be run, or whose contenders disagree."""


@dataclass(frozen=True)
class Setting:
    quick: bool  # tiny sizes, whose figures mean nothing
    folder: Path  # for generated data, which is kept from one call to the next


@dataclass(frozen=True)
class Timed:
    """What a run returns if it keeps the time itself, to leave its own start out."""

    amount: float
    seconds: float


@dataclass(frozen=True)
class Work:
    """`values` is called first, then `run` once to warm up and then timed, and `figures` last."""

    run: Callable[[], float | Timed]  # returns how many of the case's units it did
    values: Callable[[], Mapping[str, np.ndarray]] | None  # None: it does other work, as a limit
    figures: Callable[[], Mapping[str, float]] = dict  # more to report, named with their units


@dataclass(frozen=True)
class Contender:
    """`start` runs in a process of its own. It sets up, yields its work once, and cleans up."""

    name: str
    start: Callable[[Setting], Iterator[Work]]
    uses_peers: bool = False  # imports what `peers.txt` lists
    environment: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Target:
    """Our rate over that of the fastest of `peers`. Without `must`, it is only reported."""

    peers: tuple[str, ...]
    must: float | None = None
    aim: float | None = None
    ours: str = "ours"


@dataclass(frozen=True)
class Case:
    name: str  # its file's, followed by ".something" if the file has several
    title: str
    contenders: tuple[Contender, ...]  # the others' values are compared with the first's
    targets: tuple[Target, ...]
    prepare: Callable[[Setting], object] = lambda setting: None  # makes data, before any starts
    unit: str = "rows"
    per: str | None = None  # for counts: what `Timed.seconds` is, in place of time
    per_core: bool = False  # by CPU time on one core, and not by the wall clock on all
    tolerance: float = 1e-6  # relative and absolute, for floats; integers must be equal
    warm_ups: int = 1
    max_runs: int | None = None  # for a slow case
    by_default: bool = True  # if not, it runs only when named


def case_files() -> list[str]:
    return sorted(module.name for module in pkgutil.iter_modules(cases.__path__))


def find_cases(name: str) -> list[Case]:
    """The case of this name, or all of the file of this name. No other file is imported."""
    file = name.partition(".")[0]
    if file not in case_files():
        raise BenchmarkError(f"there is no case '{name}'. Choose from: {', '.join(case_files())}.")
    listed = importlib.import_module(f"{cases.__name__}.{file}").CASES
    found = [case for case in listed if name in (file, case.name)]
    if not found:
        names = ", ".join(case.name for case in listed)
        raise BenchmarkError(f"there is no case '{name}'. Choose from: {names}.")
    return found
