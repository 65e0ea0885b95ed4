"""Numba compilation, cached in the user's cache folder."""

import functools
import os
import re
import zlib
from collections.abc import Callable
from contextlib import ExitStack, suppress
from importlib.util import resolve_name
from pathlib import Path
from typing import Any

import filelock
import numba
from numba.core import caching, codegen
from numba.core.compiler_lock import global_compiler_lock

from ranking.core.system.storage import user_cache_dir

Kernel = Callable[..., Any]

_NUMBA: Any = numba.config  # whose attributes are made at import
_ROOT = Path(__file__).parents[3]
_LOCATORS = f"{__name__}._Locator,InTreeCacheLocator,UserWideCacheLocator"
# It may match more than the imports that a kernel can see, which only costs a compilation.
# Parsing the modules would cost each process a tenth of a second or more.
_IMPORT = re.compile(r"^ *(?:from (\S+) )?import (\([^)]*\)|.*)", re.MULTILINE)
# No kernel is called from C, and a wrapper for that would take time to compile.
_OPTIONS: Any = {"cache": True, "nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
_MOST_WAIT_SECONDS = 120  # for another process's compilation, as that one may be suspended


def _break_false_dependencies() -> None:
    """On recent Intel cores a vector multiplication waits for its own target, so hashing takes six
    times as long. LLVM avoids that only if it knows the model, which virtual machines may hide.
    """
    features = codegen.get_host_cpu_features()
    if _NUMBA.CPU_FEATURES is None and "+avx512dq" in features.split(","):
        _NUMBA.CPU_FEATURES = f"{features},+false-deps-mullq"


_break_false_dependencies()


def _sources(module: str) -> list[bytes]:
    """The text of a module and of those that it imports from this package, directly or not."""
    texts: dict[str, bytes] = {}
    waiting = [module]
    while waiting:
        if (name := waiting.pop()) not in texts:
            texts[name], imported = _read_module(_ROOT, name)
            waiting += imported
    return [text for _, text in sorted(texts.items()) if text]


@functools.cache
def _read_module(root: Path, module: str) -> tuple[bytes, list[str]]:
    """Its text, which is empty if there is no such module, and the modules that it may import."""
    path = root.joinpath(*module.split("."))
    file = path / "__init__.py" if path.is_dir() else path.with_suffix(".py")
    if not file.is_file():
        return b"", []
    text, package = file.read_bytes(), ".".join(file.parent.relative_to(root).parts)
    imported = []
    for origin, listed in _IMPORT.findall(re.sub("#.*", "", text.decode())):
        names = re.findall(r"[\w.]+", listed)
        if origin:
            parent = resolve_name(origin, package)
            names = [parent, *(f"{parent}.{name}" for name in names)]
        imported += names
    return text, [name for name in imported if name.split(".")[0] == module.split(".")[0]]


def _cache_dir(module: str) -> str:
    # Numba notices a change to a kernel's own file, but not to what it calls, nor to bounds checks.
    version = zlib.crc32(b"".join(_sources(module)))
    checked = "-checked" if _NUMBA.BOUNDSCHECK else ""
    root = os.environ.get("NUMBA_CACHE_DIR") or user_cache_dir() / "kernels"
    return os.path.join(root, f"{version:08x}{checked}")


class _Locator(caching.UserProvidedCacheLocator):
    """Ignores where the source lies, which differs with each upload of the package to a cluster."""

    @classmethod
    def get_suitable_cache_subpath(cls, py_file: str) -> str:
        return "any"


def _compile_in_turn(compile: Kernel, lock_file: str, signature: Any) -> Any:
    """Workers that start together then compile a kernel once, and the others load it.

    Numba's cache has no lock of its own, so two signatures could also be saved under one name.
    """
    # Numba's lock comes first, as a kernel that calls this one already holds it.
    with global_compiler_lock, ExitStack() as stack:
        with suppress(OSError):  # the wait is over, or the file system has no locks
            stack.enter_context(
                filelock.FileLock(lock_file, _MOST_WAIT_SECONDS, fallback_to_soft=False)
            )
        return compile(signature)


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
            jitted: Any = numba.njit(**_OPTIONS, **options)(function)
        finally:
            _NUMBA.CACHE_DIR, _NUMBA.CACHE_LOCATOR_CLASSES = previous
        if not _NUMBA.DISABLE_JIT:
            lock_file = os.path.join(jitted.stats.cache_path, f"{function.__name__}.lock")
            jitted.compile = functools.partial(_compile_in_turn, jitted.compile, lock_file)
        return jitted

    return compile_lazily
