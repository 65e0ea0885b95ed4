"""The settings of a run. `configs/` holds the same keys and defaults for the command line."""

from dataclasses import dataclass, field
from typing import Annotated, Literal

from ranking.core.config.formats import TrainingFormat
from ranking.core.config.model import ModelConfig
from ranking.core.config.typed import NOT_STORED, Bounds
from ranking.core.config.value_types import (
    Auto,
    BagSize,
    BatchSize,
    Column,
    Count,
    NotNegative,
    Paths,
    Positive,
    Share,
    Size,
    TableSize,
)

DenseTransform = Literal["log1p", "log_plus_3", "signed_log", "none"]
Expansion = Literal["hash", "random", "mlperf"]
DenseAs = Literal["numbers", "tokens", "both"]
Rest = Literal["rest"]
Label = bool | int | float | str


@dataclass(frozen=True, kw_only=True)
class SyntheticConfig:
    labels: Literal["hidden_model", "garden"] = "hidden_model"
    click_rate: Annotated[float, Bounds(above=0, below=1)] = 0.25
    missing_rate: Share = 0.15
    seed: int = 0


@dataclass(frozen=True, kw_only=True)
class DataConfig:
    format: TrainingFormat = "synthetic"
    train: Paths | None = None
    eval: Paths | None = None
    eval_fraction: Share = 0.1
    eval_rows: Size | None = None
    test: Paths | None = None
    test_fraction: Share = 0.0
    test_from_eval: Share = 0.0
    split: Literal["tail", "random", "bars"] = "tail"
    split_seed: Annotated[int, Bounds(at_least=0, below=2**32)] = 2018  # BARS's
    max_rows: Size | None = None
    max_eval_rows: Size | None = None
    encoded: Auto | bool = "auto"
    on_bad_rows: Literal["fail", "skip"] = "fail"
    shuffle: bool = True
    lanes: Size = 64
    block_rows: Auto | Count = "auto"
    label_column: Column | None = None
    weight_column: Column | None = None
    id_column: Column | None = None
    dense_columns: tuple[Column, ...] | None = None
    sparse_columns: tuple[Column, ...] | Rest | None = None
    positive_label: Label | None = None
    bag_separator: str | None = None
    delimiter: str = "auto"
    header: Auto | bool = "auto"
    decimal_mark: Literal["auto", ".", ","] = "auto"
    schema: str | None = None
    class_weights: tuple[NotNegative, ...] | None = None
    negative_sample_rate: Annotated[float, Bounds(at_least=1e-6, at_most=1)] = 1.0
    collate_fn: str | None = None
    cache_dir: str | None = None
    synthetic: SyntheticConfig = field(default_factory=SyntheticConfig)


@dataclass(frozen=True, kw_only=True)
class FeaturesConfig:
    num_dense: Count = 13
    num_sparse: Size = 26
    dense_transform: Auto | DenseTransform = "auto"
    count_transform: DenseTransform = "log1p"
    dense_as: DenseAs = "numbers"
    vocab_sizes: Auto | TableSize | tuple[TableSize, ...] = "auto"
    max_vocab_size: TableSize = 1_000_000
    shared_table_rows: TableSize | None = None
    min_count: Size | None = None
    missing_as_unseen: bool = False
    wrap_ids: bool = False
    multi_hot_sizes: BagSize | tuple[BagSize, ...] | None = None
    multi_hot_expansion: Expansion = "hash"
    # The keys that a command line named. A program or a file gives a value to every key.
    _named: tuple[str, ...] = field(default=(), repr=False, compare=False, metadata=NOT_STORED)

    def is_set(self, key: str) -> bool:
        """Whether the user chose this value, so that the data may not put another in its place."""
        value = getattr(self, key)
        if value in (None, "auto"):
            return False
        return key in self._named or value != getattr(FeaturesConfig, key)


@dataclass(frozen=True, kw_only=True)
class ScheduleConfig:
    shape: Literal["polynomial", "cosine"] = "polynomial"
    warmup_steps: Count = 0
    decay_start: Count = 0
    decay_steps: Auto | Count = 0
    decay_power: Positive = 2.0
    final_factor: Annotated[float, Bounds(at_least=0, at_most=1)] = 0.0
    base_batch_size: BatchSize | None = None
    min_rate: NotNegative = 0.0


