"""The machine and the versions that figures were measured on."""

import os
import platform
import re
import subprocess
import sys
from importlib import metadata
from pathlib import Path
from typing import Any

from benchmarks import peers

_INSTRUCTIONS = ("avx2", "avx512f", "avx512_bf16", "amx_bf16", "asimd", "sve", "bf16")
_PACKAGES = (
    *("numpy", "numba", "pyarrow", "isal", "ray", "torch", "triton", "tensorflow", "tf_keras"),
    *("polars", "torchrec", "fbgemm-gpu-cpu", "tensorflow-recommenders"),
)


def hardware() -> dict[str, Any]:
    cpu_file = Path("/proc/cpuinfo")
    cpu = cpu_file.read_text() if cpu_file.exists() else ""
    model = re.search(r"^model name\s*: (.*)", cpu, re.MULTILINE)
    has_affinity = hasattr(os, "sched_getaffinity")
    return {
        "processor": model[1] if model else platform.machine(),
        "cores": len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count(),
        "instructions": [name for name in _INSTRUCTIONS if name in cpu.split()],
        "memory_gib": round(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30),
        "gpus": _gpus(),
        "system": f"{platform.system()} {platform.release()}",
        "load": os.getloadavg()[0],
        "versions": {"python": platform.python_version(), **_versions()},
    }


def _gpus() -> list[str]:
    command = ["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"]
    try:
        return subprocess.check_output(command, text=True, timeout=30).splitlines()
    except (OSError, subprocess.SubprocessError):
        return []


def _versions() -> dict[str, str]:
    path = [*sys.path, str(peers.folder())]
    found = {
        name: next(iter(metadata.distributions(name=name, path=path)), None) for name in _PACKAGES
    }
    return {name: package.version for name, package in found.items() if package}
