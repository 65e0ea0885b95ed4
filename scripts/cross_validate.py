"""Five-fold AUC on a small text file without a header. Usage: cross_validate.py FILE [OVERRIDES]"""

import contextlib
import io
import json
import statistics
import sys
import tempfile
from pathlib import Path

from ranking import cli

_FOLDS = 5


def main(file: str, *overrides: str) -> None:
    lines, aucs = Path(file).read_bytes().splitlines(keepends=True), []
    for fold in range(_FOLDS):
        with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
            kept = (line for number, line in enumerate(lines) if number % _FOLDS != fold)
            Path(folder, "train").write_bytes(b"".join(kept))
            Path(folder, "eval").write_bytes(b"".join(lines[fold::_FOLDS]))
            paths = [f"data.{name}={folder}/{name}" for name in ("train", "eval")]
            paths += [f"run_dir={folder}/run", f"data.cache_dir={folder}/cache"]
            settings = ["data=tsv", "cluster.num_workers=0", f"seed={fold}", *paths, *overrides]
            if status := cli.main(["train", *settings]):
                sys.exit(status)
            aucs.append(json.loads(Path(folder, "run", "metrics.json").read_text())["eval"]["auc"])
    print(f"AUC {statistics.mean(aucs):.4f}, by fold {' '.join(f'{auc:.4f}' for auc in aucs)}")


if __name__ == "__main__":
    main(*sys.argv[1:])
