"""Takes Keras steps on plain processes, which start sooner than Ray's."""

import json
import os
import pickle
import socket
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from unittest import mock

import numpy as np
import tensorflow as tf

from ranking.core.checkpoint.initial import initialize
from ranking.core.schedule import Rates
from ranking.data.loading.to_keras import packed_dataset
from ranking.keras_backend.learner import KerasLearner
from ranking.keras_backend.strategy import mirrored_strategy
from tests.support.paths import ROOT

_READ_ROWS = 100


def on_workers(cases, workers, folder):
    """For each case, what `take_steps` gives on each rank. A batch is a list of their shares."""
    (folder / "cases").write_bytes(pickle.dumps(cases))
    with ExitStack() as stack:
        free = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(workers)]
        cluster = {"worker": [f"127.0.0.1:{one.getsockname()[1]}" for one in free]}
    processes = []
    try:
        for rank in range(workers):
            settings = json.dumps({"cluster": cluster, "task": {"type": "worker", "index": rank}})
            command = [sys.executable, "-m", __name__, folder, str(rank)]
            environment = os.environ | {"TF_CONFIG": settings}
            processes.append(subprocess.Popen(command, cwd=ROOT, env=environment))
        assert [process.wait(900) for process in processes] == [0] * workers
    finally:
        for process in processes:
            process.kill()
    by_rank = [pickle.loads((folder / str(rank)).read_bytes()) for rank in range(workers)]
    return list(zip(*by_rank, strict=True))


def take_steps(config, features, batches, rows, strategy=None):
    """The first rows of each tensor afterwards, and the operations of the step's graph."""
    strategy = strategy or tf.distribute.get_strategy()
    with strategy.scope():
        learner = KerasLearner(config, features)
    initialize(learner.state(), config)
    learner.prepare_step(rows, Rates(0.1, 0.1))
    shares = iter(
        strategy.distribute_datasets_from_function(lambda _: packed_dataset(iter(batches)))
    )
    step = learner.model.make_train_function().get_concrete_function(shares)
    for _ in batches:
        step(shares)
    tensors = {
        name: np.array(tensor.read(0, min(_READ_ROWS, tensor.shape[0])))
        for name, tensor in learner.state().items()
    }
    return tensors, [_described(operation) for operation in step.graph.get_operations()]


def _described(operation):
    shapes = [output.shape for output in operation.outputs if output.shape.rank is not None]
    is_collective = operation.type.startswith("Collective")
    return {
        "type": operation.type,
        "shapes": [tuple(shape) for shape in shapes],
        "through": operation.get_attr("communication_hint").decode() if is_collective else None,
    }


def main(folder, rank):
    # As on a GPU. Where TensorFlow is asked for NCCL and has none, it takes its own ring.
    with mock.patch.object(tf.config, "get_visible_devices", return_value=["a GPU"]):
        strategy = mirrored_strategy()
    results = [
        take_steps(config, features, [shares[rank] for shares in batches], rows, strategy)
        for config, features, batches, rows in pickle.loads((folder / "cases").read_bytes())
    ]
    (folder / str(rank)).write_bytes(pickle.dumps(results))


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
