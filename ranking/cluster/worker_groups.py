"""How Ray Train's workers find each other, in each framework.

Ray's own set-ups import the framework in the driver and in the controller too, which costs seconds
in each, and Torch's opens a port on every interface.
"""

import json
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import psutil
import ray
from ray.train.backend import Backend, BackendConfig

_TIMEOUT = timedelta(minutes=30)  # the others wait while the first worker saves
_listener: list[socket.socket] = []


@dataclass
class TorchGroup(BackendConfig):
    use_gpu: bool = False

    @property
    def backend_cls(self) -> type:
        return _TorchBackend

    @property
    def train_func_context(self) -> Any:
        return _on_own_gpu if self.use_gpu else super().train_func_context


@dataclass
class KerasGroup(BackendConfig):
    @property
    def backend_cls(self) -> type:
        return _KerasBackend


class _TorchBackend(Backend):
    """It closes no group: the workers are about to be killed, and a broken one would hang."""

    share_cuda_visible_devices = True  # for NCCL

    def on_start(self, worker_group: Any, backend_config: Any) -> None:
        count = len(worker_group)
        if count > 1:
            address = worker_group.execute_single(0, _listen)
            _on_each(worker_group, _join_torch, backend_config.use_gpu, *address, count)


class _KerasBackend(Backend):
    def on_start(self, worker_group: Any, backend_config: Any) -> None:
        if len(worker_group) > 1:
            _on_each(worker_group, _join_keras, worker_group.execute(_free_address))


def _on_each(workers: Any, function: Any, *arguments: Any) -> None:
    ranks = range(len(workers))
    ray.get([workers.execute_single_async(rank, function, rank, *arguments) for rank in ranks])


def _listen() -> tuple[str, int]:
    host = ray.util.get_node_ip_address()
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    _listener.append(socket.create_server((host, 0), family=family))
    return host, _listener[-1].getsockname()[1]


def _free_address() -> str:
    host, port = _listen()
    _listener.pop().close()
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def _join_keras(rank: int, addresses: list[str]) -> None:
    settings = {"cluster": {"worker": addresses}, "task": {"type": "worker", "index": rank}}
    os.environ["TF_CONFIG"] = json.dumps(settings)


def _join_torch(rank: int, use_gpu: bool, host: str, port: int, count: int) -> None:
    import torch.distributed as dist

    os.environ.setdefault("TORCH_NCCL_ASYNC_ERROR_HANDLING", "1")
    # Gloo would go by the host's name, which often stands for 127.0.1.1.
    own = ray.util.get_node_ip_address()
    for interface, addresses in psutil.net_if_addrs().items():
        if any(address.address == own for address in addresses):
            os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)
    descriptor = _listener.pop().detach() if rank == 0 else None
    store = dist.TCPStore(host, port, count, rank == 0, _TIMEOUT, master_listen_fd=descriptor)
    backend = "nccl" if use_gpu else "gloo"
    dist.init_process_group(backend, store=store, rank=rank, world_size=count, timeout=_TIMEOUT)


@contextmanager
def _on_own_gpu() -> Iterator[None]:
    """Each thread has its own current device, and a worker sees all of its node's."""
    import torch
    from ray.train.torch import get_device

    if torch.cuda.is_available():
        torch.cuda.set_device(get_device())
    yield