@dataclass(frozen=True, kw_only=True)
class EmbeddingOptimizerConfig:
    name: Literal["sgd", "adagrad", "rowwise_adagrad", "adam", "lazy_adam"] = "adagrad"
    learning_rate: Auto | NotNegative = "auto"
    epsilon: Positive = 1e-5
    initial_accumulator: NotNegative = 0.0
    beta1: Share = 0.9
    beta2: Share = 0.999
    l2: NotNegative = 0.0
    weight_decay: NotNegative = 0.0
    schedule: ScheduleConfig = field(default_factory=ScheduleConfig)

    @property
    def updates_all_rows(self) -> bool:
        """Momentum, a penalty and decay also move the rows that a batch does not use."""
        return self.name == "adam" or self.l2 > 0 or self.weight_decay > 0


@dataclass(frozen=True, kw_only=True)
class DenseOptimizerConfig:
    name: Literal["sgd", "adagrad", "adam"] = "adagrad"
    learning_rate: Auto | NotNegative = "auto"
    epsilon: Auto | Positive = "auto"
    initial_accumulator: NotNegative = 0.0
    beta1: Share = 0.9
    beta2: Share = 0.999
    l2: NotNegative = 0.0
    weight_decay: NotNegative = 0.0
    schedule: ScheduleConfig = field(default_factory=ScheduleConfig)


@dataclass(frozen=True, kw_only=True)
class OptimizerConfig:
    embedding: EmbeddingOptimizerConfig = field(default_factory=EmbeddingOptimizerConfig)
    dense: DenseOptimizerConfig = field(default_factory=DenseOptimizerConfig)
    clip_norm: Positive | None = None


@dataclass(frozen=True, kw_only=True)
class TrainerConfig:
    global_batch_size: Auto | Size = "auto"
    epochs: Size | None = None
    max_steps: Size | None = None
    label_smoothing: Share = 0.0
    ema_decay: Share | None = None
    precision: Auto | Literal["fp32", "bf16"] = "auto"
    embedding_kernels: Literal["fused", "reference", "torchrec"] = "fused"
    log_every: Size = 10
    eval_every: Auto | Count = "auto"
    evals_per_epoch: Size | None = None
    target_auc: Annotated[float, Bounds(above=0, at_most=1)] | None = None
    target_log_loss: Positive | None = None
    patience: Size | None = None
    plateau_factor: Annotated[float, Bounds(above=0, at_most=1)] = 1.0
    checkpoint_every: Auto | Count = "auto"
    keep_checkpoints: Size = 2
    cuda_graph: bool = True
    cached_batch: bool = False
    profile_steps: Count = 0
    mlperf_log: bool = False


@dataclass(frozen=True, kw_only=True)
class ClusterConfig:
    num_workers: Count = 1
    address: str | None = None
    use_gpu: bool = False
    max_failures: Count = 3
    wait_seconds: Count = 600
    worker_memory_gib: Auto | Positive = "auto"
    max_replicated_rows: Count = 10_000


@dataclass(frozen=True, kw_only=True)
class Config:
    """Everything that `ranking.train` needs. The defaults are a short run on synthetic rows."""

    framework: Literal["torch", "keras"] = "torch"
    seed: int = 0
    run_dir: str | None = None
    resume: bool = False
    init_from: str | None = None
    continue_from: str | None = None
    data: DataConfig = field(default_factory=DataConfig)
    features: FeaturesConfig = field(default_factory=FeaturesConfig)
    model: ModelConfig = field(default_factory=ModelConfig)
    optimizer: OptimizerConfig = field(default_factory=OptimizerConfig)
    trainer: TrainerConfig = field(default_factory=TrainerConfig)
    cluster: ClusterConfig = field(default_factory=ClusterConfig)
    trackers: tuple[Literal["mlflow", "wandb"], ...] = ()
    # Whether every key is meant as it stands, so that none is left to `continue_from`.
    _is_complete: bool = field(default=False, repr=False, compare=False, metadata=NOT_STORED)


@dataclass(frozen=True, kw_only=True)
class PlanConfig(Config):
    output: str | None = None


@dataclass(frozen=True, kw_only=True)
class InspectConfig:
    input: Paths | None = None
    output: str | None = None
    schema_output: str | None = None
    data: DataConfig = field(default_factory=DataConfig)
    features: FeaturesConfig = field(default_factory=FeaturesConfig)


@dataclass(frozen=True, kw_only=True)
class PrepareConfig:
    input: Paths | None = None
    output: str | None = None
    format: Literal["parquet", "tfrecord", "tsv"] = "parquet"
    shard_rows: Size = 1_000_000
    seed: int = 0
    data: DataConfig = field(default_factory=DataConfig)
    features: FeaturesConfig = field(default_factory=FeaturesConfig)
    cluster: ClusterConfig = field(default_factory=ClusterConfig)
