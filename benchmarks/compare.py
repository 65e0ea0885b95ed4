"""Runs a case: checks that its contenders agree, then times them in turn."""

import statistics
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass

import numpy as np

from benchmarks.case import BenchmarkError, Case, Setting, Target
from benchmarks.process import contender_process


@dataclass(frozen=True)
class Rates:
    """In the case's units a second."""

    runs: list[float]
    median: float
    spread: float  # the range of the runs over their median
    figures: dict[str, float]

    @staticmethod
    def of(runs: list[float], figures: dict[str, float]) -> "Rates":
        median = statistics.median(runs)
        return Rates(runs, median, (max(runs) - min(runs)) / median, figures)


@dataclass(frozen=True)
class Ratio:
    ours: str
    peer: str
    ratio: float  # of the medians
    lowest: float  # of any one round
    highest: float
    must: float | None
    aim: float | None


@dataclass(frozen=True)
class Result:
    name: str
    title: str
    unit: str
    per: str
    agreeing: list[str]
    largest_difference: float  # between their values
    rates: dict[str, Rates]
    ratios: list[Ratio]


def compare(
    case: Case, setting: Setting, runs: int, status: Callable[[str], None] = lambda text: None
) -> Result:
    status(f"{case.name}: preparing")
    case.prepare(setting)
    with ExitStack() as stack:
        asks, agreeing, largest = {}, [], 0.0
        expected: Mapping[str, np.ndarray] = {}
        for contender in case.contenders:
            status(f"{case.name}: starting {contender.name}")
            ask = stack.enter_context(contender_process(case, contender, setting))
            asks[contender.name] = ask
            if (values := ask("values")) is not None:
                expected = expected or values
                agreeing.append(contender.name)
                if cause := difference(expected, values, case.tolerance):
                    raise BenchmarkError(
                        f"{case.name}: {contender.name} disagrees with {agreeing[0]}: {cause}."
                    )
                for name, wanted in expected.items():
                    largest = max(largest, float(np.abs(values[name] - wanted).max()))
            for _ in range(case.warm_ups):
                ask("run")
        measured: dict[str, list[float]] = {name: [] for name in asks}
        for turn in range(min(runs, case.max_runs or runs)):
            status(f"{case.name}: round {turn + 1}")
            for name in list(asks)[:: -1 if turn % 2 else 1]:  # so that a drift favours no one
                timed = asks[name]("run")
                measured[name].append(timed.amount / max(timed.seconds, 1e-9))
        rates = {name: Rates.of(measured[name], ask("figures")) for name, ask in asks.items()}
    ratios = [ratio_of(target, rates) for target in case.targets]
    per = case.per or ("second of CPU time, on one core" if case.per_core else "second")
    return Result(case.name, case.title, case.unit, per, agreeing, largest, rates, ratios)


def difference(
    expected: Mapping[str, np.ndarray], values: Mapping[str, np.ndarray], tolerance: float
) -> str | None:
    """Words for the first way in which they differ. NaN equals nothing."""
    if not values or values.keys() != expected.keys():
        return f"it gives {sorted(values)}; expected {sorted(expected) or 'some values'}"
    for name in expected:
        wanted, got = np.atleast_1d(expected[name], values[name])
        if got.shape != wanted.shape or not got.size:
            return f"'{name}' has the shape {got.shape}; expected {wanted.shape}, and not empty"
        is_float = wanted.dtype.kind == "f"
        same = np.isclose(got, wanted, tolerance, tolerance) if is_float else got == wanted
        if not same.all():
            at = tuple(map(int, np.unravel_index(same.argmin(), same.shape)))
            return f"'{name}' is {got[at]} at {list(at)}; expected {wanted[at]}"
    return None


def ratio_of(target: Target, rates: Mapping[str, Rates]) -> Ratio:
    peer = max(target.peers, key=lambda name: rates[name].median)
    ours, theirs = rates[target.ours], rates[peer]
    rounds = [mine / other for mine, other in zip(ours.runs, theirs.runs, strict=True)]
    ratio = ours.median / theirs.median
    return Ratio(target.ours, peer, ratio, min(rounds), max(rounds), target.must, target.aim)
