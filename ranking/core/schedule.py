"""Learning rates by step."""

from dataclasses import dataclass

from ranking.core.config.optimizers import OptimizerSettings


@dataclass(frozen=True)
class Rates:
    embedding: float
    dense: float


def learning_rate(optimizer: OptimizerSettings, step: int, batch_size: int) -> float:
    """The rate of the update that follows `step` finished ones, with every `auto` settled.

    It rises linearly to its peak at the last warm-up step, and from `decay_start` falls
    polynomially to `final_factor` of the peak.
    """
    schedule = optimizer.schedule
    factor = min(1.0, (step + 1) / schedule.warmup_steps) if schedule.warmup_steps else 1.0
    if schedule.decay_steps and step >= schedule.decay_start:
        left = max(0.0, 1 - (step - schedule.decay_start) / int(schedule.decay_steps))
        factor *= schedule.final_factor + (1 - schedule.final_factor) * left**schedule.decay_power
    if schedule.base_batch_size:
        factor *= batch_size / schedule.base_batch_size
    return max(schedule.min_rate, float(optimizer.learning_rate) * factor)
