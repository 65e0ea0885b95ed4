"""One message for memory that runs out, whichever library notices."""

import errno
import re
from collections.abc import Iterator
from contextlib import contextmanager

from ranking.core.errors import ConfigError, RankingError

# By name and wording, as a run imports only its own framework.
_CLASSES = {"MemoryError", "OutOfMemoryError", "ResourceExhaustedError"}
_WORDING = re.compile(
    r"can't allocate memory|std::bad_alloc|CUDA error: out of memory|MemoryError"
    r"|failed to map segment"  # of a library that loads under `ulimit -v`
)


def _is_out_of_memory(error: Exception) -> bool:
    if isinstance(error, OSError) and error.errno == errno.ENOMEM:
        return True
    classes = {cls.__name__ for cls in type(error).__mro__}
    return bool(classes & _CLASSES or _WORDING.search(str(error)))


@contextmanager
def out_of_memory_explained() -> Iterator[None]:
    try:
        yield
    except RankingError:
        raise
    except Exception as error:
        if not _is_out_of_memory(error):
            raise
        raise ConfigError(
            f"out of memory ({_gist(error)}).\n"
            "Lower the batch (trainer.global_batch_size, or batch_size to score), the bags "
            "(features.multi_hot_sizes), the tables or the layers; to prepare, lower shard_rows. "
            "Or use a machine with more memory."
        ) from error


def _gist(error: Exception) -> str:
    """The sentence that says how much was asked for."""
    found = re.search(
        r"(?i)(unable to|tried to|OOM when) allocat.*?(?=\. (?!.iB)|\n|$)", str(error)
    )
    return found[0][:160] if found else type(error).__name__
