"""Torch's process group, without the port that Ray's set-up opens on every interface."""

import os
import socket
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import psutil
import ray
import torch
import torch.distributed as dist
from ray.train.torch import TorchConfig

_TIMEOUT = timedelta(minutes=30)  # the others wait while the first worker saves
_listener: list[socket.socket] = []


@dataclass
class NodeBoundTorchConfig(TorchConfig):
    @property
    def backend_cls(self) -> type:
        return _Backend


class _Backend(TorchConfig().backend_cls):  # type: ignore[misc]
    def on_start(self, worker_group: Any, backend_config: TorchConfig) -> None:
        count = len(worker_group)
        if count > 1:
            host, port = worker_group.execute_single(0, _listen)
            backend = backend_config.backend
            joining = [
                worker_group.execute_single_async(rank, _join, backend, host, port, rank, count)
                for rank in range(count)
            ]
            ray.get(joining)

    def on_shutdown(self, worker_group: Any, backend_config: TorchConfig) -> None:
        """The workers are about to be killed. Closing a broken group would only hold that up."""


def use_threads(count: int) -> None:
    """Ray gives a worker with less than one CPU a single thread."""
    torch.set_num_threads(count)


def _listen() -> tuple[str, int]:
    host = ray.util.get_node_ip_address()
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    _listener.append(socket.create_server((host, 0), family=family))
    return host, _listener[-1].getsockname()[1]


def _join(backend: str, host: str, port: int, rank: int, count: int) -> None:
    os.environ.setdefault("TORCH_NCCL_ASYNC_ERROR_HANDLING", "1")
    # Gloo would go by the host's name, which often stands for 127.0.1.1.
    own = ray.util.get_node_ip_address()
    for interface, addresses in psutil.net_if_addrs().items():
        if any(address.address == own for address in addresses):
            os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)
    descriptor = _listener.pop().detach() if rank == 0 else None
    store = dist.TCPStore(host, port, count, rank == 0, _TIMEOUT, master_listen_fd=descriptor)
    dist.init_process_group(backend, store=store, rank=rank, world_size=count, timeout=_TIMEOUT)
