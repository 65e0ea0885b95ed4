"""Numba compilation, cached in the user's cache folder."""

import functools
import os
import re
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba.core import caching

from ranking.core.storage import user_cache_dir

Kernel = Callable[..., Any]

_NUMBA: Any = numba.config  # whose attributes are made at import
_ROOT = Path(__file__).parents[2]
_LOCATORS = f"{__name__}._Locator,InTreeCacheLocator,UserWideCacheLocator"


@functools.cache
def _sources(module: str) -> frozenset[str]:
    """The text of a module and of those that it imports from this package, directly or not."""
    file = _ROOT / f"{module.replace('.', '/')}.py"
    text = file.read_text(encoding="utf-8") if file.exists() else ""
    imported = re.findall(r"^from (ranking[\w.]+) import", text, re.MULTILINE)
    return frozenset([text]).union(*map(_sources, imported))


def _cache_dir(module: str) -> str:
    # Numba notices a change to a kernel's own file, but not to what it calls, nor to bounds checks.
    version = zlib.crc32("".join(sorted(_sources(module))).encode())
    checked = "-checked" if _NUMBA.BOUNDSCHECK else ""
    root = os.environ.get("NUMBA_CACHE_DIR") or user_cache_dir() / "kernels"
    return os.path.join(root, f"{version:08x}{checked}")


class _Locator(caching.UserProvidedCacheLocator):
    """Ignores where the source lies, which differs with each upload of the package to a cluster."""

    @classmethod
    def get_suitable_cache_subpath(cls, py_file: str) -> str:
        return "any"


def set_kernel_threads(threads: int) -> None:
    """For the kernels that the calling thread runs."""
    numba.set_num_threads(min(threads, _NUMBA.NUMBA_NUM_THREADS))


def kernel(**options: Any) -> Callable[[Kernel], Kernel]:
    """Like `numba.njit`, but cached on disk and free of the GIL."""

    def compile_lazily(function: Kernel) -> Kernel:
        previous = _NUMBA.CACHE_DIR, getattr(_NUMBA, "CACHE_LOCATOR_CLASSES", "")
        _NUMBA.CACHE_DIR = _cache_dir(function.__module__)
        _NUMBA.CACHE_LOCATOR_CLASSES = _LOCATORS
        try:
            return numba.njit(cache=True, nogil=True, error_model="numpy", **options)(function)
        finally:
            _NUMBA.CACHE_DIR, _NUMBA.CACHE_LOCATOR_CLASSES = previous

    return compile_lazily
