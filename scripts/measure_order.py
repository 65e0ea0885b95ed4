"""What the order does to the AUC of rows sorted by time. Usage: measure_order.py [ROWS]"""

import statistics
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

if not __package__:  # run by its path
    sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import ranking
from scripts.quiet_run import train_quietly

_DAYS, _FEATURES, _IDS, _VISIT_ROWS = 24, 8, 20_000, 20
_SEEDS = range(5)
_ORDERS: dict[str, dict[str, Any]] = {
    "by chunks": {"block_rows": 0},
    "one block for each lane": {"block_rows": 2**23},
    "eight blocks for each lane": {"block_rows": 4096},
    "as stored": {"shuffle": False},
}


def write_log(path: Path, rows: int) -> None:
    """Ids come and go, their effects drift, clicks follow the hour, and a user's rows adjoin."""
    random, time = np.random.default_rng(0), np.linspace(0, 1, rows)
    logits = 0.5 * np.sin(2 * np.pi * _DAYS * time) - 1.5
    columns = {}
    for feature in range(_FEATURES):
        ranks = (_IDS ** random.random(rows)).astype(int)
        if feature == 0:
            ranks = ranks[: rows // _VISIT_ROWS + 1].repeat(_VISIT_ROWS)[:rows]
        ids = (ranks + (time * 100 * (feature % 2)).astype(int)) % _IDS
        first, last = random.normal(0, 0.4, (2, _IDS))
        logits += first[ids] + time * last[ids] / 2
        columns[f"C{feature + 1}"] = ids
    labels = (random.logistic(size=rows) < logits).astype(np.int8)
    pq.write_table(pa.table({"label": labels, **columns}), path)


def trained(log: Path, order: dict[str, Any], seed: int) -> dict[str, Any]:
    return train_quietly(
        seed=seed,
        data=ranking.DataConfig(
            format="parquet",
            train=str(log),
            eval_fraction=1 / _DAYS,
            cache_dir=str(log.parent),
            **order,
        ),
        features=ranking.FeaturesConfig(num_dense=0, num_sparse=_FEATURES),
        model=ranking.ModelConfig(embedding_dim=8, top_mlp=(64, 32)),
    )


def main(rows: int) -> None:
    print(f"{'order':28}AUC on the last day   log loss")
    with tempfile.TemporaryDirectory() as folder:
        write_log(log := Path(folder, "log.parquet"), rows)
        for name, order in _ORDERS.items():
            runs = [trained(log, order, seed)["eval"] for seed in _SEEDS]
            aucs, losses = ([run[key] for run in runs] for key in ("auc", "log_loss"))
            cells = (
                f"{statistics.mean(v):.4f} ± {statistics.stdev(v):.4f}" for v in (aucs, losses)
            )
            print(f"{name:28}{'       '.join(cells)}", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 2_200_000)
