"""Fits a user's own trainers to the private Ray, which cannot grow and has no dashboard."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import ray
from ray.train.v2._internal.callbacks.placement_group_callback import PlacementGroupCleanerCallback
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

from ranking.core.errors import ConfigError
from ranking.ray_runtime.patches import replaced
from ranking.ray_runtime.private_ray import is_on_private_ray


@contextmanager
def fitted_trainers() -> Iterator[None]:
    """Applies to no Ray that the user starts after it."""
    stock_callbacks = DataParallelTrainer._create_default_callbacks

    def callbacks(trainer: DataParallelTrainer) -> list[Any]:
        stock = stock_callbacks(trainer)
        if not is_on_private_ray():
            return stock
        _refuse_if_no_room(trainer.scaling_config)
        # The cleaner waits for the dashboard: 12 s and a traceback at the end of every run.
        return [each for each in stock if not isinstance(each, PlacementGroupCleanerCallback)]

    with replaced(DataParallelTrainer, _create_default_callbacks=callbacks):
        yield


def _refuse_if_no_room(scaling: Any) -> None:
    """Ray would wait for ever, for the workers or for their rows."""
    present = ray.cluster_resources()
    for name, each in scaling._resources_per_worker_not_none.items():
        needed = each * scaling.min_workers
        for_reading = 1 if name == "CPU" else 0
        if needed + for_reading > present.get(name, 0):
            reading = " and Ray Data needs 1 more" if for_reading else ""
            raise ConfigError(
                f"the trainer's workers need {needed:g} {name}{reading}, but the Ray that "
                f"ranking.data started has {present.get(name, 0):g}. Use fewer workers, or "
                "lower resources_per_worker."
            )
