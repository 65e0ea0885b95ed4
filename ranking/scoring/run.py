"""A run folder, opened for use. Nothing in it is written, and it may lie anywhere."""

import json
import re
from dataclasses import dataclass, replace
from typing import Any

import yaml

from ranking.core.checkpoint import Checkpoint, Checkpoints
from ranking.core.config import Config, ModelConfig
from ranking.core.errors import ConfigError, DataError
from ranking.core.scoring_config import CheckpointChoice, Framework
from ranking.core.storage import Location
from ranking.core.typed import build
from ranking.data.encoding import Encoding

_STEP_FOLDER = re.compile(r"step-(\d+)")


@dataclass(frozen=True)
class TrainedRun:
    folder: Location
    config: Config
    checkpoint: Checkpoint
    encoding: Encoding  # from raw rows
    scans: dict[str, Any]  # data.json: what `inspect` would say of the "train" and "eval" files

    @staticmethod
    def open(model_dir: str | None, choice: CheckpointChoice = "auto") -> "TrainedRun":
        if not model_dir:
            raise ConfigError("model_dir is needed: the folder that train left.")
        folder = Location.of(model_dir)
        config = _stored_config(folder)
        checkpoint = _chosen(folder, choice)
        stored = checkpoint.manifest["run"]
        return TrainedRun(
            folder,
            replace(config, model=build(ModelConfig, stored["model"], "model.")),
            checkpoint,
            Encoding.from_description(stored["encoding"], checkpoint.folder),
            _read_json(folder / "data.json"),
        )

    @property
    def token_format(self) -> str | None:
        """Of the files whose tokens it was trained on. None if it was trained on ids."""
        report = self.scans.get("train")
        return report["format"] if report and not report["encoded"] else None

    def for_scoring(self, framework: Framework | None = None) -> Config:
        """With plain SGD, a learner has no optimizer state to hold or to load."""
        config, optimizer = self.config, self.config.optimizer
        if config.model._target_ and framework not in (None, config.framework):
            raise ConfigError(
                f"framework is {framework}, but {config.model._target_} is written in "
                f"{config.framework}. Leave the key out."
            )
        stateless = replace(
            optimizer,
            embedding=replace(optimizer.embedding, name="sgd", l2=0.0),
            dense=replace(optimizer.dense, name="sgd"),
        )
        return replace(config, framework=framework or config.framework, optimizer=stateless)

    def describe(self) -> str:
        return f"{self.config.model.title} at step {self.checkpoint.step:,} of {self.folder}"


def _stored_config(folder: Location) -> Config:
    file = folder / "config.yaml"
    if not folder.exists():
        raise ConfigError(f"model_dir: {folder} does not exist. Give the folder that train left.")
    if not (folder.is_folder() and file.exists()):
        remedy = "Give the folder that train left."
        if step := _STEP_FOLDER.fullmatch(folder.name):
            remedy = f"Give model_dir={folder.parent.parent} checkpoint={int(step[1])}"
        raise ConfigError(f"model_dir: {folder} is not a run, as it has no config.yaml. {remedy}")
    try:
        return build(Config, yaml.safe_load(file.read_bytes()) or "empty")
    except (yaml.YAMLError, ConfigError) as error:
        raise DataError(
            f"{file} cannot be used: {' '.join(str(error).split())}\n"
            "Restore it, or upgrade criteo-ranking if a later release wrote it."
        ) from None


def _chosen(folder: Location, choice: CheckpointChoice) -> Checkpoint:
    checkpoints = Checkpoints(folder / "checkpoints")
    steps = checkpoints.steps()
    if not steps:
        raise ConfigError(
            f"model_dir: {folder} has no finished checkpoint. Let the run save one, or finish it "
            "with resume=true."
        )
    if choice == "auto":
        return Checkpoint.of_run(folder, "model_dir")
    if choice == "best":
        if best := checkpoints.best():
            return best
        raise ConfigError(f"checkpoint=best: none in {folder} has an AUC. Use checkpoint=last.")
    step = steps[-1] if choice == "last" else choice
    if step not in steps:
        kept = ", ".join(map(str, steps))
        raise ConfigError(f"checkpoint is {choice}; expected last, best or a kept step: {kept}.")
    return Checkpoint.open(checkpoints.folder(step))


def _read_json(file: Location) -> dict[str, Any]:
    try:
        return dict(json.loads(file.read_bytes())) if file.exists() else {}
    except (ValueError, TypeError):
        raise DataError(f"{file} is damaged.\nRestore it, or delete it.") from None
