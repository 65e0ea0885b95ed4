"""With this folder on a Ray node's PYTHONPATH, its workers are forks of `fork_server.py`.

A launch starts seven or more, and each would spend seconds importing the same libraries. Python
runs this file as it starts. The process that Ray started then only waits for its fork to end.
"""

import os
import sys


def hand_over(address):
    import json
    import socket
    from contextlib import suppress

    with socket.socket(socket.AF_UNIX) as listener, suppress(OSError):
        listener.bind(address)  # which only the node's first worker can
        listener.listen()
        import subprocess

        server = os.path.join(os.path.dirname(__file__), "fork_server.py")
        command = [sys.executable, server, str(listener.fileno()), str(os.getppid())]
        subprocess.Popen(command, pass_fds=[listener.fileno()], start_new_session=True)
    with socket.socket(socket.AF_UNIX) as connection:
        if connection.connect_ex(address):
            return  # and start as usual
        socket.send_fds(connection, [b"."], [0, 1, 2])
        request = [sys.argv, sys.path, dict(os.environ), os.getcwd()]
        connection.sendall(f"{json.dumps(request)}\n".encode())
        connection.recv(1)
    os._exit(0)


if sys.platform == "linux" and any(word.endswith("default_worker.py") for word in sys.argv):
    options = dict(word.split("=", 1) for word in sys.argv if "=" in word)
    hand_over(options["--raylet-name"] + ".fork")
