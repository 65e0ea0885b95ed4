"""Learning rates by step."""

import math
from dataclasses import dataclass

from ranking.core.config.optimizers import OptimizerSettings


@dataclass(frozen=True)
class Rates:
    embedding: float
    dense: float


def learning_rate(
    optimizer: OptimizerSettings, step: int, batch_size: int, factor: float = 1.0
) -> float:
    """The rate of the update that follows `step` finished ones, with every `auto` settled.

    It rises linearly to its peak at the last warm-up step, and from `decay_start` falls to
    `final_factor` of the peak. `factor` is what plateaus have left of it.
    """
    schedule = optimizer.schedule
    if schedule.warmup_steps:
        factor *= min(1.0, (step + 1) / schedule.warmup_steps)
    if schedule.decay_steps and step >= schedule.decay_start:
        left = max(0.0, 1 - (step - schedule.decay_start) / int(schedule.decay_steps))
        is_cosine = schedule.shape == "cosine"
        height = (1 - math.cos(math.pi * left)) / 2 if is_cosine else left**schedule.decay_power
        factor *= schedule.final_factor + (1 - schedule.final_factor) * height
    if schedule.base_batch_size:
        factor *= batch_size / schedule.base_batch_size
    return max(schedule.min_rate, float(optimizer.learning_rate) * factor)
