"""Checks the kernels and a whole run on one GPU, and times MLPerf's model beside stock Torch.

It needs only Torch, Triton, Numba, NumPy, Arrow and safetensors. Without a GPU it runs at toy size.
"""

import argparse
import json
import os
import sys
import time
import traceback
from pathlib import Path
from typing import Any

import torch

from benchmarks.hardware import hardware
from scripts.gpu_checks import kernels, speed, training

_CHECKS = {"kernels": kernels.check, "training": training.check, "speed": speed.check}


def main() -> int:
    """The exit status is 1 if a check failed or anything fell back. Slowness is no failure."""
    parser = argparse.ArgumentParser(
        "scripts/check-gpu", description=__doc__, epilog="PYTHON names another interpreter."
    )
    parser.add_argument("--json", type=Path, default=Path("check-gpu.json"), metavar="FILE")
    file = parser.parse_args().json
    file.parent.mkdir(parents=True, exist_ok=True)
    device = torch.device("cuda", 0) if torch.cuda.is_available() else torch.device("cpu")
    if device.type == "cpu":
        os.environ["TRITON_INTERPRET"] = "1"  # before Triton loads
        print(f"torch {torch.__version__} finds no GPU, so these are toy sizes on the CPU.")
    report: dict[str, Any] = {"device": device.type, "machine": hardware(), "passed": False}
    for name, check in _CHECKS.items():
        found: dict[str, Any] = {"failures": []}
        start = time.perf_counter()
        try:
            check(device, found)
        except Exception:  # the other checks may still tell something
            found["failures"].append(traceback.format_exc())
        report[name] = found | {"seconds": round(time.perf_counter() - start, 1)}
        report["passed"] = all(each in report and not report[each]["failures"] for each in _CHECKS)
        file.write_text(json.dumps(report, indent=2) + "\n")  # so that a crash loses little
        outcome = "FAILED" if found["failures"] else "passed"
        print(f"{name}: {outcome} in {report[name]['seconds']} s. {found.get('summary', '')}")
        print("".join(f"  {failure}\n" for failure in found["failures"]), end="", flush=True)
    print(f"The details are in {file}.")
    return 0 if report["passed"] else 1


if __name__ == "__main__":
    sys.exit(main())
