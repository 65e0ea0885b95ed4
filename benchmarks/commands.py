"""Runs the product as a user would."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

_TRAIN = Path(__file__).parents[1] / "train.py"


def train(*overrides: str) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """The run's metrics and history."""
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([sys.executable, _TRAIN, *overrides, f"run_dir={folder}"], check=True)
        history = Path(folder, "history.jsonl").read_text().splitlines()
        return json.loads(Path(folder, "metrics.json").read_text()), list(map(json.loads, history))
