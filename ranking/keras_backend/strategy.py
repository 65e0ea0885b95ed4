"""Keras on several workers."""

import json
import os
import socket
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import TypeVar

import psutil
import tensorflow as tf

_Built = TypeVar("_Built")


def mirrored_strategy() -> tf.distribute.Strategy:
    """For the workers that Ray Train lists in TF_CONFIG."""
    settings = json.loads(os.environ["TF_CONFIG"])
    host, _, port = settings["cluster"]["worker"][settings["task"]["index"]].rpartition(":")
    is_made = threading.Event()
    guard = threading.Thread(target=_keep_on_loopback, args=(int(port), is_made))
    if host == "127.0.0.1" and hasattr(socket, "SO_BINDTODEVICE"):
        guard.start()
    try:
        # It blocks until all have joined.
        return tf.distribute.MultiWorkerMirroredStrategy(communication_options=_communication())
    finally:
        is_made.set()


def unmirrored(build: Callable[[], _Built]) -> _Built:
    """Calls `build` so that its variables are this worker's own, even in a strategy's scope.

    A mirrored variable starts as one message to each worker, which protobuf limits to 2 GiB, and
    a gather from it copies all of it.
    """
    if not tf.distribute.has_strategy():
        return build()
    with ThreadPoolExecutor(1) as thread:  # a scope holds only in the thread that entered it
        return thread.submit(build).result()


def _communication() -> tf.distribute.experimental.CommunicationOptions:
    """Left to choose, TensorFlow sends even a GPU's tensors through the host and gRPC."""
    kinds = tf.distribute.experimental.CommunicationImplementation
    kind = kinds.NCCL if tf.config.get_visible_devices("GPU") else kinds.RING
    return tf.distribute.experimental.CommunicationOptions(implementation=kind)


def _keep_on_loopback(port: int, is_made: threading.Event) -> None:
    """TensorFlow's server always binds every interface, so its socket is tied down afterwards."""
    is_last_look = False
    while not is_last_look:
        is_last_look = is_made.wait(0.01)
        for connection in psutil.Process().net_connections("tcp"):
            if connection.status == psutil.CONN_LISTEN and connection.laddr.port == port:
                with suppress(OSError), socket.socket(fileno=os.dup(connection.fd)) as listener:
                    listener.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"lo")
                return
