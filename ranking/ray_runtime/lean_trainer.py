"""Ray Train's trainer, without the helper processes that have nothing to do here.

Each of them spends seconds on its imports, while the run is waiting to start.
"""

from typing import Any

from ray.train.v2._internal.callbacks.datasets import DatasetsCallback
from ray.train.v2._internal.callbacks.placement_group_callback import PlacementGroupCleanerCallback
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer


class _NoSharedDatasets(DatasetsCallback):
    """Each worker builds its own data set. This still passes Ray Data's settings on to them."""

    def before_init_train_context(self, workers: list[Any]) -> dict[str, list[Any]]:
        return {"dataset_shard_provider": [None] * len(workers)}


class LeanTrainer(DataParallelTrainer):
    is_private = False  # a Ray that ends with its driver needs no one to clean up after a kill

    def _create_default_callbacks(self) -> list[Any]:
        return [
            _NoSharedDatasets(self.train_run_context, {})
            if isinstance(callback, DatasetsCallback)
            else callback
            for callback in super()._create_default_callbacks()
            if not (self.is_private and isinstance(callback, PlacementGroupCleanerCallback))
        ]
