"""The versions and hardware of this process. No framework is imported to learn them."""

import platform
import re
from contextlib import suppress
from importlib import metadata
from pathlib import Path

import ranking
from ranking.core.config.settings import Config
from ranking.core.system.machine import gpu_count, gpu_memory_bytes, memory_bytes, usable_cores

_FRAMEWORKS = {"torch": ("torch",), "keras": ("tensorflow", "tf-keras")}


def describe_environment(config: Config) -> dict[str, str]:
    facts = {"criteo-ranking": ranking.__version__, "Python": platform.python_version()}
    for name in (*_FRAMEWORKS[config.framework], "ray", "numpy", "numba", "pyarrow"):
        with suppress(metadata.PackageNotFoundError):
            facts[name] = metadata.version(name)
    facts["System"] = f"{platform.system()} {platform.machine()}"
    facts["Processor"] = f"{_processor()}, {usable_cores()} cores"
    facts["Memory"] = f"{memory_bytes() / 2**30:,.0f} GiB"
    if config.cluster.use_gpu and (size := gpu_memory_bytes()):
        facts["GPUs"] = f"{gpu_count()} of {size / 2**30:,.0f} GiB"
    return facts


def _processor() -> str:
    with suppress(OSError):
        if name := re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text()):
            return name[1]
    return platform.machine()
