"""Machines for tests: each has its own network, processes and home folder, and no route out."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from importlib.metadata import version
from pathlib import Path

import psutil

from tests.support.paths import FORKED_WORKERS

HEAD = "10.77.0.1"
RAY = [sys.executable, "-m", "ray.scripts.scripts"]
UNSHARE = ["unshare", "--net", "--pid", "--fork", "--mount-proc", "--kill-child"]
# As the manual says to, for the releases whose nodes and drivers send no token by default.
AUTH_MODE = {"RAY_AUTH_MODE": "token"} if version("ray").startswith(("2.59.", "2.60.")) else {}
S3_ACCESS = {
    "AWS_ACCESS_KEY_ID": "tester",
    "AWS_SECRET_ACCESS_KEY": "not-a-real-secret",
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_ENDPOINT_URL": f"http://{HEAD}:8333",
}


def why_no_namespaces():
    if missing := [tool for tool in ("unshare", "nsenter", "ip") if not shutil.which(tool)]:
        return f"{missing[0]} is not installed"
    trial = [*UNSHARE, "sh", "-c", "ip link add type bridge && ip link add type veth"]
    result = subprocess.run(trial, capture_output=True, text=True)
    return result.returncode and f"they cannot be made here: {result.stderr.strip()}"


def wait_until(condition, seconds=300, explain=lambda: ""):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, f"still waiting after {seconds} s\n{explain()}"
        time.sleep(0.2)


class Command:
    def __init__(self, words, environment, log):
        self._log = log
        with open(log, "w") as output:
            self.process = subprocess.Popen(
                words, env=environment, stdin=subprocess.DEVNULL, stdout=output, stderr=output
            )

    def output(self):
        return self._log.read_text()

    def has_ended(self):
        return self.process.poll() is not None

    def wait_for(self, text):
        wait_until(lambda: self.has_ended() or text in self.output(), explain=self.output)
        assert text in self.output(), self.output()

    def finish(self, status=0):
        wait_until(self.has_ended, explain=self.output)
        assert self.process.returncode == status, self.output()
        return self.output()


class Node:
    """What it sees at `home` is `disk` to the test, and is hidden from other nodes."""

    def __init__(self, address, disk, home):
        self.address, self.disk, self.home, self._commands = address, disk, home, []
        disk.mkdir()
        (disk / "ray_bootstrap_config.yaml").write_text("{}\n")  # or Ray asks metadata servers
        # Everything in the namespaces ends with this shell, and the shell with the test's process.
        script = 'mount --bind "$0" "$1" && ip link set lo up && echo ready && read'
        self._holder = subprocess.Popen(
            [*UNSHARE, "bash", "-c", script, disk, home],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        assert self._holder.stdout.readline() == b"ready\n"
        self.pid = psutil.Process(self._holder.pid).children()[0].pid

    def ip(self, words):
        subprocess.run(
            ["nsenter", f"--target={self.pid}", "--net", "ip", *words.split()], check=True
        )

    def start(self, *words, **variables):
        environment = {
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
            "HOME": self.home,
            "RAY_TMPDIR": self.home,
            "PYTHONUNBUFFERED": "1",
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9",
            "RAY_worker_niceness": "0",
            "RAY_health_check_period_ms": "500",  # a silent node is dead after 15 s, not 65
            "RAY_health_check_timeout_ms": "2500",
            "RAY_enable_worker_prestart": "0",  # those lack the job's environment, and go unused
            "RAY_prestart_worker_first_driver": "0",
            "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",
            "RAY_TRAIN_METRICS_ENABLED": "0",
            "RAY_enable_metrics_collection": "0",
            "RAY_AUTH_TOKEN": "known-to-every-node-of-this-test",
            **AUTH_MODE,
            "AWS_EC2_METADATA_DISABLED": "true",
            "NO_GCE_CHECK": "true",
            # One cache of compiled kernels spares each new node a minute.
            **{name: value for name, value in os.environ.items() if name.startswith("NUMBA_")},
            **{name: os.environ[name] for name in ("OMP_NUM_THREADS", "GOMP_SPINCOUNT")},
        }
        enter = ["nsenter", f"--target={self.pid}", "--net", "--pid", "--mount"]
        words = [*enter, "env", f"--chdir={self.home}", *map(str, words)]
        log = self.disk / f"command-{len(self._commands)}.log"
        self._commands.append(Command(words, environment | variables, log))
        return self._commands[-1]

    def start_ray(self, *options):
        sizes = ["--num-cpus=1", f"--object-store-memory={200 * 2**20}"]
        address = f"--node-ip-address={self.address}"
        words = [*RAY, "start", "--block", address, *sizes, *options]
        return self.start(*words, PYTHONPATH=str(FORKED_WORKERS))

    def processes(self):
        own = os.readlink(f"/proc/{self.pid}/ns/pid")
        return [process for process in psutil.process_iter() if _pid_namespace(process) == own]

    def kill(self):
        self._holder.stdin.close()
        self._holder.wait()
        self._holder.stdout.close()
        for command in self._commands:
            command.process.wait()


def _pid_namespace(process):
    try:
        return os.readlink(f"/proc/{process.pid}/ns/pid")
    except OSError:
        return None


class Network:
    def __init__(self, folder):
        self._folder, self.nodes = folder, []
        self._home = tempfile.mkdtemp(prefix="node")  # short, as Ray's sockets go there

    def add_node(self):
        """The first is the head, and holds the switch."""
        number = len(self.nodes) + 1
        node = Node(f"10.77.0.{number}", self._folder / f"node-{number}", self._home)
        self.nodes.append(node)
        if number == 1:
            node.ip("link add eth0 address 02:00:00:00:00:01 type bridge")
        else:
            node.ip(f"link add eth0 type veth peer name port{number} netns {self.nodes[0].pid}")
            self.nodes[0].ip(f"link set port{number} master eth0 up")
        node.ip(f"address add {node.address}/24 dev eth0")
        node.ip("link set eth0 up")
        return node

    def close(self):
        for node in reversed(self.nodes):
            node.kill()
        os.rmdir(self._home)
