"""How close each model comes to the generator's best AUC. Usage: measure_learning.py [ROWS]"""

import sys
from pathlib import Path
from typing import Any

if not __package__:  # run by its path
    sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import ranking
from scripts.quiet_run import train_quietly

_RUNS: list[tuple[Any, float]] = [
    *((model, 1.0) for model in ("dcn_v2", "dlrm", "deepfm", "finalmlp", "wide_deep")),
    ("dcn_v2", 0.1),
]


def main(rows: int) -> None:
    print("model     non-clicks kept  rows trained  AUC     best    dense only  calibration")
    for model, kept in _RUNS:
        metrics = train_quietly(
            data=ranking.DataConfig(max_rows=rows, negative_sample_rate=kept),
            model=ranking.ModelConfig(name=model),
        )
        scores, bounds = metrics["eval"], metrics["attainable"]
        print(
            f"{model:9} {kept:<16} {metrics['train']['rows']:<13,} {scores['auc']:.4f}  "
            f"{bounds['best_auc']:.4f}  {bounds['dense_only_auc']:<11.4f} "
            f"{scores['calibration']:.4f}",
            flush=True,
        )


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 5_000_000)
