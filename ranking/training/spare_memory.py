"""How much memory the workers can spare for what only saves time: a snapshot, or kept rows."""

import math
import os
import zlib

import numpy as np

from ranking.core.config.settings import Config
from ranking.core.system.machine import free_memory, used_memory
from ranking.training.learner import Learner
from ranking.training.memory import GIB

_SHARE_OF_FREE = 0.5  # the rest is for steps, readers and the page cache


def times_that_fit(wanted: int, config: Config, learner: Learner) -> float:
    """How many times over all workers could take their `wanted` bytes of host memory at once.

    Each must call this, and all get the same answer.
    """
    free, cluster = free_memory(), config.cluster
    if cluster.worker_memory_gib != "auto" and not cluster.use_gpu:  # or it is the GPU's memory
        free[os.urandom(8).hex()] = int(cluster.worker_memory_gib * GIB) - used_memory()
    own = [(zlib.crc32(name.encode()), left, wanted) for name, left in free.items()]
    limits, left, asked = learner.gather(np.array(own, np.float64)).T
    times = math.inf
    for limit in np.unique(limits[asked > 0]):
        is_under = limits == limit
        times = min(times, _SHARE_OF_FREE * left[is_under].min() / asked[is_under].sum())
    return max(0.0, float(times))
