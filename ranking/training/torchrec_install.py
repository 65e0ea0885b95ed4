"""Whether the installed TorchRec suits this Torch and machine, and the command that makes it so.

It imports none of them: that takes seconds, and FBGEMM may crash beside the wrong Torch.
"""

import shlex
import sys
from importlib import metadata

from ranking.core.errors import ConfigError
from ranking.core.system.machine import gpu_count

RELEASE, TORCH = "1.8.0", "2.13.0"  # of TorchRec and FBGEMM, and the Torch that they are built for
_FOR_GPU, _FOR_CPU = "fbgemm-gpu", "fbgemm-gpu-cpu"  # both hold the same files
# TorchRec's own requirements but for FBGEMM's build for a GPU, which loads nowhere else.
_NEEDS = ("pyre-extensions", "tensordict", "torchmetrics==1.0.3", "tqdm")


def check_torchrec(use_gpu: bool) -> None:
    if sys.platform != "linux":
        raise ConfigError("TorchRec runs only on Linux. Use trainer.embedding_kernels=fused.")
    if fault := _fault(use_gpu):
        raise refusal(fault)


def refusal(fault: str) -> ConfigError:
    return ConfigError(
        f"trainer.embedding_kernels=torchrec cannot start: {fault}.\n"
        f"Use trainer.embedding_kernels=fused, or run: {install_command()}"
    )


def install_command() -> str:
    """It keeps Torch's build, and its release too if that is the right one."""
    pip = f"{shlex.quote(sys.executable)} -m pip"
    torch, _, build = (_version("torch") or TORCH).partition("+")
    fbgemm = _FOR_GPU if build != "cpu" and gpu_count() else _FOR_CPU
    # PyPI has neither Torch's other builds, nor the FBGEMM for their CUDA.
    index = f" --index-url https://download.pytorch.org/whl/{build}" if build else ""
    commands = []
    if stale := [name for name in ("torchrec", _FOR_GPU, _FOR_CPU) if _version(name)]:
        commands.append(f"uninstall --yes {' '.join(stale)}")
    if _series(torch) != _series(TORCH):
        commands.append(f"install torch=={TORCH}{index}")
    commands.append(f"install {' '.join(_NEEDS)}")
    commands.append(f"install {fbgemm}=={RELEASE}{index if fbgemm == _FOR_GPU else ''}")
    commands.append(f"install --no-deps torchrec=={RELEASE}")
    return " && ".join(f"{pip} {command}" for command in commands)


def _fault(use_gpu: bool) -> str | None:
    builds = [name for name in (_FOR_GPU, _FOR_CPU) if _version(name)]
    if len(builds) > 1:
        return f"{_FOR_GPU} and {_FOR_CPU} have overwritten each other"
    fbgemm = builds[0] if builds else _FOR_GPU
    for name, wanted in (("torchrec", RELEASE), (fbgemm, RELEASE), ("torch", TORCH)):
        if not (found := _version(name)):
            return f"{name} is not installed"
        if _series(found) != _series(wanted):
            return f"it needs {name} {_series(wanted)}, and {found} is installed"
    if _is_for_cpu("torch") and not _is_for_cpu(fbgemm):
        return f"{fbgemm} is built for a GPU, and torch for a CPU"
    if use_gpu and _is_for_cpu(fbgemm) and not _is_for_cpu("torch"):
        return f"{fbgemm} is built for a CPU, and cluster.use_gpu is true"
    return None


def _is_for_cpu(name: str) -> bool:
    return name == _FOR_CPU or str(_version(name)).endswith("+cpu")


def _series(version: str) -> str:
    return ".".join(version.split(".")[:2])


def _version(name: str) -> str | None:
    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:
        return None


if __name__ == "__main__" and _fault(use_gpu=bool(gpu_count())):  # for scripts/setup
    print(install_command())
