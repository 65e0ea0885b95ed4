"""Ray raises a task's error under a class of its own making."""

from ray.exceptions import RayTaskError


def original(error: BaseException) -> BaseException:
    """What a Ray task raised, without Ray's wrapping."""
    while isinstance(error, RayTaskError):
        error = error.cause
    return error
