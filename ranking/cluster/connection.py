"""Keeps the caller's Ray, joins a running cluster, or starts a private one."""

import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from ranking.cluster.resources import cluster_address
from ranking.cluster.runtime_env import runtime_env
from ranking.core.config.settings import ClusterConfig
from ranking.core.errors import ConfigError
from ranking.ray_runtime.auto_start import auto_start_forbidden
from ranking.ray_runtime.private_ray import private_ray

_CONNECT_SECONDS = 5
_GRPC_GREETING = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
_REMEDY = (
    "On a node of the cluster, give the head's HOST:6379, or auto. "
    "From elsewhere, use scripts/submit-job."
)


@contextmanager
def connected(cluster: ClusterConfig, *users_code: str | None) -> Iterator[None]:
    """`users_code` are the dotted names of imported functions and classes that workers need."""
    import ray

    if ray.is_initialized():
        yield
    elif cluster_address(cluster) is None:
        with auto_start_forbidden(), private_ray(min_cpus=cluster.num_workers):
            yield
    else:
        with auto_start_forbidden(), _joined(cluster, users_code):
            yield


@contextmanager
def _joined(cluster: ClusterConfig, users_code: tuple[str | None, ...]) -> Iterator[None]:
    import ray

    check_address(cluster)
    try:
        try:
            ray.init(address=cluster_address(cluster), runtime_env=runtime_env(*users_code))
        except (OSError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
            raise _cannot_join(cluster, str(error).rstrip(".")) from None
        yield
    finally:
        ray.shutdown()


def check_address(cluster: ClusterConfig) -> None:
    """Ray would try a wrong address for minutes."""
    address = cluster_address(cluster)
    if address is None or address == "auto":
        return
    host, _, port = address.rpartition(":")
    if "://" in address or not (host and port.isdecimal() and int(port) < 2**16):
        raise _cannot_join(cluster, "expected HOST:PORT")
    answer = b""
    try:
        with socket.create_connection((host.strip("[]"), int(port)), _CONNECT_SECONDS) as link:
            link.sendall(_GRPC_GREETING)
            with suppress(ConnectionResetError):  # as a head that expects TLS may do
                answer = link.recv(5)
    except OSError as error:
        raise _cannot_join(cluster, f"no Ray answers there ({error.strerror or error})") from None
    if answer.startswith(b"HTTP"):
        raise _cannot_join(cluster, "that is a web server, perhaps Ray's dashboard")


def _cannot_join(cluster: ClusterConfig, cause: str) -> ConfigError:
    key = "cluster.address" if cluster.address else "RAY_ADDRESS"
    return ConfigError(f"{key}: cannot join {cluster_address(cluster)}: {cause}.\n{_REMEDY}")
