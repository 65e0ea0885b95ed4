"""Which embeddings a run gets, and which engine a device."""

import torch

from ranking.core.config.settings import Config, EmbeddingOptimizerConfig
from ranking.core.features import Features
from ranking.torch_backend.embeddings.bags import Bags
from ranking.torch_backend.embeddings.engine import Engine
from ranking.torch_backend.embeddings.fused_cpu import CpuEngine
from ranking.torch_backend.embeddings.interface import Embeddings, WholeTables
from ranking.torch_backend.embeddings.reference import ReferenceEngine
from ranking.torch_backend.embeddings.sharding import ShardedTables
from ranking.torch_backend.fall_back import Warn, cause_of
from ranking.torch_backend.optimizers import StepScalars
from ranking.training.torchrec_install import check_torchrec, refusal


def our_tables(
    engine: type[Engine], config: Config, features: Features, device: torch.device, workers: int
) -> Embeddings:
    if workers > 1:
        return ShardedTables(engine, config, features, device)
    sizes, widths = features.table_sizes, config.model.stored_widths(features)
    is_mean, optimizer = config.model.pooling == "mean", config.optimizer.embedding
    return WholeTables(engine, range(len(sizes)), sizes, widths, is_mean, optimizer, device)


def torchrec_tables(
    config: Config,
    features: Features,
    device: torch.device,
    workers: int,
    in_transit: torch.dtype,
    rate: torch.Tensor,
    warn: Warn,
) -> Embeddings:
    check_torchrec(device.type == "cuda")  # on a joined cluster, the driver's says nothing
    try:
        from ranking.torch_backend.embeddings.torchrec_tables import TorchRecTables
    except (ImportError, OSError) as error:
        raise refusal(f"it does not load ({cause_of(error)})") from error
    return TorchRecTables(config, features, device, workers, in_transit, rate, warn)


def choose_engine(
    config: Config, features: Features, device: torch.device, warn: Warn, dtype: torch.dtype
) -> type[Engine]:
    if config.trainer.embedding_kernels == "reference":
        return ReferenceEngine
    if device.type == "cpu":
        return CpuEngine
    return checked_triton(config, features, device, warn, dtype)


def checked_triton(
    config: Config, features: Features, device: torch.device, warn: Warn, dtype: torch.dtype
) -> type[Engine]:
    """Triton's kernels, if they compile here and give what the reference gives."""
    rounding = max(1e-3, 2 * torch.finfo(dtype).eps)
    try:
        from ranking.torch_backend.embeddings.fused_cuda import TritonEngine

        for width in set(config.model.stored_widths(features)):
            arguments = width, config.model.pooling == "mean", config.optimizer.embedding, device
            results = (trial(*arguments, dtype, kind) for kind in (TritonEngine, ReferenceEngine))
            torch.testing.assert_close(*results, rtol=rounding, atol=1e-3)
    except Exception as error:  # a compiler or driver can fail in any way
        warn(
            f"the Triton kernels failed their check on this GPU ({cause_of(error)}). "
            "Going on with plain Torch embeddings, which are slower."
        )
        return ReferenceEngine
    return TritonEngine


def trial(
    width: int,
    is_mean: bool,
    optimizer: EmbeddingOptimizerConfig,
    device: torch.device,
    dtype: torch.dtype,
    kind: type[Engine],
    sizes: tuple[int, ...] = (2, 300),  # a table of popular rows, and one of rare ones
    rows: int = 64,
) -> list[torch.Tensor]:
    """Pools and updates once, with empty bags, repeated ids and ids beyond their table."""
    random, shape = torch.Generator().manual_seed(0), (rows, len(sizes))
    embeddings = kind(sizes, width, is_mean, optimizer, device)
    tensors = [embeddings.table, *embeddings.slots.values()]
    for values in tensors:
        values.copy_(torch.rand(values.shape, generator=random) + 1)
    lengths = torch.randint(12, shape, generator=random, dtype=torch.int32)
    limits = (torch.tensor(sizes) + 2).repeat(rows).repeat_interleave(lengths.ravel())
    ids = (torch.rand(len(limits), generator=random) * limits).int() - 1
    bags = Bags(ids.to(device), lengths.to(device))
    pooled, one = embeddings.pool(bags, dtype), torch.ones((), device=device)
    grads = torch.randn(*shape, width, generator=random).to(device, dtype)
    embeddings.update(bags, grads, StepScalars(one, one.double()))
    return [pooled, *tensors]
