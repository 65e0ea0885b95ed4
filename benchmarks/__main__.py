"""Measures this project beside its peers, on the same work."""

import argparse
import json
import sys
from dataclasses import asdict
from pathlib import Path

from benchmarks import peers
from benchmarks.case import BenchmarkError, Case, Setting, case_files, find_cases
from benchmarks.compare import Result, compare
from benchmarks.hardware import hardware
from benchmarks.report import describe_machine, describe_ratios, describe_result


def main(arguments: list[str] | None = None) -> int:
    """The exit status is 1 if a case failed. A slow one has not failed."""
    options = _parser().parse_args(arguments)
    try:
        cases = [case for name in options.cases or case_files() for case in find_cases(name)]
        if options.list:
            print("\n".join(f"{case.name}: {case.title}" for case in cases))
            return 0
        cases = [case for case in cases if case.by_default or options.cases]
        if any(contender.uses_peers for case in cases for contender in case.contenders):
            peers.install()
    except BenchmarkError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    return _run(cases, options)


def _run(cases: list[Case], options: argparse.Namespace) -> int:
    setting = Setting(options.quick, peers.cache_folder() / "data")
    setting.folder.mkdir(parents=True, exist_ok=True)
    machine = hardware()
    print(describe_machine(machine), flush=True)
    results: list[Result] = []
    failures: dict[str, str] = {}
    for case in cases:
        try:
            results.append(compare(case, setting, options.runs, _status))
            _status("")
            print(f"\n{describe_result(results[-1])}", flush=True)
        except BenchmarkError as error:
            failures[case.name] = str(error)
            print(f"\nerror: {error}", file=sys.stderr)
        if options.json:  # after each case, so that an interruption loses little
            report = {"machine": machine, "quick": options.quick, "failures": failures}
            report["cases"] = [asdict(result) for result in results]
            options.json.parent.mkdir(parents=True, exist_ok=True)
            options.json.write_text(json.dumps(report, indent=2) + "\n")
    if results:
        print(f"\n{describe_ratios(results)}")
    if options.quick:
        print("\nThese sizes only show that the cases work. The figures mean nothing.")
    return 1 if failures else 0


def _status(text: str) -> None:
    if sys.stderr.isatty():
        print(f"\r\033[K{text}", end="", file=sys.stderr, flush=True)


def _positive(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"'{text}' is not a whole number, 1 or more")
    return int(text)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "scripts/benchmark",
        description=__doc__,
        epilog=f"Peers and generated data are kept in {peers.cache_folder()}; "
        "BENCHMARK_CACHE names another folder.",
    )
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(case_files()))
    parser.add_argument("--list", action="store_true", help="name the cases, and run none")
    parser.add_argument("--runs", type=_positive, default=5, help="timed runs of each (5)")
    parser.add_argument("--quick", action="store_true", help="tiny sizes, to see that it works")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the results here")
    return parser


if __name__ == "__main__":
    sys.exit(main())
