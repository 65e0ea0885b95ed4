"""How close each model comes to the generator's best AUC. Usage: measure_learning.py [ROWS]"""

import contextlib
import io
import sys
import tempfile
from typing import Any

import ranking

_RUNS: list[tuple[Any, float]] = [
    *((model, 1.0) for model in ("dcn_v2", "dlrm", "deepfm", "finalmlp", "wide_deep")),
    ("dcn_v2", 0.1),
]


def main(rows: int) -> None:
    print("model     non-clicks kept  rows trained  AUC     best    dense only  calibration")
    for model, kept in _RUNS:
        with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
            config = ranking.Config(
                run_dir=folder,
                data=ranking.DataConfig(max_rows=rows, negative_sample_rate=kept),
                model=ranking.ModelConfig(name=model),
                trainer=ranking.TrainerConfig(eval_every=0, checkpoint_every=0),
                cluster=ranking.ClusterConfig(num_workers=0),
            )
            metrics = ranking.train(config)
        scores, bounds = metrics["eval"], metrics["attainable"]
        print(
            f"{model:9} {kept:<16} {metrics['train']['rows']:<13,} {scores['auc']:.4f}  "
            f"{bounds['best_auc']:.4f}  {bounds['dense_only_auc']:<11.4f} "
            f"{scores['calibration']:.4f}",
            flush=True,
        )


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 5_000_000)
