"""What the evaluations so far decide: the best step, a lower learning rate, an early end."""

from dataclasses import dataclass

from ranking.core.config.settings import TrainerConfig


@dataclass
class EarlyStopping:
    """Its fields are stored by name, as a checkpoint's `standing`."""

    evaluated_step: int | None = None
    auc: float | None = None  # of that step
    log_loss: float | None = None
    seconds: float = 0.0  # of training, evaluating and saving, up to that step
    best_auc: float = 0.0
    best_step: int | None = None
    # An evaluation that only ends a run counts for none of these, so a longer run is the same.
    best_regular_auc: float = 0.0
    stale: int = 0  # evaluations since that one
    rate_factor: float = 1.0

    def update(
        self,
        step: int,
        auc: float | None,
        log_loss: float | None,
        seconds: float,
        trainer: TrainerConfig,
        is_regular: bool,
    ) -> bool:
        """Says whether this is the best so far."""
        is_repeated = step == self.evaluated_step
        self.evaluated_step, self.auc, self.log_loss = step, auc, log_loss
        if not is_repeated:
            self.seconds = seconds
        if auc is None:
            return False
        if is_regular and auc > self.best_regular_auc:
            self.best_regular_auc, self.stale = auc, 0
        elif is_regular and not is_repeated:
            self.stale += 1
            self.rate_factor *= trainer.plateau_factor
        is_best = auc > self.best_auc
        if is_best:
            self.best_auc, self.best_step = auc, step
        return is_best

    def stop_reason(self, trainer: TrainerConfig) -> str | None:
        """Why the run should end before its last step."""
        if trainer.target_auc and self.auc is not None and self.auc >= trainer.target_auc:
            return "target"
        wanted = trainer.target_log_loss
        if wanted and self.log_loss is not None and self.log_loss <= wanted:
            return "target"
        if trainer.patience and self.stale >= trainer.patience:
            return "no_improvement"
        return None
