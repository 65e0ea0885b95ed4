"""Hands the jobs of Hydra's `--multirun` to a sweep."""

import logging
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from enum import Enum
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hydra.core.hydra_config import HydraConfig
from hydra.experimental.callback import Callback
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf, read_write

from ranking.core.errors import ConfigError

if TYPE_CHECKING:
    from ranking.commands.sweep import Sweep
    from ranking.core.system.storage import Location

_OPTUNA_RESULTS = "optimization_results.yaml"


class SweeperDefaults(Callback):
    """Maximizes the AUC. Not in YAML, where that key would break the other sweepers."""

    def on_multirun_start(self, config: DictConfig, **_: Any) -> None:
        sweeper = config.hydra.sweeper
        with read_write(sweeper):
            # The sweeper's default is a member of an enumeration, and a user's choice is text.
            if isinstance(OmegaConf.select(sweeper, "direction"), Enum):
                OmegaConf.update(sweeper, "direction", "maximize")
        # It would only say again that a job has failed.
        logging.getLogger("hydra_plugins.hydra_optuna_sweeper").setLevel(logging.CRITICAL)


def _is_optuna_result(file: "Location") -> bool:
    return file.read_bytes().startswith(b"name: optuna\n")


def is_multirun() -> bool:
    return HydraConfig.get().mode == RunMode.MULTIRUN


class Multirun:
    """Costs nothing unless Hydra turns out to sweep."""

    def __init__(self) -> None:
        self._sweep: Sweep | None = None
        self._notes: str | None = None
        OmegaConf.register_new_resolver("sweep_notes", lambda: self._notes_folder(), replace=True)

    def _notes_folder(self) -> str:
        """Hydra's own folder. The sweep's may be remote, and Hydra would write secrets into it."""
        self._notes = self._notes or tempfile.mkdtemp(prefix="ranking-sweep-")
        return self._notes

    def train(self, values: Any) -> float | None:
        """None if the job failed. An exception would have Hydra print the overrides, unredacted."""
        from ranking.commands.sweep import Sweep

        hydra = HydraConfig.get()
        self._sweep = self._sweep or Sweep()
        if not values["run_dir"] and hydra.sweep.dir != self._notes:
            values["run_dir"] = str(hydra.sweep.dir)
        trial = self._sweep.run(hydra.job.num, hydra.overrides.task, values)
        if not trial.failure and trial.auc is None and "direction" in hydra.sweeper:
            raise ConfigError(
                "the sweeper needs an AUC, and this job has none. "
                "Give it evaluation rows of both classes, by data.eval or data.eval_fraction."
            )
        return trial.auc

    @contextmanager
    def with_summary(self) -> Iterator[None]:
        try:
            yield
        except ValueError:  # Optuna's, on finding no best trial
            if not self._sweep or self._sweep.folder:
                raise
        if self._sweep:
            self._finish_sweep(self._sweep)

    def _finish_sweep(self, sweep: "Sweep") -> None:
        from ranking.core.system.outputs import Output

        found = Path(self._notes, _OPTUNA_RESULTS) if self._notes else None
        try:
            if sweep.folder and found and found.exists():
                target = sweep.folder / _OPTUNA_RESULTS
                Output.file("Optuna's result", target, _is_optuna_result).write(found.read_text())
        finally:
            sweep.finish()

    def close(self) -> None:
        if self._sweep:
            self._sweep.close()
        if self._notes:
            shutil.rmtree(self._notes, ignore_errors=True)
