"""Saves checkpoints from all workers at once, so that they all succeed or all fail alike.

A save has three stages: each worker writes its share, the first writes the manifest, and then it
prunes. A thread does their work. Between stages the workers compare outcomes, which only the
training thread may do, as collectives must come in the same order on all.
"""

import copy
import json
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ranking.core.checkpoint.files import Checkpoint, copy_parts
from ranking.core.checkpoint.part import Entry, Part
from ranking.core.checkpoint.state import State, held_bytes, share_to_save
from ranking.core.config.typed import plain
from ranking.core.errors import DataError, DivergedError, RankingError
from ranking.core.system.storage import Location
from ranking.data.scan.snapshot import FileSnapshot
from ranking.training.job import Job, Worker
from ranking.training.learner import Learner
from ranking.training.save_cost import expected_seconds, is_worth_saving
from ranking.training.spare_memory import times_that_fit

_STEPS_BETWEEN_POLLS = 10  # of several workers, for whom each is a collective
_TINY_BYTES = 1 << 20  # which several workers save at once, as the polls would take much longer


def how_to_resume(run_dir: Location) -> str:
    return f"To go on, repeat the command with resume=true run_dir={run_dir}"


@dataclass(frozen=True)
class _Stage:
    step: int
    work: Future[Any]
    then: Callable[[list[Any]], None]  # is given every worker's result


