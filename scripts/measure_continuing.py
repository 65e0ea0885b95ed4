"""Whether another day helps. Usage: measure_continuing.py TRAIN EVAL [overrides]

TRAIN is text without a header. Its first two thirds stand for the days so far, and the rest for the
new one.
"""

import contextlib
import io
import json
import statistics
import sys
import tempfile
from pathlib import Path

from ranking.cli.hydra_main import run_with_hydra

_SEEDS = range(4)


def auc_of(run_dir: Path, *overrides: str) -> float:
    with contextlib.redirect_stdout(io.StringIO()):
        run_with_hydra("train", [f"run_dir={run_dir}", *overrides])
    return float(json.loads((run_dir / "metrics.json").read_text())["eval"]["auc"])


def main(train: str, held_out: str, *overrides: str) -> None:
    lines, rows = Path(train).read_bytes().splitlines(keepends=True), []
    print("seed  old days  init_from  continue_from  all anew")
    with tempfile.TemporaryDirectory() as folder:
        old, new, cut = Path(folder, "old"), Path(folder, "new"), 2 * len(lines) // 3
        old.write_bytes(b"".join(lines[:cut]))
        new.write_bytes(b"".join(lines[cut:]))
        for seed in _SEEDS:
            runs = [Path(folder, f"{seed}-{n}") for n in range(4)]
            own = ["data=tsv", f"data.eval={held_out}", "cluster.num_workers=0", f"seed={seed}"]
            own += overrides
            rows.append(
                [
                    auc_of(runs[0], f"data.train={old}", *own),
                    auc_of(runs[1], f"data.train={new}", f"init_from={runs[0]}", *own),
                    auc_of(runs[2], f"data.train={new}", f"continue_from={runs[0]}"),
                    auc_of(runs[3], f"data.train={train}", *own),
                ]
            )
            _show(str(seed), rows[-1])
    _show("mean", [statistics.mean(column) for column in zip(*rows, strict=True)])


def _show(title: str, aucs: list[float]) -> None:
    print("{:<6}{:<10.4f}{:<11.4f}{:<15.4f}{:.4f}".format(title, *aucs), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
