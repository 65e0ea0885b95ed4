"""The settings of the commands that use a trained run. None leaves a key as the run has it."""

from dataclasses import dataclass, field
from typing import Literal

from ranking.core.config.formats import ScoringFormat
from ranking.core.config.settings import (
    Auto,
    Column,
    Count,
    Label,
    Paths,
    Positive,
    Rest,
    Size,
)

CheckpointChoice = Literal["auto", "last", "best"] | Count
Framework = Literal["torch", "keras"]
SplitName = Literal["eval", "test"]


@dataclass(frozen=True)
class InputConfig:
    format: ScoringFormat = "auto"
    max_rows: Size | None = None
    encoded: bool | None = None
    on_bad_rows: Literal["fail", "skip"] | None = None
    label_column: Column | None = None
    weight_column: Column | None = None
    id_column: Column | None = None
    dense_columns: tuple[Column, ...] | None = None
    sparse_columns: tuple[Column, ...] | Rest | None = None
    positive_label: Label | None = None
    bag_separator: str | None = None
    delimiter: str | None = None
    header: Auto | bool | None = None
    decimal_mark: Literal["auto", ".", ","] | None = None
    schema: str | None = None
    collate_fn: str | None = None
    cache_dir: str | None = None


@dataclass(frozen=True)
class ScoringClusterConfig:
    num_workers: Auto | Count = "auto"
    address: str | None = None
    use_gpu: bool = False
    max_failures: Count = 3
    wait_seconds: Count = 600
    worker_memory_gib: Auto | Positive = "auto"


@dataclass(frozen=True)
class ScoringConfig:
    """Of `evaluate` and `predict`."""

    model_dir: str | None = None
    checkpoint: CheckpointChoice = "auto"
    input: Paths | None = None
    output: str | None = None
    framework: Framework | None = None
    batch_size: Size = 4096
    data: InputConfig = field(default_factory=InputConfig)
    cluster: ScoringClusterConfig = field(default_factory=ScoringClusterConfig)
    trust_code: bool = True
    split: SplitName | None = None
    by: tuple[Column, ...] = ()
    group: Column | None = None
    importance: bool = False
    keep: tuple[Column, ...] = ()


@dataclass(frozen=True)
class ExportConfig:
    model_dir: str | None = None
    checkpoint: CheckpointChoice = "auto"
    format: Literal["savedmodel", "onnx", "torch"] | None = None
    output: str | None = None
    trust_code: bool = True
    precision: Literal["fp32", "fp16", "int8"] = "fp32"