class Saver:
    """All workers must make the same calls, but for `close`."""

    def __init__(
        self,
        job: Job,
        worker: Worker,
        learner: Learner,
        saved_step: int | None,
        data_files: FileSnapshot,
        on_saved: Callable[[int], None],
    ) -> None:
        self._job, self._learner, self._data_files = job, learner, data_files
        self._rank, self._is_alone, self._on_saved = worker.rank, worker.count == 1, on_saved
        self.saved_step = saved_step
        self._thread = ThreadPoolExecutor(1, "save")
        self._stage: _Stage | None = None
        self._is_closed = False
        self._cost: float | None = None  # the seconds for which a save holds training
        self._unsaved_since = time.perf_counter()

    def save(self, step: int, notes: dict[str, Any]) -> None:
        """Returns once it is saved. It holds only a few files in memory at a time."""
        self.wait()
        write = partial(self._write, step, copy_parts(self._share()))
        self._commit(step, notes, self._or_discard(step, write))
        self.wait()

    def save_beside_training(self, step: int, notes: dict[str, Any]) -> None:
        """From a snapshot, if all workers have room for one. `poll` or `wait` completes it."""
        began = time.perf_counter()
        self.wait()
        is_tiny = not self._is_alone and self._all(held_bytes(self._share()) <= _TINY_BYTES)
        if not is_tiny and self._has_room():
            snapshot = self._releasing(deque(copy_parts(self._share())))
            work = self._thread.submit(self._write, step, snapshot)
            self._stage = _Stage(step, work, partial(self._commit, step, copy.deepcopy(notes)))
        else:
            self.save(step, notes)
        self._unsaved_since = time.perf_counter()
        self._cost = self._unsaved_since - began

    def is_worth_saving(self) -> bool:
        size = held_bytes(self._share())
        if self._cost is None:
            self._cost = expected_seconds(size, self._has_room())
        unsaved = time.perf_counter() - self._unsaved_since
        self._move_on()
        return self._all(is_worth_saving(size, self._cost, unsaved, is_writing=bool(self._stage)))

    def poll(self, step: int) -> None:
        """After each step: takes a save as far as it can go without waiting."""
        if self._is_alone or step % _STEPS_BETWEEN_POLLS == 0:
            self._move_on()

    def wait(self) -> None:
        while self._stage:
            self._end_stage(self._stage)

    def close(self) -> None:
        """Gives up a save that is unfinished. Nothing is written once this has returned."""
        self._is_closed = True
        self._thread.shutdown()

    def amend(self, step: int, notes: dict[str, Any]) -> None:
        folder = self._job.checkpoints.folder(step)
        self.on_first_worker(step, lambda: Checkpoint.open(folder).amend(notes))

    def on_first_worker(self, step: int, write: Callable[[], None]) -> None:
        self._together(step, lambda: None if self._rank else write())

    def last_checkpoint(self) -> str:
        if self.saved_step is None:
            return "No checkpoint had been saved."
        return f"The checkpoint of step {self.saved_step} is intact."

    def diverged(self, finding: object, step: int) -> DivergedError:
        """First completes any save of an earlier step, which may raise its own error."""
        self.wait()
        return DivergedError(
            f"{finding} at step {step}, so training stopped. {self.last_checkpoint()}\n"
            "Lower optimizer.dense.learning_rate and optimizer.embedding.learning_rate, or check "
            "features.dense_transform and the sample weights."
        )

    def _share(self) -> State:
        return share_to_save(self._learner.state(), self._rank)

    def _has_room(self) -> bool:
        return times_that_fit(held_bytes(self._share()), self._job.config, self._learner) >= 1

    def _releasing(self, snapshot: deque[Part]) -> Iterator[Part]:
        """Each part's memory is free again once it is written."""
        while snapshot:
            if self._is_closed:
                raise CancelledError
            yield snapshot.popleft()

    def _write(self, step: int, parts: Iterable[Part]) -> list[Entry]:
        # No checkpoint may hold what was learned from other rows than those that it names.
        self._data_files.check_unchanged()
        return self._job.checkpoints.write_share(step, parts, self._rank)

    def _commit(self, step: int, notes: dict[str, Any], shares: list[list[Entry]]) -> None:
        job, files = self._job, [entry for share in shares for entry in share]
        description = {"run": job.identity(), "repeating": job.repeating, **notes}
        description["parent"] = plain(job.parent)
        work = self._start_on_first_worker(
            lambda: job.checkpoints.commit(step, files, description, job.encoding.files())
        )
        self._stage = _Stage(step, work, lambda results: self._prune(step))

    def _prune(self, step: int) -> None:
        """The others wait for it too, since it would take the next save for an abandoned one."""
        self.saved_step, keep = step, self._job.config.trainer.keep_checkpoints
        self._on_saved(step)
        work = self._start_on_first_worker(lambda: self._job.checkpoints.prune(keep))
        self._stage = _Stage(step, work, lambda results: None)

    def _start_on_first_worker(self, write: Callable[[], None]) -> Future[None]:
        return self._thread.submit(lambda: None if self._rank else write())

    def _move_on(self) -> None:
        while self._stage and self._all(self._stage.work.done()):
            self._end_stage(self._stage)

    def _end_stage(self, stage: _Stage) -> None:
        self._stage = None
        stage.then(self._or_discard(stage.step, stage.work.result))

    def _or_discard(self, step: int, save_part: Callable[[], Any]) -> list[Any]:
        try:
            return self._together(step, save_part)
        except RankingError:
            if self._rank == 0 and step != self.saved_step:
                with suppress(OSError):  # which would hide why the save failed
                    self._job.checkpoints.discard(step)
            raise

    def _all(self, is_so: bool) -> bool:
        return bool(self._learner.gather(np.array([[float(is_so)]])).all())

    def _together(self, step: int, save_part: Callable[[], Any]) -> list[Any]:
        """Every worker's result. If one of them fails, all raise the same error."""
        try:
            outcome = {"result": save_part()}
        except DivergedError as error:
            outcome = {"diverged": str(error)}
        except DataError as error:
            outcome = {"refused": str(error)}
        except OSError as error:
            outcome = {"failed": str(error)}
        text = np.frombuffer(json.dumps(outcome).encode() + b"\n", np.uint8)
        lines = self._learner.gather(text[:, None].astype(np.float64)).astype(np.uint8).tobytes()
        outcomes = [json.loads(line) for line in lines.splitlines()]
        for outcome in outcomes:
            if "diverged" in outcome:
                raise self.diverged(outcome["diverged"], step)
            if "refused" in outcome:
                raise DataError(f"{outcome['refused']} {self.last_checkpoint()}")
            if "failed" in outcome:
                raise RankingError(
                    f"cannot save step {step} in {self._job.run_dir}: {outcome['failed']}.\n"
                    f"{self.last_checkpoint()} {how_to_resume(self._job.run_dir)}"
                )
        return [outcome["result"] for outcome in outcomes]
