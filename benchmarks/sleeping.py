"""A learner that only sleeps, for as long as one of the 8 H100 of MLPerf's record may take."""

import time
from dataclasses import replace

import numpy as np

from ranking.core.batch import Batch
from ranking.core.checkpoint import initializers
from ranking.core.checkpoint.state import State, StateTensor

WORKERS, ROWS_A_STEP, EVAL_ROWS, EVALUATIONS = 8, 8192, 89_137_319, 16
# 16 times 3,201 steps and 1,361 forward passes then take 234 s, and the record is 231.
STEP_SECONDS, FORWARD_SECONDS = 0.004, 0.004 / 3


class SleepingLearner:
    """Its AUC rises with every step, and passes MLPerf's target only at `last_step`."""

    dense_parameters = steps_done = 0

    def __init__(
        self, rows_a_step: int, last_step: int, table_rows: int = 0, workers: int = 1
    ) -> None:
        self._rows_a_step, self._last_step, self._workers = rows_a_step, last_step, workers
        self._noise = np.random.default_rng(0).normal(-3.5, 1, 1 << 24).astype(np.float32)
        self._state = {}
        for name in ("embeddings.0", "embeddings.0:accumulator"):
            table = StateTensor.of_array(np.ones((table_rows, 128), np.float32))
            self._state[name] = replace(table, initializer=initializers.keep)

    def state(self) -> State:
        return self._state

    def step(self, *arguments: object) -> float:
        self.steps_done += 1
        time.sleep(STEP_SECONDS)
        return 0.1

    def predict(self, batch: Batch) -> np.ndarray:
        rows = len(batch["row"])
        end = time.perf_counter() + FORWARD_SECONDS * rows / self._rows_a_step
        skill = 2 if self.steps_done >= self._last_step else self.steps_done / self._last_step
        logits = self._noise.take(batch["row"], mode="wrap") + skill * batch["label"]
        time.sleep(max(0, end - time.perf_counter()))
        return np.asarray(logits)

    def gather(self, rows: np.ndarray) -> np.ndarray:
        """As if each other worker had sent the same, but for a trifle that keeps scores apart."""
        return np.vstack([rows * (1 + 1e-7 * rank) for rank in range(self._workers)])
