"""Where bf16 is used."""

from dataclasses import dataclass

import torch

from ranking.core.config.settings import Config
from ranking.torch_backend.collectives import holds_everywhere
from ranking.torch_backend.fall_back import Warn


@dataclass(frozen=True)
class Precision:
    """Weights and optimizer state are fp32 in any case, and so are the sums within a bag."""

    is_bf16: bool  # the dense layers
    in_transit: torch.dtype  # pooled vectors, their gradients, and those that workers sum


def choose_precision(config: Config, device: torch.device, workers: int, warn: Warn) -> Precision:
    is_gpu, is_bf16 = device.type == "cuda", config.trainer.precision == "bf16"
    if is_gpu and config.trainer.precision == "auto":
        has_bf16 = torch.cuda.is_bf16_supported(including_emulation=False)
        if not has_bf16:
            warn("a GPU has no bf16. Going on in fp32; trainer.precision=fp32 asks for that.")
        is_bf16 = holds_everywhere(has_bf16, device, workers)
    # The CPU's kernels take fp32, so there a cast pays only where the values go to another worker.
    is_cast = is_bf16 and (is_gpu or workers > 1)
    return Precision(is_bf16, torch.bfloat16 if is_cast else torch.float32)
