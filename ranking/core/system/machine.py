"""What this process may use of the machine."""

import ctypes
import math
import os
from contextlib import suppress
from pathlib import Path

# M_TRIM_THRESHOLD, M_TOP_PAD, and M_MMAP_THRESHOLD at its greatest.
_MALLOC_SETTINGS = {-1: 256 << 20, -2: 64 << 20, -3: 32 << 20}


def usable_cores() -> int:
    has_affinity = hasattr(os, "sched_getaffinity")
    cores = len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1
    match _cgroup_limit("cpu.max"):
        case [quota, period]:
            return min(cores, math.ceil(quota / period))
    return cores


def memory_bytes() -> int:
    physical = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return min([physical, *_cgroup_limit("memory.max")])


def keep_freed_memory() -> None:
    """glibc hands a step's large tensors back to the system, and the next step faults them in."""
    with suppress(OSError, AttributeError):  # another C library
        mallopt = ctypes.CDLL("libc.so.6").mallopt
        for parameter, value in _MALLOC_SETTINGS.items():
            mallopt(parameter, value)


def gpu_count() -> int:
    return _ask_cuda("cuDeviceGetCount") or 0


def gpu_memory_bytes() -> int | None:
    """Of the first GPU."""
    return _ask_cuda("cuDeviceTotalMem_v2", 0)


def _ask_cuda(function: str, *arguments: int) -> int | None:
    """Asks the driver, which is much quicker than importing a framework."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None
    answer = ctypes.c_size_t()
    failed = driver.cuInit(0) or getattr(driver, function)(ctypes.byref(answer), *arguments)
    return None if failed else answer.value


def _cgroup_limit(name: str) -> list[int]:
    try:
        return [int(word) for word in Path("/sys/fs/cgroup", name).read_text().split()]
    except (OSError, ValueError):  # no cgroup, or "max"
        return []
