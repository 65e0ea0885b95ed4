"""AUC against memory, for separate and shared tables. Usage: measure_shared_table.py [SEED]"""

import sys
import tempfile
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

if not __package__:  # run by its path
    sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import ranking
from ranking.core.config.settings import SyntheticConfig
from ranking.core.features import MLPERF_VOCAB_SIZES
from ranking.data.formats.synthetic import SyntheticRows
from scripts.quiet_run import train_quietly

_MOST_IDS = 1_000_000  # of one feature
_CAPS = 1_000, 10_000, 100_000  # on the rows of a separate table
_ROWS, _EVAL_ROWS = 5_000_000, 500_000


def write_log(path: Path, count: int) -> None:
    """A file, since synthetic rows would change with the tables' sizes."""
    sizes = tuple(min(size, _MOST_IDS) for size in MLPERF_VOCAB_SIZES)
    rows = SyntheticRows(count, "train", 13, sizes, SyntheticConfig()).calibrated().read(0, count)
    columns = {"label": rows.label}
    columns |= {f"I{at + 1}": values for at, values in enumerate(rows.dense.T)}
    columns |= {f"C{at + 1}": ids for at, ids in enumerate(rows.tokens.reshape(count, -1).T)}
    pq.write_table(pa.table(columns), path, row_group_size=65_536)


def trained(log: Path, seed: int, **features: Any) -> dict[str, Any]:
    return train_quietly(
        seed=seed,
        data=ranking.DataConfig(
            format="parquet",
            train=str(log),
            eval_rows=_EVAL_ROWS,
            encoded=False,
            cache_dir=str(log.parent),
        ),
        features=ranking.FeaturesConfig(**features),
    )


def main(seed: int) -> None:
    print("table rows  MiB     AUC: separate  shared")
    with tempfile.TemporaryDirectory() as folder:
        write_log(log := Path(folder, "log.parquet"), _ROWS + _EVAL_ROWS)
        for cap in _CAPS:
            separate = trained(log, seed, max_vocab_size=cap)
            values = separate["embedding_parameters"]
            rows = values // ranking.ModelConfig().width
            shared = trained(log, seed, shared_table_rows=rows)
            aucs = (f"{run['eval']['auc']:<15.4f}" for run in (separate, shared))
            print(f"{rows:<12,}{4 * values / 2**20:<8.1f}{''.join(aucs)}", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 0)
