"""Ray Train's trainer, which leaves the driver's thread to us and starts fewer processes.

Each helper process spends seconds on its imports, while the run is waiting to start.
"""

from collections.abc import Callable
from typing import Any

import ray
from ray.data._internal.cluster_autoscaler.default_autoscaling_coordinator import (
    get_or_create_autoscaling_coordinator,
)
from ray.data._internal.stats import get_or_create_stats_actor
from ray.train.v2._internal.callbacks.datasets import DatasetsCallback
from ray.train.v2._internal.callbacks.placement_group_callback import PlacementGroupCleanerCallback
from ray.train.v2._internal.constants import get_env_vars_to_propagate
from ray.train.v2._internal.execution.controller import TrainController
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

from ranking.ray_runtime.private_ray import is_on_private_ray


def start_data_actors() -> None:
    """Those that Ray Data would start at a worker's first read."""
    # Ray Data ties this to the node that first needs it, which must not be one that we may lose.
    get_or_create_stats_actor()
    # Now, so that it starts beside the controller and not after it.
    get_or_create_autoscaling_coordinator()


class _NoSharedDatasets(DatasetsCallback):
    """Each worker builds its own data set. This still passes Ray Data's settings on to them."""

    def before_init_train_context(self, workers: list[Any]) -> dict[str, list[Any]]:
        return {"dataset_shard_provider": [None] * len(workers)}


class LeanTrainer(DataParallelTrainer):
    """`fit` calls `follow` with a reference that is ready once the run has ended.

    Ray's own `fit` blocks and takes Ctrl-C for itself. On a second thread it does neither, but
    nothing can end that thread, and it crashes the process if Ray is shut down under it.
    """

    def __init__(
        self, loop: Callable[[], None], follow: Callable[[Any], None], **options: Any
    ) -> None:
        super().__init__(loop, **options)
        self._follow = follow

    def _create_default_callbacks(self) -> list[Any]:
        needs_cleaner = not is_on_private_ray()  # which no kill of the driver leaves behind
        return [
            _NoSharedDatasets(self.train_run_context, {})
            if isinstance(callback, DatasetsCallback)
            else callback
            for callback in super()._create_default_callbacks()
            if needs_cleaner or not isinstance(callback, PlacementGroupCleanerCallback)
        ]

    def _initialize_and_run_controller(self, **arguments: Any) -> Any:
        # The controller is an async actor that blocks on purpose.
        variables = {"RAY_WARN_BLOCKING_GET_INSIDE_ASYNC": "0"} | get_env_vars_to_propagate()
        beside_driver = {"ray.io/node-id": ray.get_runtime_context().get_node_id()}
        actor: Any = ray.remote(
            num_cpus=0, label_selector=beside_driver, runtime_env={"env_vars": variables}
        )(TrainController)
        controller = actor.remote(**arguments)
        running = controller.run.remote()
        self._follow(running)
        ray.get(running)
        return ray.get(controller.get_result.remote())
