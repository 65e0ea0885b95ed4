"""A Serve replica opens a port for other deployments on every interface, with no setting for it."""

from typing import Any


def listen_on_node_address() -> None:
    """Call it in a deployment's `__init__`. On a private Ray that address is 127.0.0.1."""
    import ray
    from ray._common.network_utils import build_address
    from ray._common.tls_utils import add_port_to_grpc_server
    from ray.serve._private import replica

    def on_this_node(server: Any, address: str) -> Any:
        port = address.rpartition(":")[2]
        return add_port_to_grpc_server(server, build_address(ray.util.get_node_ip_address(), port))

    vars(replica)["add_port_to_grpc_server"] = on_this_node
