"""What lies beside an exported model, so that its inputs can be made without this package."""

import json
from importlib import resources
from pathlib import Path
from typing import Any

import numpy as np

import ranking
from ranking.data.encoding.encoding import Encoding
from ranking.export.readme import readme_of
from ranking.export.signature import OUTPUT, inputs_of
from ranking.scoring.request_keys import feature_keys
from ranking.scoring.run import TrainedRun

DESCRIPTION_FILE = "encoding.json"
KIND = "criteo-ranking export"
_FORMAT_VERSION = 5


def write_description(run: TrainedRun, format: str, folder: Path, precision: str = "fp32") -> None:
    """Lists the files that are in `folder`, so it is written last."""
    encoding, columns = run.encoding, run.encoding.origin.columns
    (folder / "encode.py").write_bytes(
        resources.files(__package__).joinpath("encode.py").read_bytes()
    )
    if vocabulary := encoding.vocabulary:
        arrays: dict[str, Any] = vocabulary.arrays()
        np.savez(folder / "vocabulary.npz", **arrays)
    description: dict[str, Any] = {
        "kind": KIND,
        "format_version": _FORMAT_VERSION,
        "written_by": f"criteo-ranking {ranking.__version__}",
        "format": format,
        "precision": precision,
        "model": run.config.model.title,
        "step": run.checkpoint.step,
        "inputs": inputs_of(encoding.features),
        "outputs": {OUTPUT: {"dtype": "float32", "shape": ["batch"]}},
        "columns": _names(encoding),
        "other_columns": _other_names(encoding),
        "dense_widths": columns.widths(encoding.num_dense) if columns else None,
        "encoding": _settings(run),
        "collate_fn": run.config.data.collate_fn,
    }
    readme = readme_of(run, description, DESCRIPTION_FILE)
    (folder / "README.md").write_text(readme, encoding="utf-8")
    description["files"] = sorted([DESCRIPTION_FILE, *(file.name for file in folder.iterdir())])
    (folder / DESCRIPTION_FILE).write_text(json.dumps(description, indent=1) + "\n")


def _names(encoding: Encoding) -> dict[str, tuple[str, ...]] | None:
    """The keys of a request, unless it would be unclear which feature each one is."""
    columns = encoding.origin.columns
    if columns is None or len(columns.sparse) != encoding.num_sparse:
        return None
    dense, sparse = feature_keys(columns, encoding.num_dense, encoding.num_sparse)
    positions = [*columns.dense, *columns.sparse]
    is_clear = columns.is_named or (
        positions == sorted(positions) and len(dense) == len(columns.dense)
    )
    return {"dense": dense, "sparse": sparse} if is_clear else None


def _other_names(encoding: Encoding) -> list[str]:
    """Keys that are surely no feature's, however alike."""
    columns = encoding.origin.columns
    if not (columns and columns.is_named):
        return []
    return [name for name in columns.names if name not in columns.feature_names]


def _settings(run: TrainedRun) -> dict[str, Any]:
    settings = run.encoding.description()
    settings["takes_rounded_tokens"] = settings.pop("origin")["had_rounded_tokens"]
    columns = run.encoding.origin.columns
    settings["bag_separator"] = columns.spelling.bag_separator if columns else None
    if run.encoding.bag_features is None:  # version 1 has them only in its report
        sizes = (f["bag_sizes"] for f in run.scans.get("train", {}).get("sparse") or ())
        is_stored = not run.encoding.expansion
        settings["bag_features"] = [f for f, s in enumerate(sizes) if is_stored and s != [1, 1]]
    return settings
