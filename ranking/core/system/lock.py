"""Gives a folder to one live command. A killed command leaves no lock in the way."""

import errno
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

import filelock

from ranking.core.errors import ConfigError, RankingError
from ranking.core.system.storage import Location

LOCK_PREFIX = ".lock"
_RENEW_SECONDS = 2.0
_LEASE_SECONDS = 15.0
_NO_LOCKS_HERE = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOTSUP, errno.EINVAL)

Confirm = Callable[[], None]


def locked(folder: Location, key: str) -> AbstractContextManager[Confirm]:
    """Gives a function that raises if the lock has since been lost."""
    return _local_lock(folder, key) if folder.is_local else _lease(folder, key)


@contextmanager
def _local_lock(folder: Location, key: str) -> Iterator[Confirm]:
    file = Path(folder.path, LOCK_PREFIX)
    new_paths = [path for path in (file, *file.parents) if not path.exists()]
    # The fallback is a marker file, which a command that was killed on another node would leave.
    lock = filelock.FileLock(file, blocking=False, fallback_to_soft=False)
    try:
        folder.make_folder()
        lock.acquire()
    except filelock.Timeout:
        raise _taken(folder, key) from None
    except OSError as error:
        if not (error.errno in _NO_LOCKS_HERE and file.exists()):
            raise ConfigError(f"{key}: cannot write to {folder}: {error.strerror}.") from None
    try:
        yield lambda: None
    except RankingError:
        with suppress(OSError):  # a command that is refused leaves nothing behind
            for path in new_paths:
                if path.is_dir():
                    path.rmdir()
                else:
                    path.unlink()
        raise
    finally:
        lock.release()


@contextmanager
def _lease(folder: Location, key: str) -> Iterator[Confirm]:
    """A file that its holder keeps changing. Watching it for a change needs no common clock.

    Each claimant writes its own before it looks for others, so two cannot both find none.
    """
    own = folder / f"{LOCK_PREFIX}-{uuid.uuid4().hex}"
    is_over, is_lost = threading.Event(), threading.Event()

    def renew() -> None:
        while not is_over.wait(_RENEW_SECONDS):
            with suppress(OSError):
                if not own.exists():
                    is_lost.set()
                    return
                own.write_bytes(uuid.uuid4().bytes)

    def confirm() -> None:
        if is_lost.is_set():
            raise RankingError(
                f"another command took over {key} {folder} while this one was stalled, "
                "so this one has stopped."
            )

    try:
        own.write_bytes(b"claimed")
    except OSError as error:
        raise ConfigError(f"{key}: cannot write to {folder}: {error}.") from None
    renewing = threading.Thread(target=renew, daemon=True)
    renewing.start()
    try:
        _outlast_others(own, key)
        yield confirm
    finally:
        is_over.set()
        renewing.join()
        with suppress(OSError):
            own.delete()


def _outlast_others(own: Location, key: str) -> None:
    leases = (file for file in own.parent.children() if file.name.startswith(f"{LOCK_PREFIX}-"))
    others = {file: _content(file) for file in leases if file != own}
    deadline = time.monotonic() + _LEASE_SECONDS
    while others and time.monotonic() < deadline:
        time.sleep(_RENEW_SECONDS / 2)
        for file, before in list(others.items()):
            if (now := _content(file)) is None:
                del others[file]
            elif now != before:
                raise _taken(own.parent, key)
    for file in others:
        file.delete()


def _content(lease: Location) -> bytes | None:
    try:
        return lease.read_bytes()
    except FileNotFoundError:
        return None


def _taken(folder: Location, key: str) -> ConfigError:
    return ConfigError(
        f"{key} {folder} belongs to a command that is still going. "
        f"Wait for it, or choose another {key}."
    )
