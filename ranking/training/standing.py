"""What the evaluations so far mean for the rest of a run. Checkpoints hold it."""

from dataclasses import dataclass

from ranking.core.config import TrainerConfig


@dataclass
class Standing:
    evaluated_step: int | None = None
    auc: float | None = None  # of that step
    seconds: float = 0.0  # of training, evaluating and saving, up to that step
    best_auc: float = 0.0
    best_step: int | None = None
    stale: int = 0  # regular evaluations since the best one
    rate_factor: float = 1.0

    def note(
        self, step: int, auc: float | None, seconds: float, trainer: TrainerConfig, is_regular: bool
    ) -> bool:
        """Says whether this is the best so far.

        An evaluation that only ends a run cuts no rate, so that a longer run would be the same.
        """
        is_repeated = step == self.evaluated_step
        self.evaluated_step, self.auc = step, auc
        if not is_repeated:
            self.seconds = seconds
        if auc is not None and auc > self.best_auc:
            self.best_auc, self.best_step, self.stale = auc, step, 0
            return True
        if auc is not None and is_regular and not is_repeated:
            self.stale += 1
            self.rate_factor *= trainer.plateau_factor
        return False

    def ending(self, trainer: TrainerConfig) -> str | None:
        """Why the run should end before its last step."""
        if trainer.target_auc and self.auc is not None and self.auc >= trainer.target_auc:
            return "target"
        if trainer.patience and self.stale >= trainer.patience:
            return "no_improvement"
        return None
