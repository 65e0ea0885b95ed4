"""A run folder, opened for use. Nothing in it is written, and it may lie anywhere."""

import functools
import re
from dataclasses import dataclass, replace
from typing import Any

from ranking.core.checkpoint.files import Checkpoint, Checkpoints
from ranking.core.config.scoring import CheckpointChoice, Framework
from ranking.core.config.settings import Config, ModelConfig
from ranking.core.config.typed import build
from ranking.core.config.users_code import code_notice, named_code
from ranking.core.errors import ConfigError, DataError
from ranking.core.system.storage import Location
from ranking.data.encoding.encoding import Encoding
from ranking.data.encoding.seen_ids import SeenIds
from ranking.data.prepared.manifest import Manifest
from ranking.data.splits.stored_run import encoding_of, is_of_shards, scan_reports, with_config
from ranking.training.stored_config import read_config

_STEP_FOLDER = re.compile(r"step-(\d+)")


@dataclass(frozen=True)
class TrainedRun:
    folder: Location
    config: Config
    checkpoint: Checkpoint
    encoding: Encoding  # from raw rows
    scans: dict[str, Any]  # data.json: what `inspect` would say of the "train" and "eval" files

    @staticmethod
    def open(
        model_dir: str | None, choice: CheckpointChoice = "auto", trust_code: bool = True
    ) -> "TrainedRun":
        if not model_dir:
            raise ConfigError("model_dir is needed: the folder that train left.")
        folder = Location.of(model_dir)
        config = _stored_config(folder)
        checkpoint = _chosen(folder, choice)
        stored = checkpoint.manifest["run"]
        config = replace(config, model=build(ModelConfig, stored["model"], "model."))
        if not trust_code and named_code(config):
            raise ConfigError(
                f"trust_code is false, and {code_notice(folder, config)}\n"
                "Read that code, and then leave the key out."
            )
        encoding = with_config(encoding_of(checkpoint), config)
        return TrainedRun(folder, config, checkpoint, encoding, scan_reports(folder))

    @property
    def notices(self) -> list[str]:
        """To give before anything is imported or scored."""
        notices = [code_notice(self.folder, self.config)] if named_code(self.config) else []
        encoding = self.encoding
        is_old = self.checkpoint.manifest["format_version"] == 1
        if is_old and self.is_from_shards and encoding.dense_as != "numbers":
            notices.append(
                f"{self.folder} was trained on shards that had 0 for a missing dense value. "
                "In raw rows, put 0 there too: a missing value gets a token that it never saw."
            )
        return notices

    @functools.cached_property
    def seen_ids(self) -> SeenIds:
        has_own_scan = "train" in self.scans and not self.is_from_shards
        return SeenIds.in_checkpoint(self.encoding, self.checkpoint, is_format_known=has_own_scan)

    @property
    def is_from_shards(self) -> bool:
        return "train" in self.scans and is_of_shards(self.scans["train"], self.encoding.encoded)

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
            embedding=replace(optimizer.embedding, name="sgd", l2=0.0, weight_decay=0.0),
            dense=replace(optimizer.dense, name="sgd"),
            clip_norm=None,
        )
        trainer, framework = replace(config.trainer, ema_decay=None), framework or config.framework
        if trainer.embedding_kernels == "torchrec":  # so that scoring needs no TorchRec
            trainer = replace(trainer, embedding_kernels="fused")
        return replace(config, framework=framework, optimizer=stateless, trainer=trainer)

    def check_prepared(self, manifest: Manifest, source: object) -> None:
        """Refuses prepared rows that are not encoded as this run needs."""
        if changes := manifest.differences_from(self.encoding):
            raise DataError(
                f"{source} was prepared with another encoding than {self.folder} has: "
                f"they differ in {', '.join(key for key, _, _ in changes)}.\n"
                "Give the raw rows as input, which are then encoded as the run's were."
            )
        if self.encoding.dense_as != "numbers" and self.encoding.dense_transform != "none":
            raise DataError(
                f"{self.folder} makes tokens of the counts, and {source} holds only their "
                f"{self.encoding.dense_transform}.\nGive the raw rows as input."
            )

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
    return read_config(folder)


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
