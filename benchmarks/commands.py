"""Runs the product as a user would."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import hydra
from omegaconf import OmegaConf

from ranking.core.config.folder import config_dir
from ranking.core.config.settings import Config
from ranking.core.config.typed import build

TRAIN = Path(__file__).parents[1] / "train.py"


def config_from(*overrides: str) -> Config:
    with hydra.initialize_config_dir(str(config_dir()), version_base="1.3"):
        return build(Config, OmegaConf.to_container(hydra.compose("config", list(overrides))))


def frappe_overrides(folder: Path) -> list[str]:
    files = {"train": "train.csv", "eval": "valid.csv", "test": "test.csv"}
    return [f"data.{key}={folder / name}" for key, name in files.items()]


def train(*overrides: str) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """The run's metrics and history."""
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([sys.executable, TRAIN, *overrides, f"run_dir={folder}"], check=True)
        history = Path(folder, "history.jsonl").read_text().splitlines()
        return json.loads(Path(folder, "metrics.json").read_text()), list(map(json.loads, history))
