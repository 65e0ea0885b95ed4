"""What the measuring scripts share."""

import contextlib
import io
import tempfile
from typing import Any

import ranking


def train_quietly(**groups: Any) -> dict[str, Any]:
    """The metrics of a run in this process, which is evaluated once and leaves nothing."""
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        config = ranking.Config(
            run_dir=folder,
            trainer=ranking.TrainerConfig(eval_every=0, checkpoint_every=0),
            cluster=ranking.ClusterConfig(num_workers=0),
            **groups,
        )
        return ranking.train(config)
