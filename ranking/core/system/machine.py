"""What this process may use of the machine."""

import ctypes
import math
import os
import re
import resource
import socket
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

# M_TRIM_THRESHOLD, M_TOP_PAD, and M_MMAP_THRESHOLD at its greatest.
_MALLOC_SETTINGS = {-1: 256 << 20, -2: 64 << 20, -3: 32 << 20}
_PROC, _CGROUPS = Path("/proc"), Path("/sys/fs/cgroup")
# Version 2, then 1: the controller, the files of the limit and the use, and memory.stat's prefix.
_MEMORY_CGROUPS = (
    ("", "memory.max", "memory.current", ""),
    ("memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
)


class _MemoryLimit(NamedTuple):
    cgroup: int  # its inode, which is the same in each container that sees it
    total: int
    free: int


def usable_cores() -> int:
    has_affinity = hasattr(os, "sched_getaffinity")
    cores = len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1
    match _numbers(_CGROUPS / "cpu.max"):
        case [quota, period]:
            return min(cores, math.ceil(quota / period))
    return cores


def memory_bytes() -> int:
    physical = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return min([physical, *(limit.total for limit in _memory_limits())])


def free_memory() -> dict[str, int]:
    """The bytes left under each limit on this process, by a name that all under it share."""
    host = _text(_PROC / "sys/kernel/random/boot_id") or socket.gethostname()
    available = _fields(_PROC / "meminfo").get("MemAvailable")
    if available is None:
        import psutil  # which Linux can do without

        return {host: psutil.virtual_memory().available}
    free = {host: available << 10}
    free |= {f"{host} cgroup {limit.cgroup}": limit.free for limit in _memory_limits()}
    cap, _ = resource.getrlimit(resource.RLIMIT_AS)
    if cap != resource.RLIM_INFINITY:
        mapped = _fields(_PROC / "self/status")["VmSize"] << 10
        free[f"{host} process {os.getpid()}"] = cap - mapped
    return free


def used_memory() -> int:
    """By this process. On Linux, without the files that it maps."""
    if kib := _fields(_PROC / "self/status").get("RssAnon"):
        return kib << 10
    import psutil

    return int(psutil.Process().memory_info().rss)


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


def _memory_limits() -> Iterator[_MemoryLimit]:
    """Of this process's cgroup and those above it. Cached files count as free."""
    paths = dict(re.findall(r"^\d+:(.*?):/(.*)", _text(_PROC / "self/cgroup"), re.MULTILINE))
    for controller, limit_file, use_file, prefix in _MEMORY_CGROUPS:
        own = Path(paths.get(controller, ""))
        for folder in (_CGROUPS / controller / path for path in (own, *own.parents)):
            if limit := _numbers(folder / limit_file):
                stat = _fields(folder / "memory.stat")
                cached = sum(stat.get(f"{prefix}{age}_file", 0) for age in ("active", "inactive"))
                used = sum(_numbers(folder / use_file)) - cached
                yield _MemoryLimit(folder.stat().st_ino, limit[0], limit[0] - used)


def _numbers(file: Path) -> list[int]:
    try:
        return [int(word) for word in _text(file).split()]
    except ValueError:  # "max"
        return []


def _fields(file: Path) -> dict[str, int]:
    lines = re.findall(r"^(\w+):?[ \t]+(\d+)", _text(file), re.MULTILINE)
    return {name: int(value) for name, value in lines}


def _text(file: Path) -> str:
    """Empty on a system that has no such file."""
    try:
        return file.read_text(errors="replace")
    except OSError:
        return ""
