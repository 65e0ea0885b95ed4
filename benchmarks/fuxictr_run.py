"""FuxiCTR from Frappe's raw CSV files to the test AUC, with the settings of our DCN-v2 preset.

python -m benchmarks.fuxictr_run FOLDER OUTPUT.json [overrides]
"""

import json
import logging
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import polars
from fuxictr import metrics
from fuxictr.features import FeatureMap
from fuxictr.preprocess import FeatureProcessor, build_dataset
from fuxictr.pytorch.dataloaders import RankDataLoader
from fuxictr.pytorch.torch_utils import seed_everything

from benchmarks.commands import config_from
from benchmarks.steps.fuxictr_dcn import DcnV2
from ranking.core.config.settings import Config


def _restore_old_names() -> None:
    """FuxiCTR uses three that NumPy, Polars and scikit-learn have dropped."""
    vars(np)["Inf"] = np.inf
    scan_csv, log_loss = polars.scan_csv, metrics.log_loss
    metrics.log_loss = lambda labels, scores, eps: log_loss(labels, np.clip(scores, eps, 1 - eps))
    polars.scan_csv = lambda dtypes, **rest: scan_csv(schema_overrides=dtypes, **rest)


def run(data: Path, config: Config, folder: str) -> dict[str, Any]:
    seed_everything(config.seed)
    with (data / "train.csv").open() as file:
        label, *columns = file.readline().strip().split(",")
    settings: dict[str, Any] = {
        "dataset_id": "frappe",
        "data_root": folder,
        "data_format": "csv",
        "feature_cols": [
            {"name": columns, "active": True, "dtype": "float", "type": "categorical"}
        ],
        "label_col": {"name": label, "dtype": "float"},
        "min_categr_count": 1,
        "embedding_dim": config.model.width,
        "batch_size": config.trainer.global_batch_size,
        "num_workers": 1,
    }
    keys = {f"{part}_data": str(data / f"{part}.csv") for part in ("train", "valid", "test")}
    encoded = build_dataset(FeatureProcessor(**settings), **keys, **settings)
    settings |= dict(zip(keys, encoded, strict=True))
    feature_map = FeatureMap("frappe", f"{folder}/frappe")
    feature_map.load(f"{folder}/frappe/feature_map.json", settings)
    model = DcnV2(feature_map, config, folder)
    train, valid, test = RankDataLoader(feature_map, **settings).make_iterator()
    model.fit(train, epochs=config.trainer.epochs, validation_data=valid)
    scores = model.evaluate(test)
    return {"auc": scores["AUC"], "log_loss": scores["logloss"], "steps": model._total_steps}


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    _restore_old_names()
    data, output, *overrides = sys.argv[1:]
    with tempfile.TemporaryDirectory() as work:
        result = run(Path(data), config_from("experiment=frappe_x1/dcn_v2", *overrides), work)
    Path(output).write_text(json.dumps(result))
