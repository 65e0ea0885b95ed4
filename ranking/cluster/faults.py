"""Tells the loss of a process or node, which a restart mends, from an error that would recur."""

import re

from ray.exceptions import RayError

from ranking.core.errors import RankingError
from ranking.ray_runtime.task_errors import original

# By name, as a run imports only its own framework.
_TORCH_CLASSES = {"DistNetworkError", "DistStoreError", "DistBackendError"}
_TENSORFLOW_CLASSES = {
    "UnavailableError",
    "AbortedError",
    "CancelledError",
    "DeadlineExceededError",
}
# Gloo raises a plain RuntimeError, and TensorFlow passes a peer's failure on under any class.
_BROKEN_LINK = re.compile(r"gloo/transport/|Gloo connectFullMesh|Collective ops is aborted by")


def is_loss(error: BaseException) -> bool:
    error = original(error)
    if isinstance(error, RankingError):
        return False
    classes = {cls.__name__ for cls in type(error).__mro__}
    library = type(error).__module__.partition(".")[0]
    known = {"torch": _TORCH_CLASSES, "tensorflow": _TENSORFLOW_CLASSES}.get(library, set())
    return isinstance(error, RayError) or bool(classes & known or _BROKEN_LINK.search(str(error)))


def one_line(error: BaseException) -> str:
    error = original(error)
    lines = [line.strip() for line in str(error).splitlines() if line.strip()] or [""]
    return f"{type(error).__name__}: {lines[-1]}"
